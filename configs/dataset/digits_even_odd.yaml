# scikit-learn's 8×8 digits, even (positive) against odd.
defaults:
  - digits
  - _self_

positive: [0, 2, 4, 6, 8]
uniform_target: false
