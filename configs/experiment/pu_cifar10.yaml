# @package _global_
# Kiryo et al. 2017: vehicles against animals, from 1,000 positives.
defaults:
  - override /dataset: cifar10_vehicles
  - override /supervision: pu
  - override /loss: sigmoid
  - override /model: all_conv
  - override /fit: kiryo
  - override /report: pu_cifar10

fit:
  batch_size: 500
  lr: 1.0e-5

sweep:
  - supervision.positives: 1000
    supervision.negatives: matched
    estimator: pn,upu,nnpu
    seed: range(10)
