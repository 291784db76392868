# @package _global_
# Estimates the class prior of even digits from 1,000 positives. Training is minimal.
defaults:
  - override /dataset: mnist_even_odd
  - override /supervision: pu
  - override /estimator: nnpu
  - override /loss: sigmoid
  - override /report: prior_mnist

estimator:
  prior: auto

fit:
  steps: 100
  evaluations: 2

sweep:
  - supervision.positives: 1000
    dataset.prior: 0.05,0.25,0.5,0.75,0.95
    seed: range(10)
