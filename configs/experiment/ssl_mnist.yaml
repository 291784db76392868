# @package _global_
# Ten digits from ten labels each: each regulariser, compared with training on the labelled rows only.
defaults:
  - override /dataset: mnist
  - override /supervision: semi
  - override /model: mlp
  - override /augment: digits
  - override /report: ssl_mnist

model:
  width: 256
  depth: 2

fit:
  steps: 1500
  batch_size: 100
  lr: 0.002
  weight_decay: 0

sweep:
  - regulariser: none,manifold,vat,temporal_ensembling,mean_teacher
    regulariser.noise: 0  # augmentation already adds noise
    regulariser.radius: 2.0
    seed: range(3)
