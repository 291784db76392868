# Random distortions for characters on a black background, without mirroring.
_target_: werm.training.augmentation.Jitter
rotate: 15  # the maximum rotation, in degrees
scale: 0.15  # the maximum change in the logarithm of each side's length
shear: 0.2  # the maximum shear factor
shift: 0.08  # the maximum translation, as a proportion of the side
warp: 0.03  # the typical displacement of an elastic distortion, as a proportion of the side
flip: false  # mirror each image horizontally with probability 0.5
colour: 0  # the maximum relative change of brightness, contrast and saturation
cut_out: 0  # the side of an erased square, as a proportion of the image's side
reflect: false  # pad with the image's reflection; false pads with black
weak: 0.25  # the relative strength used when self-training ranks the rows; 0 ranks them without augmentation
