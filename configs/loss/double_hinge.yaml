# The double hinge loss max(−z, 0, (1 − z)/2).
_target_: werm.risk.losses.Margin
function: werm.risk.losses.double_hinge  # the dotted name of the loss as a function of the margin z
