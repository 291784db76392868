# @package _global_
# PU-Bench on MNIST and Fashion-MNIST: LeNet, with 10% of the positives labelled at random.
defaults:
  - override /loss: logistic
  - override /model: lenet
  - override /report: pu_bench

sweep:
  - &all_labels
    dataset: mnist_even_odd,fashion_mnist_tops
    fit: pu_bench
    estimator: uniform
    seed: range(3)
  - &baselines
    <<: *all_labels
    supervision: pu
    supervision.label_frequency: 0.1
    estimator: elkan_noto,vpu,dist_pu,pusb,lbe,sar_em
  - <<: *baselines
    loss: sigmoid
    estimator: nnpu
  - &self_training
    <<: *baselines
    fit: lenet
    estimator: self_training
    estimator.rounds: 10
    estimator.left_out_first: 0.1
    estimator.settled: 0.5
    estimator.retained_weight: 0.3
  - <<: *self_training
    dataset: mnist_even_odd
    augment: digits
  - <<: *self_training
    dataset: fashion_mnist_tops
    augment: garments
    fit.epochs: 60
  - <<: *all_labels
    fit: lenet
    dataset: mnist_even_odd
    augment: digits
  - <<: *all_labels
    fit: lenet
    dataset: fashion_mnist_tops
    augment: garments
    fit.epochs: 60
