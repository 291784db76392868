# @package _global_
# Kiryo et al. 2017: nnPU trained with 0.8 to 1.2 times the true prior, 0.4915.
defaults:
  - override /dataset: mnist_even_odd
  - override /supervision: pu
  - override /estimator: nnpu
  - override /loss: sigmoid
  - override /model: mlp6
  - override /fit: kiryo
  - override /report: pu_prior_sensitivity

sweep:
  - supervision.positives: 1000
    estimator.prior: 0.393,0.442,0.492,0.541,0.59
    seed: range(10)
