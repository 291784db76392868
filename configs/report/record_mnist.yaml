# The report of experiment=record_mnist.
defaults:
  - default
  - _self_

title: PU self-training against full supervision, on MNIST
notes:
  - >-
    Even against odd digits, from 1,000 positives and 60,000 unlabelled rows, with no negative label
    and no pretrained weights. The evaluated model is the EMA teacher at the last epoch.
conditions: [model]
columns: [test_error, prior]
curves: [test_error]

findings:
  - claim: With the 6-layer MLP and a known prior, the error is below 1.2%.
    of: {estimator: self_training, estimator.prior: null, model: mlp6}
    below: 0.012
  - claim: With the convolutional network and a known prior, the error is below 0.7%.
    of: {estimator: self_training, estimator.prior: null, model: convnet_small}
    below: 0.007
  - claim: With an estimated prior, the error is still below the published 5.8%.
    of: {estimator: self_training, estimator.prior: auto}
    below: 0.058

published:
  - of: {estimator: self_training, dataset: mnist_even_odd, model: mlp6}
    value: "5.8"
    source: Self-PU, with an MLP and 1,000 positives.
