# The report of experiment=pu_bench_cifar10.
defaults:
  - pu_bench
  - _self_

title: PU-Bench on CIFAR-10
notes:
  - >-
    The protocol of PU-Bench (github.com/XiXiphus/PU-Bench), with its network and 10% of the
    positives labelled. Only runs with augment=none are comparable with the published results.

published:
  - of: {estimator: nnpu, dataset: cifar10_vehicles, fit: pu_bench, augment: none}
    value: "14.70"
    source: &source >-
      PU-Bench, read second-hand. It selects the epoch by F1 on validation rows with true labels,
      and werm reports the last epoch.
  - of: {estimator: lbe, dataset: cifar10_vehicles, fit: pu_bench, augment: none}
    value: "16.02"
    source: *source
  - of: {estimator: dist_pu, dataset: cifar10_vehicles, fit: pu_bench, augment: none}
    value: "11.91"
    source: *source
  - of: {estimator: uniform, dataset: cifar10_vehicles, fit: pu_bench, augment: none}
    value: "5.12"
    source: *source
