# @package _global_
# Lu et al. 2019: even against odd digits from two unlabelled samples of 30,000.
defaults:
  - override /dataset: mnist_even_odd
  - override /loss: sigmoid
  - override /model: mlp6
  - override /report: uu_mnist

fit:
  epochs: 200
  steps: null
  batch_size: 128
  optimizer: sgd
  lr: 0.001
  schedule: constant
  weight_decay: 1.0e-4
  evaluations: 20

sweep:
  - supervision: uu
    supervision.priors: "[0.9,0.1],[0.8,0.2]"
    estimator: uu,uu_balanced
    estimator.nonnegative: false,true
    seed: range(10)
  - estimator: uniform
    seed: range(10)
