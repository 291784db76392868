# @package _global_
# Sakai et al. 2017: PNU learning from 100 positives, 100 negatives and unlabelled rows, over estimator.mix.
defaults:
  - override /dataset: mnist_even_odd
  - override /supervision: pu
  - override /loss: sigmoid
  - override /fit: brief
  - override /report: pnu_mnist

sweep:
  - supervision.negatives: 100
    model: linear,mlp
    model.width: 100
    estimator: pnu
    estimator.mix: -1,-0.5,0,0.5,1
    estimator.nonnegative: false,true
    seed: range(10)
