# The report of experiment=complementary_mnist.
defaults:
  - default
  - _self_

title: Complementary labels on MNIST
methods: [estimator.nonnegative]
curves: [train_uncorrected_risk, test_error]
columns: [train_uncorrected_risk]
findings:
  - claim: The unbiased training risk becomes negative.
    of: {estimator.nonnegative: false}
    metric: train_risk
    below: 0
  - claim: The non-negative correction lowers the error.
    of: {estimator.nonnegative: true}
    below: {estimator.nonnegative: false}
