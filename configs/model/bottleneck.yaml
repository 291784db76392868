# A linear projection to a few dimensions, followed by one hidden layer.
_target_: werm.models.dense.bottleneck
dimensions: 2  # the number of dimensions of the projection
width: 64  # the number of hidden units
