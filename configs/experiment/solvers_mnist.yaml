# @package _global_
# The classical solvers against full-batch Adam on the same unbiased PU risk.
defaults:
  - override /dataset: mnist_even_odd
  - override /supervision: pu
  - override /estimator: upu
  - override /report: solvers_mnist

sweep:
  - &linear
    supervision.positives: 400
    supervision.unlabelled: 2000
    model: linear
    loss: squared,double_hinge,ramp
    fit: solver,default
    fit.weight_decay: 0.1
    fit.batch_size: 2400
    fit.precision: 32
    seed: range(5)
  - <<: *linear
    model: kernel
    fit.weight_decay: 0.001
