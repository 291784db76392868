# Covariate shift, with weights from KLIEP and a target sample.
_target_: werm.risk.estimators.target_sample.build_kliep_rewrite
cap: null  # the maximum importance weight, which trades variance for bias; null for no maximum
