# PU-Bench's settings for nnPU.
defaults:
  - default
  - _self_

epochs: 40
steps: null
batch_size: 256
lr: 0.0003
schedule: constant
weight_decay: 0.0001
decay_biases: true
evaluations: 20
