# The simulated time, truncated at the horizon. Use loss=squared_error.
defaults:
  - survival_toy
  - _self_

outcome: time
