# The labels as they are in the data, where a missing label marks an unlabelled row.
_target_: werm.data.supervision.observe_given_labels
