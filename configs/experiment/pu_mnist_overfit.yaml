# @package _global_
# Kiryo et al. 2017, figure 1: with 100 positives, uPU overfits and nnPU does not.
defaults:
  - override /dataset: mnist_even_odd
  - override /supervision: pu
  - override /loss: sigmoid
  - override /fit: kiryo
  - override /report: pu_mnist_overfit

sweep:
  - supervision.positives: 100
    supervision.negatives: 50
    supervision.disjoint: true
    model: mlp,linear
    model.width: 100
    estimator: pn,upu,nnpu
    seed: range(10)
