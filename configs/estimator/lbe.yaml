# Labelling bias estimation (Gong et al. 2022): EM with soft labels and a propensity model.
_target_: werm.risk.estimators.propensity.build_lbe_rewrite
prior: null  # the class prior; auto estimates it, and null uses the data set's or else estimates it
start: 0.25  # the proportion of training that separates labelled from unlabelled rows
rounds: 15  # the number of EM rounds after that
match_prior: true  # shift each round's probabilities to the class prior; false is the paper's EM, which needs none
