# The report of experiment=pu_bench.
defaults:
  - default
  - _self_

title: PU-Bench on MNIST and Fashion-MNIST
notes:
  - >-
    The protocol of PU-Bench (github.com/XiXiphus/PU-Bench), with LeNet and 10% of the positives
    labelled. Only runs with augment=none are comparable with the published results.
methods: [fit, augment]
labels:
  fit: {pu_bench: "", lenet: AdamW + EMA, record: AdamW + EMA}
  augment: {digits: augmented, garments: augmented, photos: augmented}
  dataset: {mnist_even_odd: MNIST, fashion_mnist_tops: Fashion-MNIST, cifar10_vehicles: CIFAR-10}
  supervision.label_frequency: c
baseline: [nnpu]
columns: [test_error, test_f1, test_auc, test_worst_stratum_error]
curves: [test_error]

published:
  - of: {estimator: nnpu, dataset: mnist_even_odd, fit: pu_bench, augment: none}
    value: "5.15"
    source: &source >-
      PU-Bench, read second-hand. It selects the epoch by F1 on validation rows with true labels,
      and werm reports the last epoch.
  - of: {estimator: lbe, dataset: mnist_even_odd, fit: pu_bench, augment: none}
    value: "2.77"
    source: *source
  - of: {estimator: dist_pu, dataset: mnist_even_odd, fit: pu_bench, augment: none}
    value: "4.30"
    source: *source
  - of: {estimator: uniform, dataset: mnist_even_odd, fit: pu_bench, augment: none}
    value: "3.46"
    source: *source
  - of: {estimator: nnpu, dataset: fashion_mnist_tops, fit: pu_bench, augment: none}
    value: "3.33"
    source: *source
  - of: {estimator: lbe, dataset: fashion_mnist_tops, fit: pu_bench, augment: none}
    value: "1.58"
    source: *source
  - of: {estimator: dist_pu, dataset: fashion_mnist_tops, fit: pu_bench, augment: none}
    value: "4.69"
    source: *source
  - of: {estimator: uniform, dataset: fashion_mnist_tops, fit: pu_bench, augment: none}
    value: "1.06"
    source: *source
