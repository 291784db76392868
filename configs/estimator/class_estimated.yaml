# Class shift, with the target's class proportions estimated by EM from a target sample.
_target_: werm.risk.estimators.target_sample.build_estimated_class_shift_rewrite
cap: null  # the maximum importance weight, which trades variance for bias; null for no maximum
