# fit=record with smaller batches and a higher learning rate, for a small network without BatchNorm.
defaults:
  - record
  - _self_

epochs: 20
batch_size: 144
least_quota: 16
lr: 0.005
