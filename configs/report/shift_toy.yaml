# The report of experiment=shift_toy.
defaults:
  - default
  - _self_

title: The convergence rate of weighted ERM
notes:
  - >-
    Exact minimisation of the 0-1 risk over thresholds on one simulated feature, under class shift.
    The excess risk is the error on the target minus the Bayes error. The bound is the two-sided
    form of Vogel et al.'s (arXiv 2002.05145) at δ = 0.05, with an estimated Rademacher average.
metric: excess_risk
labels: {supervision.size: n}
x: supervision.size
log_y: true
beside: excess_risk_bound

findings:
  - claim: With weights, the excess risk decreases at least as fast as 1/√n.
    of: {estimator: class}
    slope: supervision.size
    below: -0.5
  - claim: With weights, the excess risk is below the bound.
    of: {estimator: class}
    minus: excess_risk_bound
    below: 0
  - claim: Without weights, the excess risk does not converge to zero.
    of: {estimator: uniform, supervision.size: {min: 1000}}
    slope: supervision.size
    near: 0
    margin: 0.1
  - claim: Weights lower the excess risk at every sample size.
    of: {estimator: class}
    below: {estimator: uniform}
