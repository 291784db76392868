# Random distortions for small photographs, with the keys of augment=digits.
defaults:
  - digits
  - _self_

shear: 0.1
shift: 0.125
warp: 0
flip: true
colour: 0.4
cut_out: 0.4
reflect: true
