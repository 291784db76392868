# @package _global_
# Vehicles against animals by self-training from 1,000 positives, compared with full supervision.
defaults:
  - override /dataset: cifar10_vehicles
  - override /loss: logistic
  - override /model: convnet
  - override /augment: photos
  - override /fit: record
  - override /report: record_cifar10

fit:
  epochs: 240
  warm_up: 0.0125

sweep:
  - supervision: pu
    supervision.positives: 1000
    estimator: self_training
    estimator.prior: null,auto
    estimator.rounds: 204
    seed: range(3)
  - supervision: full
    estimator: uniform
    seed: range(3)
