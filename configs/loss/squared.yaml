# The squared loss (1 − z)²/4.
_target_: werm.risk.losses.Margin
function: werm.risk.losses.squared  # the dotted name of the loss as a function of the margin z
