# Learning from similar pairs and unlabelled rows.
_target_: werm.risk.estimators.weak.build_su_rewrite
prior: null  # the target's class prior; null uses the data set's
nonnegative: true  # apply Kiryo's non-negative correction to each partial risk; false is unbiased
beta: 0.0  # β: the correction starts when a partial risk falls below −β
discount: 1.0  # γ: the factor of a correcting gradient step, from 0 to 1
