# PU-Bench's network for CIFAR-10: six convolutions, then two layers of 1,000 units.
_target_: werm.models.convolutional.pu_bench_cnn
