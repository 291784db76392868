# CIFAR-10's vehicles against its animals, with π = 0.4. The strata are the ten classes.
_target_: werm.data.datasets.cifar10.load_cifar10
path: null  # torchvision's files, or train and test class directories; null looks in data_dir
positive: [airplane, automobile, ship, truck]  # the classes that are merged into the positive class; null keeps all classes
uniform_target: true  # true: the target has equal class proportions; false: those of the training split
