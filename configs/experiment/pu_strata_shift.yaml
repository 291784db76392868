# @package _global_
# PU learning under strata shift, compared with either correction alone.
defaults:
  - override /dataset: mnist_even_odd
  - override /bias: geometric
  - override /supervision: pu
  - override /loss: logistic
  - override /model: mlp
  - override /fit: brief
  - override /report: pu_strata_shift

sweep:
  - dataset.strata: [[0, 1, 2], [3, 4, 5], [6, 7], [8, 9]]
    bias.gamma: 0.02
    supervision.positives: 1000
    supervision.strata: true
    model.width: 100
    estimator: naive,nnpu
    estimator.strata: false,true
    seed: range(10)
