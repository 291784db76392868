# Fashion-MNIST's upper-body garments against the rest, as in PU-Bench, with π = 0.5.
defaults:
  - fashion_mnist
  - _self_

positive: [t-shirt, pullover, dress, coat, shirt]
