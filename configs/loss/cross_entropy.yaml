# Softmax cross-entropy, for any number of classes.
_target_: werm.risk.losses.Softmax
