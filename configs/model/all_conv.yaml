# The 13-layer all-convolutional network of Kiryo et al. 2017.
_target_: werm.models.convolutional.all_conv
std: null  # the standard deviation of the initial weights; null uses LeCun's 1/√fan-in
