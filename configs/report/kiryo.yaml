# The findings of Kiryo et al. 2017, shared by the experiments with a deep network.
defaults:
  - default
  - _self_

findings:
  - claim: uPU's final training risk is negative.
    of: {estimator: upu}
    metric: train_risk
    below: 0
  - claim: uPU's test error increases after the first tenth of training.
    of: {estimator: upu}
    since: 0.1
    above: 0
  # The corrected risk cannot be negative, so checking its sign would be uninformative.
  - claim: nnPU's final training risk is above −0.02, even before its correction.
    of: {estimator: nnpu}
    metric: train_uncorrected_risk
    above: -0.02
  - claim: nnPU's test error increases by less than 2 points after the first tenth of training.
    of: {estimator: nnpu}
    since: 0.1
    below: 0.02
  - claim: nnPU has a lower error than uPU.
    of: {estimator: nnpu}
    below: {estimator: upu}
  - claim: nnPU has a lower error than PN.
    of: {estimator: nnpu}
    below: {estimator: pn}
