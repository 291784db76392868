# The report of experiment=shift_mnist.
defaults:
  - default
  - _self_

title: Class shift on MNIST
notes:
  - >-
    After Vogel et al. 2020 (arXiv 2002.05145). The paper's table of results was not available, so
    the checks concern the order of the methods, and no match to its numbers is claimed.
conditions: [model]

findings:
  - claim: Strong bias (γ ≤ 0.6) increases ERM's error.
    of: {estimator: uniform, bias.gamma: {max: 0.6}, bias.size_matched: false}
    above: {bias: none}
  - claim: Under strong bias, class weights have a lower error than ERM.
    of: {estimator: class, bias.gamma: {max: 0.6}, bias.size_matched: false}
    below: {estimator: uniform}
  - claim: With class weights, the error is within 3 points of that without bias.
    of: {estimator: class, bias.size_matched: false}
    near: {bias: none}
    margin: 0.03
