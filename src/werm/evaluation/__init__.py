"""Evaluation of held-out scores, from class labels or from PU labels alone."""

# The metric that a validation rule minimises, over training steps and over a sweep's settings.
# It is defined here because the report reads it and must not import PyTorch.
CRITERION = "validation_criterion"
# The file in a run's directory that holds `Balance.to_dict()`.
BALANCE_FILE = "balance.json"
