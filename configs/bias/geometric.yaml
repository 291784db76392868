# Scales the proportion of the stratum of rank σ = 0…K−1 by γ^(−σ/K).
_target_: werm.data.simulation.bias.apply_geometric_bias
gamma: 0.05  # γ in (0, 1]; smaller is more biased, and 1 is unbiased
size_matched: false  # remove the same number of rows uniformly at random, as a control
