# A biased baseline that treats every unlabelled row as negative.
_target_: werm.risk.estimators.pu.build_naive_pu_rewrite
prior: null  # the class prior; auto estimates it, and null uses the data set's or else estimates it
strata: false  # also weight the rows to the target's stratum proportions
