# @package _global_
# Small versions of both papers' experiments, on scikit-learn's digits.
defaults:
  - override /report: demo

sweep:
  - bias: power_law
    bias.gamma: 0.5,0.6,0.8,1
    estimator: uniform,class
    fit.steps: 300
    fit.weight_decay: 0.01
    seed: range(5)
  - dataset: digits_even_odd
    supervision: pu
    supervision.negatives: matched
    estimator: pn,upu,nnpu
    loss: sigmoid
    model: mlp
    model.width: 100
    fit.steps: 500
    seed: range(5)
