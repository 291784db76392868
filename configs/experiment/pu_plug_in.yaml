# @package _global_
# Vogel et al. 2020: PU learning with the weight 1 − η, compared with uPU and nnPU.
defaults:
  - override /dataset: mnist_even_odd
  - override /supervision: pu
  - override /loss: logistic
  - override /model: mlp
  - override /fit: brief
  - override /report: pu_plug_in

sweep:
  - supervision.positives: 1000
    model: linear,mlp
    model.width: 100
    estimator: upu,nnpu,plug_in
    seed: range(10)
