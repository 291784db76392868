# The 0-1 loss, which only fit=solver can minimise, over one feature.
_target_: werm.risk.losses.Margin
function: werm.risk.losses.zero_one  # the dotted name of the loss as a function of the margin z
