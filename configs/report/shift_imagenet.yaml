# The report of experiment=shift_imagenet.
defaults:
  - default
  - _self_

title: Strata shift on ImageNet
notes:
  - >-
    After Vogel et al. 2020 (arXiv 2002.05145). The paper's table of results was not available, so
    the checks concern the order of the methods (no bias < class ≈ strata < uniform), and no match
    to its numbers is claimed.
  - >-
    The frozen ResNet50 was trained on all of ImageNet, with its labels and without the bias, which
    makes every method's error optimistic.
conditions: [model]

findings:
  - claim: Strata weights have a lower error than ERM.
    of: &biased {estimator: strata, bias.gamma: {max: 0.99}, bias.size_matched: false}
    below: {estimator: uniform}
  - claim: Class weights have a lower error than ERM.
    of: {<<: *biased, estimator: class}
    below: {estimator: uniform}
  - claim: Class and strata weights are within 1 point of each other.
    of: {<<: *biased, estimator: class}
    near: {estimator: strata}
    margin: 0.01
  - claim: With weights, the error remains higher than without bias.
    of: {<<: *biased, estimator: [strata, class]}
    above: {bias: none, estimator: uniform}
  - claim: ERM has a higher error on the biased sample than on a random sample of equal size.
    of: {<<: *biased, estimator: uniform}
    above: {bias.size_matched: true}
