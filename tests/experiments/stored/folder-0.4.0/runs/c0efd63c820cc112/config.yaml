experiment: null
seed: 0
data_dir: data
output_dir: folder-0.4.0
features:
  name: pixels
  _target_: werm.data.features.Pixels
bias:
  name: none
  _target_: werm.data.bias.none
supervision:
  name: given
  _target_: werm.data.supervision.given
estimator:
  name: auto
  _target_: werm.risk.estimators.auto.auto
  prior: null
loss:
  name: cross_entropy
  _target_: werm.risk.losses.Softmax
model:
  name: linear
  _target_: werm.models.dense.linear
  std: null
fit:
  name: open_ended
  _target_: werm.training.settings.Fit
  epochs: null
  steps: 40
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
  name: folder
  _target_: werm.data.own_folder.load
  path: inputs/images
  positive: null
  target: null
  test_path: null
  positives_path: null
