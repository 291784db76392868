# @package _global_
# Your own images, in one directory per class. See docs/data.md.
defaults:
  - override /features: resnet50
  - override /supervision: given
  - override /estimator: auto
  - override /model: linear
  - override /fit: open_ended
  - override /validation: folds
  - override /report: validated

dataset:
  _target_: werm.data.datasets.image_folder.load_image_folder
  path: null  # a directory of class directories, or of train and test (or val) with class directories in each
  positive: null  # the class or classes that are positive
  target: null  # the target's class proportions: a file, or {cat: 1, dog: 2}
  test_path: null  # a directory of class directories with test images
  test_labels: null  # under PU learning, whether test labels are true classes or PU labels: classes or flags
  missing_values: null  # the directory names that mean no label; null uses unlabelled, NA and similar names
  case_sensitive: null  # whether directories that differ only in letter case are distinct classes; null infers it
  positives_path: null  # a separate directory of positives; path is then the unlabelled sample
