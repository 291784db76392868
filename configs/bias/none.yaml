# Keeps every training row.
_target_: werm.data.simulation.bias.keep_all_rows
