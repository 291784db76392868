# The report of experiment=record_cifar10.
defaults:
  - default
  - _self_

title: PU self-training against full supervision, on CIFAR-10
notes:
  - >-
    Vehicles against animals, from 1,000 positives and 50,000 unlabelled rows, with no negative label
    and no pretrained weights. The evaluated model is the EMA teacher at the last epoch.
columns: [test_error, prior]
curves: [test_error]

findings:
  - claim: With a known prior, the error is below 2%.
    of: {estimator: self_training, estimator.prior: null}
    below: 0.02
  - claim: With an estimated prior, the error is below the published 2.64%.
    of: {estimator: self_training, estimator.prior: auto}
    below: 0.0264

published:
  - of: {estimator: self_training, dataset: cifar10_vehicles}
    value: "2.64"
    source: >-
      NcPU (arXiv 2510.01278), read second-hand. It uses a ResNet-18, 40,000 unlabelled rows and no
      given prior, and reports the epoch with the lowest test error.
