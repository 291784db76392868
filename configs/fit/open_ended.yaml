# For early stopping by validation=folds. An EMA teacher replaces learning rate decay.
defaults:
  - default
  - _self_

steps: 20000
least_quota: 64
schedule: constant
teacher: 0.95
weight_decay: 3
decay_per_row: true
evaluations: 22
rademacher_draws: 0
precision: 32
