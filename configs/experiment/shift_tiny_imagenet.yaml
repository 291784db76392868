# @package _global_
# The ImageNet experiment on Tiny ImageNet, with training short enough for a CPU.
defaults:
  - override /dataset: tiny_imagenet
  - override /features: resnet50
  - override /fit: vogel
  - override /report: shift_tiny_imagenet

fit:
  steps: 1500
  lr: 0.003
  schedule: linear
  weight_decay: 0.01
  evaluations: 10

sweep:
  - &unbiased
    features.size: 64
    model: linear,mlp
    model.std: 0.01
    estimator: uniform
    seed: range(10)
  - &power_law
    <<: *unbiased
    bias: power_law
    bias.gamma: 0.7,0.8,0.9
    estimator: uniform,strata,adjusted
    estimator.shares: strata
  - &geometric
    <<: *power_law
    bias: geometric
    bias.gamma: 0.01,0.05,0.2
  # The strongest bias of each law can leave a class without rows, which estimator=class rejects.
  - <<: *unbiased
    bias: power_law
    bias.gamma: 0.8,0.9
    estimator: class
  - <<: *unbiased
    bias: geometric
    bias.gamma: 0.05,0.2
    estimator: class
  - <<: *power_law
    bias.size_matched: true
    estimator: uniform
  - <<: *geometric
    bias.size_matched: true
    estimator: uniform
