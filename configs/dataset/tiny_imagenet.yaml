# Tiny ImageNet with WordNet strata, read in place. The test split is the validation set.
_target_: werm.data.datasets.imagenet.load_tiny_imagenet
path: null  # the unzipped folder; by default data_dir/tiny-imagenet-200
synsets: null  # WordNet ids or names that define the strata; by default the 26 of Vogel et al.
positive: null  # wnids to merge into the positive class, against all the others
uniform_target: true  # the target has equally many of each class; false: the training shares
