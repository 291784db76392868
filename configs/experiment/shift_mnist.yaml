# @package _global_
# Vogel et al. 2020: the ten digits under class shift.
defaults:
  - override /dataset: mnist
  - override /fit: vogel
  - override /report: shift_mnist

fit:
  steps: 15000
  weight_decay: 0.01

sweep:
  - &unbiased
    model: linear,mlp
    model.std: 0.01
    model.width: 396
    estimator: uniform,class,adjusted
    seed: range(25)
  - <<: *unbiased
    bias: power_law
    bias.gamma: 0.4,0.6,0.8
  - <<: *unbiased
    bias: geometric
    bias.gamma: 0.01,0.05,0.1
