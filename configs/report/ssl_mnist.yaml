# The report of experiment=ssl_mnist.
defaults:
  - default
  - _self_

title: Semi-supervised regularisers on MNIST
notes:
  - >-
    Ten labelled rows of each digit, and all 60,000 rows unlabelled. All methods use the same
    augmentation.
methods: [regulariser]
columns: [test_error, test_loss]

findings:
  - claim: Manifold regularisation has a lower error than supervised training.
    of: {regulariser: manifold}
    below: {regulariser: none}
  - claim: Virtual adversarial training has a lower error than supervised training.
    of: {regulariser: vat}
    below: {regulariser: none}
  - claim: Temporal ensembling has a lower error than supervised training.
    of: {regulariser: temporal_ensembling}
    below: {regulariser: none}
  - claim: Mean teacher has a lower error than supervised training.
    of: {regulariser: mean_teacher}
    below: {regulariser: none}
