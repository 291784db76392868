# Scales the proportion of the stratum of rank σ = 1…K by γ^(1 − ⌊K/2⌋/σ).
_target_: werm.data.simulation.bias.apply_power_law_bias
gamma: 0.8  # γ in (0, 1]; smaller is more biased, and 1 is unbiased
size_matched: false  # remove the same number of rows uniformly at random, as a control
