# Random search, in which all trials can train at once.
defaults:
  - tpe
  - _self_

random_trials: null
batch_size: 1000
