# A few seconds of training for a small network on MNIST, with Kiryo's weight decay.
defaults:
  - default
  - _self_

steps: 2000
batch_size: 500
least_quota: 32
lr: 0.001
weight_decay: 0.005
