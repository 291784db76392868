# The report of experiment=uu_mnist.
defaults:
  - default
  - _self_

title: Two unlabelled samples on MNIST even/odd
methods: [estimator.nonnegative]
columns: [test_auc, train_uncorrected_risk]
published:
  - of: {estimator: uu, estimator.nonnegative: false, supervision.priors: [[0.9, 0.1]]}
    value: "1.94"
    source: The training logs of Lu et al. 2019.
  - of: {estimator: uu, estimator.nonnegative: false, supervision.priors: [[0.8, 0.2]]}
    value: "2.67"
    source: The training logs of Lu et al. 2019.
  - of: {estimator: uniform}
    value: "1.58"
    source: The training logs of Lu et al. 2019.
