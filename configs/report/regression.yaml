# Held-out estimates, for dataset.task=regression.
defaults:
  - validated
  - _self_

metric: validation_rmse
columns:
  - validation_mae
  - test_rmse
  - test_mae
  - step
  - rows
  - effective_sample_size
  - largest_weight
