# Small shifts and flips for centred, upright objects, with the keys of augment=digits.
defaults:
  - digits
  - _self_

rotate: 0
scale: 0.05
shear: 0
shift: 0.05
warp: 0
flip: true
weak: 0
