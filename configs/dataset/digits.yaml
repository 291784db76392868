# scikit-learn's 8×8 digits: ten classes, which are also the strata. Needs no download.
_target_: werm.data.datasets.digits.load_digit_images
positive: null  # the classes that are merged into the positive class; null keeps all classes
uniform_target: true  # true: the target has equal class proportions; false: those of the training split
prior: null  # subsample the rows to this proportion of positives; null keeps all rows
strata: null  # the digits of each stratum, such as [[0, 1, 2], [3, 4, 5, 6, 7, 8, 9]]
