"""Training of stacks: several runs with one architecture that take their steps together.

Each run of a stack is a *member*, and a single run is a stack of one. Start with `module`, which
has the training step. `sampler` draws its batches, `stack` scores them, `objective` turns the
scores into each member's risk, and `trainer` runs the loop.
"""
