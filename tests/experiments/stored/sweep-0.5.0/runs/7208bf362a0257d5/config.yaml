experiment: null
seed: 0
data_dir: data
output_dir: sweep-0.5.0
features:
  name: pixels
  _target_: werm.data.features.Pixels
bias:
  name: none
  _target_: werm.data.bias.none
supervision:
  name: pu
  _target_: werm.data.supervision.positive_unlabelled
  positives: 100
  unlabelled: null
  negatives: 0
  disjoint: false
  strata: false
estimator:
  name: upu
  _target_: werm.risk.estimators.pu.unbiased_pu
  prior: null
  strata: false
loss:
  name: sigmoid
  _target_: werm.risk.losses.Margin
  function: werm.risk.losses.sigmoid
model:
  name: mlp
  _target_: werm.models.dense.mlp
  width: 3
  depth: 1
  batch_norm: false
  std: null
fit:
  name: default
  _target_: werm.training.settings.Fit
  epochs: null
  steps: 40
  batch_size: 256
  replacement: false
  least_quota: 4
  optimizer: adam
  lr: 0.01
  schedule: linear
  warm_up: 0
  hold: 0
  logistic_steps: auto
  teacher: null
  weight_decay: 0.001
  decay_per_row: false
  decay_biases: false
  evaluations: 4
  rademacher_draws: 3
  precision: 32
  device: auto
  cuda_graph: auto
  compile: auto
  stack_size: 2
  checkpoint_seconds: 60
augment:
  name: none
  _target_: werm.training.extras.none
regulariser:
  name: none
  _target_: werm.training.extras.none
validation:
  name: none
  _target_: werm.training.extras.none
logger:
  name: none
  _target_: werm.experiments.loggers.Silent
launcher:
  name: local
  _target_: werm.experiments.launchers.Local
  workers: null
dataset:
  name: digits_even_odd
  _target_: werm.data.digits.load
  positive:
  - 0
  - 2
  - 4
  - 6
  - 8
  uniform_target: false
  prior: null
  strata: null
