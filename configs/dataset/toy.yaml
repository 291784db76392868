# One simulated feature on [0, 1], under class shift. Requires features=columns.
_target_: werm.data.datasets.toy.generate_toy
alpha: 1.0  # α: the positives' density is (1 + α)·x^α
beta: 1.0  # β: the negatives' density is (1 + β)·(1 − x)^β
prior: 0.5  # the target's proportion of positives
train_prior: 0.2  # the training split's proportion of positives
pool: 200000  # the number of training rows, from which supervision.size are drawn
cells: 2048  # the number of cells in the test grid
