# The report of experiment=censored.
defaults:
  - default
  - _self_

title: Right censoring
notes:
  - >-
    uniform ignores the censoring, drop_censored drops the censored rows, and ipcw weights the
    others by a Kaplan–Meier curve. ipcw_conditional uses a censoring model given x.
  - >-
    The survival_toy data are simulated. For regression, the test loss is the mean squared distance
    from the true regression function, so its minimum is 0. The flchain data are real, and
    their test rows have marginal Kaplan–Meier weights.
metric: test_loss
x: supervision.size
labels:
  dataset:
    flchain: flchain classification
    flchain_time: flchain regression
    survival_toy: simulated classification
    survival_toy_time: simulated regression
  supervision.size: n
columns: [test_loss, test_error, excess_risk, rows, effective_sample_size, largest_weight]

findings:
  - claim: Under independent censoring, marginal IPCW has a lower loss than both uncorrected baselines.
    of: {estimator: ipcw, dataset.censoring: independent}
    below: {estimator: [uniform, drop_censored]}
  - claim: Under dependent censoring, conditional IPCW has the lowest loss on 32,000 rows.
    of: {estimator: ipcw_conditional, dataset.censoring: dependent, supervision.size: 32000}
    below: {estimator: [uniform, drop_censored, ipcw]}
  - claim: In that setting, its regression has a mean squared error below 0.0005.
    of: &time
      dataset: survival_toy_time
      dataset.censoring: dependent
      supervision.size: 32000
      estimator: ipcw_conditional
    below: 0.0005
  - claim: In that setting, every other estimator's mean squared error is above 0.0005.
    of: {<<: *time, estimator: [uniform, drop_censored, ipcw]}
    above: 0.0005
  - claim: On flchain, marginal IPCW has a lower loss than dropping the censored rows.
    of: {estimator: ipcw, dataset: [flchain, flchain_time]}
    below: {estimator: drop_censored}
  - claim: On flchain, marginal IPCW has a lower loss than ignoring the censoring.
    of: {estimator: ipcw, dataset: [flchain, flchain_time]}
    below: {estimator: uniform}
