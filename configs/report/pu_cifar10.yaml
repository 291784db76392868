# The report of experiment=pu_cifar10.
defaults:
  - kiryo
  - _self_

title: PU learning on CIFAR-10, vehicles against animals
notes:
  - After Kiryo et al. 2017 (arXiv 1703.00593). The paper reports only learning curves.

published:
  - of: {estimator: nnpu, dataset: cifar10_vehicles, features: pixels, supervision.positives: 1000}
    value: 11.1–11.4
    source: >-
      Reruns of nnPU in the Dist-PU and Self-PU papers. They report the epoch with the lowest
      test error, and werm reports the last epoch.
