# Weighted ERM under strata shift.
_target_: werm.risk.estimators.shift.build_strata_shift_rewrite
cap: null  # the maximum importance weight, which trades variance for bias; null for no maximum
