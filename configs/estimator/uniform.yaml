# Plain ERM, without weights.
_target_: werm.risk.estimators.shift.build_uniform_rewrite
