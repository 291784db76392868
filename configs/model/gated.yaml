# For tables: one hidden layer after a learned gate per input, which suppresses uninformative columns.
_target_: werm.models.dense.gated
width: 64  # the number of hidden units
