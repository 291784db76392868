# The report of experiment=pu_bench_sar.
defaults:
  - pu_bench
  - _self_

title: PU learning with feature-dependent labelling
notes:
  - >-
    The labelling mechanisms of PU-Bench (github.com/XiXiphus/PU-Bench), with LeNet on MNIST's even
    against odd digits. c is the proportion of the positives that are labelled.
published: []
