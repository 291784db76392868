# PU learning with the weight 1 − η on unlabelled rows, where η is the model's posterior.
_target_: werm.risk.estimators.pu.build_plug_in_rewrite
prior: null  # the class prior; auto estimates it, and null uses the data set's or else estimates it
refits: 4  # the number of times that the weights are recomputed during training
