# Maximises PU-SMI, with loss=squared. With model=bottleneck, this is dimension reduction.
_target_: werm.risk.estimators.pu.build_pu_smi_rewrite
prior: null  # the class prior; auto estimates it, and null uses the data set's or else estimates it
nonnegative: true  # apply the non-negative correction; false maximises the plain estimate, which can overfit
beta: 0.0  # β: the correction starts when a partial risk falls below −β
discount: 1.0  # γ: the factor of a correcting gradient step, from 0 to 1
