# @package _global_
# PU-Bench's labelling that depends on the features, on MNIST's even against odd digits.
defaults:
  - override /dataset: mnist_even_odd
  - override /loss: logistic
  - override /model: lenet
  - override /report: pu_bench_sar

sweep:
  - &all_labels
    fit: pu_bench
    estimator: uniform
    seed: range(3)
  - &baselines
    <<: *all_labels
    supervision: pu
    supervision.mechanism: confident,boundary,pusb
    supervision.label_frequency: 0.05,0.5
    estimator: elkan_noto,vpu,dist_pu,pusb,lbe,sar_em
  - <<: *baselines
    loss: sigmoid
    estimator: nnpu
  - <<: *baselines
    fit: lenet
    augment: none,digits
    estimator: lbe
