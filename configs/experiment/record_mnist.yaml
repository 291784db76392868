# @package _global_
# Even against odd digits by self-training from 1,000 positives, compared with full supervision.
defaults:
  - override /dataset: mnist_even_odd
  - override /loss: logistic
  - override /augment: digits
  - override /fit: record
  - override /report: record_mnist

sweep:
  - model: mlp6,convnet_small
    supervision: pu
    supervision.positives: 1000
    estimator: self_training
    estimator.prior: null,auto
    # The classes hardly overlap, so rows near the threshold get pseudo-labels early.
    estimator.left_out_first: 0.1
    estimator.settled: 0.5
    seed: range(3)
  - model: mlp6,convnet_small
    supervision: full
    estimator: uniform
    seed: range(3)
