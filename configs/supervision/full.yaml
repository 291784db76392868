# Every training row has its true label.
_target_: werm.data.simulation.labelling.simulate_full_labels
size: null  # the number of rows to draw; null uses every row
