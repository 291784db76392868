# nnPU or PNU for PU labels, and otherwise ERM, weighted for censoring and to any known target.
_target_: werm.risk.estimators.auto.build_auto_rewrite
prior: null  # the class prior; auto estimates it, and null estimates it only if it is needed
