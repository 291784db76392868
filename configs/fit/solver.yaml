# A classical solver, chosen by the loss, for model=linear or model=kernel.
_target_: werm.training.solvers.module.SolverConfig
weight_decay: 0.001  # λ in the penalty ½·λ·‖W‖²
decay_biases: false  # also penalise the bias
rademacher_draws: 3  # extra fits to random signs, for the excess risk bound; 0 disables the bound
