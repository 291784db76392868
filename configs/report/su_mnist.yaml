# The report of experiment=su_mnist.
defaults:
  - default
  - _self_

title: Similar pairs on MNIST even/odd
methods: [estimator.nonnegative]
columns: [test_auc, train_uncorrected_risk]
findings:
  - claim: With the correction, SU's error is below the majority-class error of 30%.
    of: {estimator.nonnegative: true}
    below: 0.3
