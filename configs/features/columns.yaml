# A table's columns, with scaling and encoding fitted on the training split.
_target_: werm.data.features.Columns
