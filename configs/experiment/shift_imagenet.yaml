# @package _global_
# Vogel et al. 2020: ImageNet under strata shift, on frozen ResNet50 features.
defaults:
  - override /dataset: imagenet
  - override /features: resnet50
  - override /fit: vogel
  - override /report: shift_imagenet

sweep:
  - &unbiased
    model: linear,mlp
    model.std: 0.01
    estimator: uniform
    seed: range(25)
  - &power_law
    <<: *unbiased
    bias: power_law
    bias.gamma: 0.8,0.9,0.95
    estimator: uniform,strata,class,adjusted
    estimator.shares: strata
  - &geometric
    <<: *power_law
    bias: geometric
    bias.gamma: 0.01,0.05,0.2
  - <<: *power_law
    bias.size_matched: true
    estimator: uniform
  - <<: *geometric
    bias.size_matched: true
    estimator: uniform
