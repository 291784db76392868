# Dist-PU's entropy minimisation and mixup. estimator=dist_pu selects it.
_target_: werm.training.mixup.DistPuMixup
weight: 5.0  # the factor on the cross-entropy of the mixed rows
batch_size: 256  # the pairs of rows in each step's penalty
alpha: 6.0  # each pair's coefficient is drawn from Beta(alpha, alpha)
start: 0.5  # the proportion of training before mixup begins
entropy_weight: 0.004  # the factor on the entropy of the predictions
mixed_entropy_weight: 0.04  # the factor on the entropy of the mixed rows' predictions
