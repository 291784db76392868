# The report of experiment=prior_mnist.
defaults:
  - default
  - _self_

title: Class prior estimation on MNIST, even against odd
notes:
  - >-
    The published figure is DEDPUL's mean absolute error over five priors, so compare it with the
    mean over the priors and not with a single one.
metric: prior_error
x: dataset.prior
columns: [prior, prior_low, prior_high, prior_is_upper_bound]
curves: [train_risk]

findings:
  - claim: Up to π = 0.75, each prior's mean absolute error is below the published 0.015.
    of: {dataset.prior: {max: 0.75}}
    below: 0.015
  - claim: At π = 0.95, where negatives are rare, it is below 0.015 too.
    of: {dataset.prior: 0.95}
    below: 0.015

published:
  - of: {estimator: nnpu}
    value: "1.5"
    source: DEDPUL's published results with 1,000 positives, as the mean over five priors.
