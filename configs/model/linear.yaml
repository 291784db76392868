# One affine layer.
_target_: werm.models.dense.linear
std: null  # the standard deviation of the initial weights; null uses LeCun's 1/√fan-in
