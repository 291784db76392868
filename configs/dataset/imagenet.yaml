# ImageNet with WordNet strata, read in place. The test split is the validation set.
_target_: werm.data.datasets.imagenet.load_imagenet
path: null  # class directories, Kaggle's layout or the official tar files; null is data_dir/imagenet
synsets: null  # WordNet ids or names that define the strata; null uses the 26 of Vogel et al.
positive: null  # the WordNet ids that are merged into the positive class; null keeps all classes
uniform_target: true  # true: the target has equal class proportions; false: those of the training split
