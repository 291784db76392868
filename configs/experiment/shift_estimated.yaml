# @package _global_
# Class shift on MNIST, with a small unlabelled target sample in place of the target proportions.
defaults:
  - override /dataset: mnist
  - override /bias: geometric
  - override /supervision: target_sample
  - override /report: shift_estimated

bias:
  gamma: 0.01

fit:
  weight_decay: 0.01
  evaluations: 5

sweep:
  - estimator: uniform,class,class_estimated,density_ratio,kliep
    supervision.size: 10,30,100,300,1000
    seed: range(5)
