# The report of experiment=shift_estimated.
defaults:
  - default
  - _self_

title: Weights from a sample of the target
notes:
  - >-
    class is given the target's class proportions. class_estimated estimates them by EM on
    unlabelled target rows.
    density_ratio and kliep weight each row by its pixels only, without assuming class shift.
labels: {supervision.size: target rows}
x: supervision.size
columns: [test_error, share_distance, effective_sample_size, largest_weight]

findings:
  - claim: With at least 30 target rows, estimated proportions give a lower error than ERM.
    of: {estimator: class_estimated, supervision.size: {min: 30}}
    below: {estimator: uniform}
  - claim: With at least 300 target rows, they are within 1 point of known proportions.
    of: {estimator: class_estimated, supervision.size: {min: 300}}
    near: {estimator: class}
    margin: 0.01
  - claim: With at least 300 target rows, both density ratios give a lower error than ERM.
    of: {estimator: [density_ratio, kliep], supervision.size: {min: 300}}
    below: {estimator: uniform}
