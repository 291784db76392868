# Pairs of rows that have the same class, and an unlabelled sample.
_target_: werm.data.simulation.labelling.simulate_similar_pairs
pairs: 1000  # the number of similar pairs
unlabelled: null  # the size of the unlabelled sample; null uses every row
