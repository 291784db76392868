# Seven convolutions with BatchNorm and GELU, followed by global average pooling.
_target_: werm.models.convolutional.convnet
widths: [64, 128, 256, 512]  # the channel counts: one convolution with the first, and two with each of the others
strided: false  # downsample with strides, from the first convolution on; false uses max-pooling
