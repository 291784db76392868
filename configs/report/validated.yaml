# Held-out estimates, for validation=folds.
defaults:
  - default
  - _self_

title: Cross-validation results
metric: validation_error
columns:
  - validation_auc
  - validation_pu_auc
  - validation_precision
  - validation_recall
  - validation_f1
  - test_error
  - test_worst_stratum_error
  - prior
  - step
  - rows
  - effective_sample_size
  - largest_weight
curves: [train_risk, validation_criterion]
