# @package _global_
# Right censoring: inverse probability weights, compared with ignoring censoring and with dropping censored rows.
defaults:
  - override /dataset: survival_toy
  - override /features: columns
  - override /report: censored

sweep:
  - &real
    dataset: flchain
    loss: logistic
    estimator: uniform,drop_censored,ipcw,ipcw_conditional
    supervision.size: 3000
    fit.steps: 1000
    fit.batch_size: 512
    fit.lr: 0.03
    fit.weight_decay: 0.0001
    fit.evaluations: 5
    seed: range(5)
  - <<: *real
    dataset: flchain_time
    loss: squared_error
  - &simulated
    <<: *real
    dataset: survival_toy
    dataset.censoring: independent,dependent
    supervision.size: 2000,8000,32000
  # The mean of the truncated time is not linear in x.
  - <<: *simulated
    dataset: survival_toy_time
    loss: squared_error
    model: mlp
    model.width: 16
