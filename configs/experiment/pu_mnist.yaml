# @package _global_
# Kiryo et al. 2017: even against odd digits, from 1,000 positives.
defaults:
  - override /dataset: mnist_even_odd
  - override /supervision: pu
  - override /loss: sigmoid
  - override /model: mlp6
  - override /fit: kiryo
  - override /report: pu_mnist

sweep:
  - supervision.positives: 1000
    supervision.negatives: matched
    estimator: pn,upu,nnpu
    seed: range(10)
