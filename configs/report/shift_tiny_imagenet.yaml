# The report of experiment=shift_tiny_imagenet.
defaults:
  - shift_imagenet
  - _self_

title: Strata shift on Tiny ImageNet
notes:
  - >-
    The ImageNet experiment of Vogel et al. 2020 (arXiv 2002.05145) on a smaller data set, with
    shorter training. The checks concern the order of the methods (no bias < class ≈ strata <
    uniform), and no match to the paper's numbers is claimed.
  - >-
    The frozen ResNet50 was trained on all of ImageNet, from which Tiny ImageNet is drawn. That
    makes every method's error optimistic.
