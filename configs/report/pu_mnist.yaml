# The report of experiment=pu_mnist.
defaults:
  - kiryo
  - _self_

title: PU learning on MNIST, even against odd
notes:
  - After Kiryo et al. 2017 (arXiv 1703.00593). The paper reports only learning curves.
