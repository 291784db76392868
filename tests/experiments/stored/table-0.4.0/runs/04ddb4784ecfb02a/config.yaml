experiment: null
seed: 0
data_dir: data
output_dir: table-0.4.0
features:
  name: columns
  _target_: werm.data.features.Columns
bias:
  name: none
  _target_: werm.data.bias.none
supervision:
  name: given
  _target_: werm.data.supervision.given
estimator:
  name: auto
  _target_: werm.risk.estimators.auto.auto
  prior: 0.35
loss:
  name: cross_entropy
  _target_: werm.risk.losses.Softmax
model:
  name: gated
  _target_: werm.models.dense.gated
  width: 4
fit:
  name: open_ended
  _target_: werm.training.settings.Fit
  epochs: null
  steps: 60
  batch_size: 256
  replacement: false
  least_quota: 64
  optimizer: adam
  lr: 0.01
  schedule: constant
  warm_up: 0
  hold: 0
  teacher: 0.95
  weight_decay: 3
  decay_per_row: true
  decay_biases: false
  evaluations: 22
  rademacher_draws: 0
  precision: 32
  device: auto
  cuda_graph: false
  compile: false
  stack_size: null
  checkpoint_seconds: 60
augment:
  name: none
  _target_: werm.training.extras.none
regulariser:
  name: none
  _target_: werm.training.extras.none
validation:
  name: folds
  _target_: werm.training.folded.Folds
  folds: 2
  rule: auto
  patience: 3
  balanced: true
logger:
  name: none
  _target_: werm.experiments.loggers.Silent
launcher:
  name: local
  _target_: werm.experiments.launchers.Local
  workers: null
dataset:
  name: table
  _target_: werm.data.own_table.load
  path: inputs/orders.csv
  label: fraud
  positive: null
  strata: null
  target: null
  ignore: null
  categories: null
  test_path: null
  positives_path: null
  encoding: null
  decimal: null
