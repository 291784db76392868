# Fashion-MNIST's ten classes, which are also the strata. Downloaded on first use.
_target_: werm.data.datasets.mnist.load_mnist
variant: FashionMNIST  # torchvision's name of the data set
path: null  # the directory of the four IDX files; null is data_dir/FashionMNIST/raw
positive: null  # the classes that are merged into the positive class; null keeps all classes
uniform_target: true  # true: the target has equal class proportions; false: those of the training split
prior: null  # subsample the rows to this proportion of positives; null keeps all rows
strata: null  # the classes of each stratum, as lists of names
