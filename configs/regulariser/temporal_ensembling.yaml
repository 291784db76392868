# Temporal ensembling (Laine and Aila 2017): penalises disagreement with a row's earlier predictions.
_target_: werm.training.regularisers.TemporalEnsembling
weight: 3.0  # the coefficient of the regulariser in the objective
ramp_up: 0.4  # the proportion of training over which the weight increases from 0
batch_size: 256  # the regulariser's rows per step, in addition to fit.batch_size
noise: 0.15  # the standard deviation of Gaussian noise added to the features, after augmentation
momentum: 0.6  # the decay of a row's average prediction, each time that the row is sampled
