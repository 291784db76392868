# Inverse probability of censoring weights, from one Kaplan–Meier curve.
_target_: werm.risk.estimators.censoring.build_ipcw_rewrite
cap: null  # the maximum importance weight, which trades variance for bias; null for no maximum
