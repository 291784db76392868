"""Risk estimators, with one module for each family.

An estimator maps an `Observed` sample to a `Rewrite`, which holds a mixing matrix M and row weights
w. Its keyword parameters are the keys of its file in `configs/estimator/`. With two classes, label
1 is positive, the columns of M are (negative, positive), and π is the proportion of positives.
"""
