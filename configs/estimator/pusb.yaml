# PUSB (Kato et al. 2019): nnPU's ranking, thresholded at the class prior.
_target_: werm.risk.estimators.propensity.build_pusb_rewrite
prior: null  # the class prior; auto estimates it, and null uses the data set's or else estimates it
