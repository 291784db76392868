# @package _global_
# Sakai et al. 2018: linear dimension reduction for even against odd digits, from 1,000 positives.
defaults:
  - override /dataset: mnist_even_odd
  - override /supervision: pu
  - override /estimator: smi
  - override /loss: squared
  - override /model: bottleneck
  - override /report: smi_mnist

fit:
  steps: 1000
  batch_size: 1000
  least_quota: 200
  lr: 0.003
  weight_decay: 0.01
  evaluations: 10

sweep:
  - supervision.positives: 1000
    model.dimensions: 1,2,4,16
    estimator.nonnegative: true,false
    seed: range(5)
