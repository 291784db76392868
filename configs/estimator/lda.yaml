# Linear discriminant analysis for the target's proportions. It is solved in closed form, so `fit` does not apply.
_target_: werm.risk.estimators.discriminant.build_lda_rewrite
shares: auto  # the known target proportions: class or strata; auto weights the rows as estimator=auto does
shrinkage: 0.1  # the weight, from 0 to 1, of a multiple of the identity in the covariance
pooled: true  # shrink each class's mean towards those of similar classes, the more the fewer rows it has
calibrated: true  # scale the logits down to minimise the log loss of held-out rows; it changes no prediction
