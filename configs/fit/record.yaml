# For augmented images. Under PU learning, a batch has 32 positives and 500 unlabelled rows.
defaults:
  - default
  - _self_

epochs: 60
steps: null
batch_size: 532
least_quota: 32
optimizer: adamw
lr: 0.002
warm_up: 0.05
hold: 0.33
teacher: 0.99
weight_decay: 0.05
evaluations: 20
