# Covariate shift, with weights from a cross-fitted classifier and a target sample, such as dataset.target_path.
_target_: werm.risk.estimators.target_sample.build_density_ratio_rewrite
cap: null  # the maximum importance weight, which trades variance for bias; null for no maximum
