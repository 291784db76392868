# The report of experiment=pnu_mnist.
defaults:
  - default
  - _self_

title: PNU on MNIST even/odd
methods: [estimator.mix, estimator.nonnegative]
conditions: [model]
x: estimator.mix
columns: [test_auc, train_uncorrected_risk]
findings:
  - claim: With the correction, PNU has a lower error than PN.
    of: {estimator.mix: [-0.5, 0.5], estimator.nonnegative: true}
    below: {estimator.mix: 0}
  - claim: For the pure PU and NU risks, the correction lowers the error.
    of: {estimator.mix: [-1, 1], estimator.nonnegative: true}
    below: {estimator.nonnegative: false}
