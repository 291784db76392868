# A narrower, strided convnet that is fast enough for a CPU.
defaults:
  - convnet
  - _self_

widths: [32, 64, 128, 128]
strided: true
