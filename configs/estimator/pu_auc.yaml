# AUC maximisation from positive and unlabelled rows.
_target_: werm.risk.estimators.pu.build_pu_auc_rewrite
prior: null  # the class prior; auto estimates it, and null uses the data set's or else estimates it
