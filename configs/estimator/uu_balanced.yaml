# Minimises the balanced error from two unlabelled samples. Only the order of their priors is needed.
_target_: werm.risk.estimators.weak.build_balanced_uu_rewrite
