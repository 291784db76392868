# A biased baseline: plain ERM on the uncensored rows.
_target_: werm.risk.estimators.censoring.build_complete_case_rewrite
