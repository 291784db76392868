# MNIST's ten digits, which are also the strata. Downloaded on first use.
_target_: werm.data.datasets.mnist.load_mnist
path: null  # the folder of the four IDX files; by default data_dir/MNIST/raw
positive: null  # classes to merge into the positive one, against all the others
uniform_target: true  # the target has equally many of each digit; false: the training shares
prior: null  # drop rows to make this the share of positives
strata: null  # the digits of each stratum, such as [[0, 1, 2], [3, 4, 5, 6, 7, 8, 9]]
