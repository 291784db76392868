# The report of experiment=smi_mnist.
defaults:
  - default
  - _self_

title: Dimension reduction by PU-SMI, on MNIST even against odd
notes:
  - >-
    After Sakai et al. 2018; no match to their results is claimed. test_smi is a lower bound on the
    squared-loss mutual information of the projection and the class, measured with the test labels.
    It is 0 if they are independent, and 0.5 if the projection determines the class.
metric: test_smi
methods: [estimator.nonnegative]
conditions: [model.dimensions]
x: model.dimensions
columns: [test_error, test_auc]
curves: [test_loss, train_uncorrected_risk]

findings:
  - claim: With the correction, one dimension retains more than half of the largest possible SMI.
    of: {model.dimensions: 1, estimator.nonnegative: true}
    above: 0.25
  - claim: With the correction, four dimensions retain more SMI than one.
    of: {model.dimensions: 4, estimator.nonnegative: true}
    above: {model.dimensions: 1}
  - claim: With 16 dimensions, the corrected objective gives a higher SMI than the uncorrected one.
    of: {model.dimensions: 16, estimator.nonnegative: true}
    above: {estimator.nonnegative: false}
