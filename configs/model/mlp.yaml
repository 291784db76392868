# A multilayer perceptron, by default with one hidden layer.
_target_: werm.models.dense.mlp
width: null  # the number of units per hidden layer; null is the mean of the input and output sizes
depth: 1  # the number of hidden layers
batch_norm: false  # apply BatchNorm in each hidden layer
std: null  # the standard deviation of the initial weights; null uses LeCun's 1/√fan-in
