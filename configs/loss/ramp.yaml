# The ramp loss (1 − z)/2, clipped to [0, 1].
_target_: werm.risk.losses.Margin
function: werm.risk.losses.ramp  # the dotted name of the loss as a function of the margin z
