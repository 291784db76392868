# The protocol of Vogel et al. 2020.
defaults:
  - default
  - _self_

steps: 20000
batch_size: 1000
replacement: true
lr: 0.01
schedule: constant
weight_decay: 0.001
evaluations: 50
