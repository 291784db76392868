"""Model architectures, as plain `nn.Module`s.

As in torchvision, each factory is named after its architecture. It takes `shape`, the shape of one
row's features, and `outputs`, the number of scores. Its module maps (rows, *shape) to
(rows, outputs).
"""
