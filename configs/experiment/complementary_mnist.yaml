# @package _global_
# Ishida et al. 2019: the ten digits, from one complementary label per row.
defaults:
  - override /dataset: mnist
  - override /supervision: complementary
  - override /model: mlp
  - override /report: complementary_mnist

fit:
  epochs: 300
  steps: null
  batch_size: 256
  lr: 5.0e-5
  schedule: constant
  weight_decay: 1.0e-4

sweep:
  - model.width: 500
    estimator: complementary
    estimator.nonnegative: false,true
    seed: range(4)
