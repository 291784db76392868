# The report of experiment=demo.
defaults:
  - default
  - _self_

title: Weighted ERM and PU learning on small digits
notes:
  - >-
    Weighted ERM (Vogel et al. 2020) and non-negative PU learning (Kiryo et al. 2017) on
    scikit-learn's 8×8 digits. This is neither paper's protocol.

findings:
  - claim: Under strong bias (γ ≤ 0.6), class weights have a lower error than ERM.
    of: {estimator: class, bias.gamma: {max: 0.6}}
    below: {estimator: uniform}
  - claim: uPU's final training risk is negative.
    of: {estimator: upu}
    metric: train_risk
    below: 0
  - claim: nnPU has a lower error than uPU.
    of: {estimator: nnpu}
    below: {estimator: upu}
