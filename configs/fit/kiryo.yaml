# The protocol of Kiryo et al. 2017.
defaults:
  - default
  - _self_

epochs: 100
steps: null
batch_size: 30000
lr: 0.001
schedule: constant
weight_decay: 0.005
decay_biases: true
evaluations: 100
