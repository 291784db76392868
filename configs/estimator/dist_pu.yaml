# @package _global_
# Dist-PU (Zhao et al. 2022): match the mean prediction to the class prior, with its mixup penalty.
defaults:
  - override /regulariser: dist_pu_mixup

estimator:
  _target_: werm.risk.estimators.distribution.build_dist_pu_rewrite
  prior: null  # the class prior; auto estimates it, and null uses the data set's or else estimates it
