# An initial estimator, then pseudo-labels thresholded at the class prior. Use with fit=record and augmentation.
_target_: werm.risk.estimators.self_training.build_self_training_rewrite
first: nnpu  # the initial estimator, with its default settings: nnpu, upu, naive, pn, pnu, su or uu
prior: null  # the class prior; auto estimates it, and null uses the data set's or else estimates it
strata: false  # also weight the rows to the target's stratum proportions
start: 0.15  # the proportion of training that uses the initial estimator
rounds: 51  # the number of times that the unlabelled rows are ranked and pseudo-labelled
left_out_first: 0.32  # the initial proportion of each class, nearest the threshold, without a pseudo-label
left_out_last: 0.02  # the final proportion of each class, nearest the threshold, without a pseudo-label
settled: 0.8  # the proportion of training at which left_out_last is reached
positives_weight: 0.06  # the weight of each class's labelled rows, relative to the pseudo-labelled rows
retained_weight: 0  # the weight of the initial estimator's risk during the rounds
