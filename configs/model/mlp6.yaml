# The 6-layer MLP of Kiryo et al. 2017, which has four hidden layers.
defaults:
  - mlp
  - _self_

width: 300
depth: 4
batch_norm: true
