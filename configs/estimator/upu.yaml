# Unbiased PU learning.
_target_: werm.risk.estimators.pu.build_upu_rewrite
prior: null  # the class prior; auto estimates it, and null uses the data set's or else estimates it
strata: false  # also weight the rows to the target's stratum proportions
