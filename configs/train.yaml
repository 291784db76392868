# Defaults and top-level keys.
defaults:
  - _self_
  - features: pixels
  - bias: none
  - supervision: full
  - loss: cross_entropy
  - model: linear
  - fit: default
  - augment: none
  - regulariser: none
  - estimator: uniform  # listed after regulariser, which an estimator may select
  - validation: none
  - search: tpe
  - callbacks: none
  - logger: none
  - launcher: local
  - report: default
  - dataset: digits  # listed after the groups whose defaults a data set may override
  - experiment: null

seed: 0  # the seed of the sample, initial weights, batches and noise
data_dir: data  # the directory of the data sets and the feature cache
output_dir: null  # the directory of the results; null is outputs/<experiment>, or outputs/train
sweep: []  # an experiment's list of grids, each of which maps keys to the values to sweep
