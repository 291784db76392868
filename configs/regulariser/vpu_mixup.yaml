# VPU's consistency between a positive and an unlabelled row. estimator=vpu selects it.
_target_: werm.training.mixup.VpuMixup
weight: 0.3  # the factor on the penalty
batch_size: 256  # the pairs of rows in each step's penalty
alpha: 0.3  # each pair's coefficient is drawn from Beta(alpha, alpha)
