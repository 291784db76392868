# @package _global_
# Variational PU learning (Chen et al. 2020), with its mixup penalty.
defaults:
  - override /regulariser: vpu_mixup

estimator:
  _target_: werm.risk.estimators.distribution.build_vpu_rewrite
  prior: null  # the class prior, for validation only; auto and null are as for nnpu
