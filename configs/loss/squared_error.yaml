# The squared error, for a real-valued target.
_target_: werm.risk.losses.SquaredError
