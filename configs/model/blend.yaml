# For tables: the gated network, boosted trees, a forest and linear models, weighted by held-out scores. It needs validation=folds.
_target_: werm.experiments.final_model.build_blend_network
width: 64  # the number of the network's hidden units
