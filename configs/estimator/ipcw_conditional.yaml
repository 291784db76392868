# Inverse probability of censoring weights, for censoring that depends on the features.
_target_: werm.risk.estimators.censoring.build_conditional_ipcw_rewrite
cap: null  # the maximum importance weight, which trades variance for bias; null for no maximum
