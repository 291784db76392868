# The report of experiment=pu_prior_sensitivity.
defaults:
  - default
  - _self_

title: nnPU with a misspecified prior, on MNIST even against odd
notes:
  - >-
    After Kiryo et al. 2017 (arXiv 1703.00593), who report only curves, and find that underestimating
    the prior increases the error more than overestimating it. The true prior is 0.4915.
x: estimator.prior
columns: [test_error, test_auc]

findings:
  - claim: A prior 20% too low gives a higher error than the true prior.
    of: {estimator.prior: 0.393}
    above: {estimator.prior: 0.492}
  - claim: A prior 20% too low gives a higher error than one 20% too high.
    of: {estimator.prior: 0.393}
    above: {estimator.prior: 0.59}
