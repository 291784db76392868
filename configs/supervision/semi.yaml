# A few labelled rows of each class, and all rows as the unlabelled sample.
_target_: werm.data.simulation.labelling.simulate_semi_supervised
per_class: 10  # the number of labelled rows per class
