# @package _global_
# Vogel et al. 2020: the convergence rate of exact weighted ERM, where the excess risk is known.
defaults:
  - override /dataset: toy
  - override /features: columns
  - override /loss: zero_one
  - override /fit: solver
  - override /report: shift_toy

sweep:
  - supervision.size: 100,300,1000,3000,10000
    estimator: uniform,class
    seed: range(100)
