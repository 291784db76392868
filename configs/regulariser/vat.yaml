# Virtual adversarial training (Miyato et al. 2016): penalises sensitivity to adversarial perturbations.
_target_: werm.training.regularisers.VirtualAdversarial
weight: 1.0  # the coefficient of the regulariser in the objective
ramp_up: 0.4  # the proportion of training over which the weight increases from 0
batch_size: 256  # the regulariser's rows per step, in addition to fit.batch_size
radius: null  # the norm of the perturbation; null is a quarter of the rows' distance from their mean
