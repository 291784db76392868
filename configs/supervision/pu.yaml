# Labelled positives, and an unlabelled sample of the whole population.
_target_: werm.data.simulation.labelling.simulate_pu_labels
positives: 100  # the number of labelled positives; an override of this or label_frequency clears the other
label_frequency: null  # the proportion of the positives that are labelled
mechanism: scar  # which positives are labelled: scar (at random), confident, boundary or pusb
unlabelled: null  # the size of the unlabelled sample; null uses every row
negatives: 0  # the number of labelled negatives, for estimator=pn or pnu; matched is ((1 − π)/2π)²·positives
disjoint: false  # exclude the labelled positives from the unlabelled sample
strata: false  # whether the strata of the unlabelled rows are observed
