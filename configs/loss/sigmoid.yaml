# The sigmoid loss 1/(1 + exp(z)).
_target_: werm.risk.losses.Margin
function: werm.risk.losses.sigmoid  # the dotted name of the loss as a function of the margin z
