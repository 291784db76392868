# One affine layer on features that are scaled to unit root mean square, row by row.
_target_: werm.models.normalised.build_normalised_linear
std: null  # the standard deviation of the initial weights; null uses LeCun's 1/√fan-in
