# Each row is labelled with one class that it does not belong to.
_target_: werm.data.simulation.labelling.simulate_complementary_labels
