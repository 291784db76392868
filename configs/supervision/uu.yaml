# Two unlabelled samples with different proportions of positives.
_target_: werm.data.simulation.labelling.simulate_two_mixtures
priors: [0.9, 0.1]  # the proportion of positives in each sample
size: null  # the number of rows in each sample; null is half of the rows
