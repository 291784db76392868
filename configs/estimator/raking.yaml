# Weighted ERM, or nnPU for PU labels, with weights that are calibrated to the target's margins.
_target_: werm.risk.estimators.auto.build_raking_rewrite
prior: null  # for PU labels, the class prior; auto estimates it, and null estimates it only if it is needed
cap: null  # the maximum importance weight, which gives up the exact margins, unlike dataset.bounds; null for no maximum
