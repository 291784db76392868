# PU-Bench's LeNet, for MNIST and Fashion-MNIST.
_target_: werm.models.convolutional.lenet
