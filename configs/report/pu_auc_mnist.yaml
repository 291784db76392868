# The report of experiment=pu_auc_mnist.
defaults:
  - default
  - _self_

title: PU-AUC on MNIST even/odd, with a prior of 0.1
metric: test_auc
conditions: [loss]
baseline: nnpu
columns: [test_error]
