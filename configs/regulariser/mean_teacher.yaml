# @package _global_
# Mean teacher (Tarvainen and Valpola 2017): penalises disagreement with the EMA teacher.
regulariser:
  _target_: werm.training.regularisers.MeanTeacher
  weight: 3.0  # the coefficient of the regulariser in the objective
  ramp_up: 0.4  # the proportion of training over which the weight increases from 0
  batch_size: 256  # the regulariser's rows per step, in addition to fit.batch_size
  noise: 0.15  # the standard deviation of Gaussian noise added to the features, after augmentation

fit:
  teacher: 0.99  # the per-step decay of the EMA teacher
