# Weighted ERM under class shift.
_target_: werm.risk.estimators.shift.build_class_shift_rewrite
cap: null  # the largest weight allowed; less variance for some bias
