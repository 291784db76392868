# Labelled positives and negatives, weighted by the class prior.
_target_: werm.risk.estimators.pu.build_pn_rewrite
prior: null  # the class prior; auto estimates it, and null uses the data set's or else estimates it
