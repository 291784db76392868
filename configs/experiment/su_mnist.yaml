# @package _global_
# Bao et al. 2018: even against odd digits from similar pairs, at a prior of 0.7.
defaults:
  - override /dataset: mnist_even_odd
  - override /supervision: su
  - override /loss: logistic
  - override /model: mlp
  - override /fit: brief
  - override /report: su_mnist

sweep:
  - dataset.prior: 0.7
    supervision.pairs: 1000,10000
    model.width: 100
    estimator: su
    estimator.nonnegative: false,true
    seed: range(10)
