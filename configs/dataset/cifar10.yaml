# CIFAR-10's ten classes, which are also the strata. Downloaded on first use.
_target_: werm.data.datasets.cifar10.load_cifar10
path: null  # torchvision's files, or train and test class folders; by default in data_dir
positive: null  # classes to merge into the positive one, against all the others
uniform_target: true  # the target has equally many of each class; false: the training shares
