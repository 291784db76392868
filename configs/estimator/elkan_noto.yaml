# Elkan and Noto 2008: estimate the label frequency, then fit each row's posterior.
_target_: werm.risk.estimators.propensity.build_elkan_noto_rewrite
prior: null  # the class prior, for validation only; auto and null are as for nnpu
start: 0.25  # the proportion of training that predicts which rows are labelled
held_out: 0.2  # the proportion of the positives that estimate the label frequency
