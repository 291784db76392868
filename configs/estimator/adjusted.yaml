# Logit adjustment: adds the log of the shift to the scores during training, without weights.
_target_: werm.risk.estimators.shift.build_logit_adjusted_rewrite
shares: class  # the known target proportions: class, or strata if the class determines the stratum
