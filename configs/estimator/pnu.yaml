# Learning from positive, negative and unlabelled rows.
_target_: werm.risk.estimators.weak.build_pnu_rewrite
mix: 0.5  # the combination of risks: −1 is NU, 0 is PN and 1 is PU
prior: null  # the class prior; auto estimates it, and null uses the data set's or else estimates it
nonnegative: true  # apply Kiryo's non-negative correction to each partial risk; false is unbiased
beta: 0.0  # β: the correction starts when a partial risk falls below −β
discount: 1.0  # γ: the factor of a correcting gradient step, from 0 to 1
