# Minibatch gradient descent.
_target_: werm.training.config.TrainingConfig
epochs: null  # the number of passes over the rows; setting it clears fit.steps
steps: 500  # the number of optimiser steps; setting it clears fit.epochs
batch_size: 256  # the number of rows per step
replacement: false  # sample rows with replacement; false shuffles them for each epoch
least_quota: 4  # the minimum number of rows of each group in a batch, if groups have quotas
optimizer: adam  # adam, adamw or sgd
lr: 0.01  # the peak learning rate
momentum: null  # SGD's momentum, or Adam's β₁; null is 0 for sgd, and 0.9 for adam and adamw
gradient_clip_val: null  # the limit on each run's gradient, before weight decay is added; null disables clipping
gradient_clip_algorithm: norm  # norm limits the gradient's 2-norm, and value limits each element
schedule: linear  # the learning rate schedule: constant, or linear or cosine for decay to 0
warm_up: 0  # the proportion of training over which the learning rate increases
hold: 0  # the proportion of training before the decay starts
logistic_steps: auto  # the initial steps that replace a bounded loss with the logistic loss; auto is up to 50 if lr ≥ 0.01
teacher: null  # the per-step decay of an EMA teacher, such as 0.99, which becomes the result; null disables it
weight_decay: 0.001  # λ in the penalty ½·λ·‖W‖²; decoupled with adamw
decay_per_row: false  # divide weight_decay by the effective number of rows
decay_biases: false  # also penalise biases and BatchNorm's weights
evaluations: 25  # the number of points on the learning curves
rademacher_draws: 3  # extra fits to random signs, for the excess risk bound; 0 disables the bound
precision: auto  # bf16 or 32; auto uses bf16 if the hardware supports it

# The keys below control execution, and are not part of a run's id.
device: auto  # cpu, cuda, cuda:INDEX or mps; auto uses a GPU if there is one
cuda_graph: auto  # replay the step as a CUDA graph; auto does so on a GPU, unless the step runs custom code
compile: auto  # apply torch.compile to the network and the risk; auto does so for long training that would use a CUDA graph
stack_size: null  # the maximum number of runs that train together; null derives it from the available memory
checkpoint_seconds: 60  # the interval between checkpoints
