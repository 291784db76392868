# @package _global_
# Sakai et al. 2018: ranking rare positives.
defaults:
  - override /dataset: mnist_even_odd
  - override /supervision: pu
  - override /model: mlp
  - override /fit: brief
  - override /report: pu_auc_mnist

sweep:
  - dataset.prior: 0.1
    model.width: 100
    loss: logistic,sigmoid
    estimator: naive,nnpu,pu_auc
    seed: range(10)
