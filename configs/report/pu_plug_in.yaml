# The report of experiment=pu_plug_in.
defaults:
  - default
  - _self_

title: Plug-in PU on MNIST even/odd
conditions: [model]
baseline: nnpu
columns: [test_auc]
