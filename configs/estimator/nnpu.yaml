# Non-negative PU learning.
_target_: werm.risk.estimators.pu.build_nnpu_rewrite
prior: null  # the class prior; auto estimates it, and null uses the data set's or else estimates it
strata: false  # also weight the rows to the target's stratum proportions
beta: 0.0  # β: the correction starts when the negative class's partial risk falls below −β
discount: 1.0  # γ: the factor of a correcting gradient step, from 0 to 1
