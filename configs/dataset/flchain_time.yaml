# flchain's survival time as a proportion of the horizon. Use loss=squared_error.
defaults:
  - flchain
  - _self_

outcome: time
