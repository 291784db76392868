# The report of experiment=solvers_mnist.
defaults:
  - default
  - _self_

title: The classical solvers on MNIST
notes:
  - >-
    Unbiased PU learning of even against odd digits, by the closed form (squared loss), a quadratic
    program (double hinge) and CCCP (ramp), each compared with 500 steps of full-batch Adam. The
    penalties were fixed in advance and not tuned.
methods: [fit]
conditions: [model, loss]
labels: {fit: {solver: solver, default: Adam}}
columns: [test_loss, train_risk]
curves: [test_error]

findings:
  - claim: With a convex loss, the solver's test error is within 1 point of gradient descent's.
    of: {fit: solver, loss: [squared, double_hinge]}
    near: {fit: default}
    margin: 0.01
