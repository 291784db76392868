# The report of experiment=pu_strata_shift.
defaults:
  - default
  - _self_

title: PU learning under strata shift
methods: [estimator.strata]
baseline: naive
columns: [test_auc, rows]
findings:
  - claim: nnPU with strata weights has a lower error than nnPU alone.
    of: {estimator: nnpu, estimator.strata: true}
    below: {estimator.strata: false}
  - claim: nnPU with strata weights has a lower error than strata weights alone.
    of: {estimator: nnpu, estimator.strata: true}
    below: {estimator: naive}
