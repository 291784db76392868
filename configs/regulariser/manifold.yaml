# Manifold regularisation (Belkin et al. 2006): penalises different predictions for neighbouring rows.
_target_: werm.training.regularisers.Manifold
weight: 3.0  # the coefficient of the regulariser in the objective
ramp_up: 0.4  # the proportion of training over which the weight increases from 0
batch_size: 256  # the regulariser's rows per step, in addition to fit.batch_size
neighbours: 5  # the number of neighbours of each row, by Euclidean distance between features
nodes: 20000  # the maximum number of rows in the graph, whose construction takes quadratic time
