# The logistic loss log(1 + exp(−z)).
_target_: werm.risk.losses.Margin
function: werm.risk.losses.logistic  # the dotted name of the loss as a function of the margin z
