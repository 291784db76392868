# @package _global_
# PU-Bench on CIFAR-10: vehicles against animals, with 10% of the positives labelled at random.
defaults:
  - override /dataset: cifar10_vehicles
  - override /loss: logistic
  - override /model: pu_bench_cnn
  - override /report: pu_bench_cifar10

sweep:
  - &all_labels
    fit: pu_bench
    estimator: uniform
    seed: range(3)
  - &baselines
    <<: *all_labels
    supervision: pu
    supervision.label_frequency: 0.1
    estimator: dist_pu,lbe
  - <<: *baselines
    loss: sigmoid
    estimator: nnpu
  - <<: *baselines
    fit: record
    fit.epochs: 80
    fit.lr: 0.001
    augment: photos
    estimator: self_training
    estimator.retained_weight: 0.3
