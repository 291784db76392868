# MNIST's even digits against the odd ones, with π = 0.49. The strata are the ten digits.
defaults:
  - mnist
  - _self_

positive: [0, 2, 4, 6, 8]
uniform_target: false
