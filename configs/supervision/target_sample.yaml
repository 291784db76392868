# Labelled rows of the biased sample, and a small unlabelled sample of the target.
_target_: werm.data.simulation.labelling.simulate_target_sample
size: 300  # the number of rows in the target sample
