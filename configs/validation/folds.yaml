# Cross-validation, for early stopping, calibration and error estimates. The model averages the folds' models.
_target_: werm.training.cross_validation.CrossValidationConfig
folds: 5  # the number of folds
rule: auto  # the criterion that selects the step and a sweep's best run: auto, auc, error or log_loss; last keeps the last step
patience: 3  # stop after this many evaluations without improvement; null disables early stopping
balanced: true  # under PU learning, weight both classes equally in training; calibration restores the class prior
