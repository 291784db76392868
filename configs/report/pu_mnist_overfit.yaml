# The report of experiment=pu_mnist_overfit.
defaults:
  - default
  - _self_

title: uPU overfits and nnPU does not
notes:
  - >-
    After figure 1 of Kiryo et al. 2017 (arXiv 1703.00593): even against odd digits of MNIST. The
    findings concern the MLP; the linear model is a control.
conditions: [model]

findings:
  - claim: uPU's final training risk is negative.
    of: {estimator: upu, model: mlp}
    metric: train_risk
    below: 0
  - claim: uPU's test error increases after the first tenth of training.
    of: {estimator: upu, model: mlp}
    since: 0.1
    above: 0
  # The corrected risk cannot be negative, so checking its sign would be uninformative.
  - claim: nnPU's final training risk is above −0.02, even before its correction.
    of: {estimator: nnpu, model: mlp}
    metric: train_uncorrected_risk
    above: -0.02
  - claim: nnPU's test error increases by less than 2 points after the first tenth of training.
    of: {estimator: nnpu, model: mlp}
    since: 0.1
    below: 0.02
  - claim: nnPU has a lower error than uPU.
    of: {estimator: nnpu, model: mlp}
    below: {estimator: upu}

published:
  - of: &upu
      estimator: upu
      dataset: mnist_even_odd
      model: mlp
      supervision.positives: 100
      fit.epochs: 100
    value: ≈ 36
    source: &plot Read from the plot in Kiryo et al.'s repository.
  - of: {<<: *upu, estimator: nnpu}
    value: ≈ 20
    source: *plot
  - of: *upu
    metric: train_zero_one_risk
    value: ≈ −0.25
    source: *plot
