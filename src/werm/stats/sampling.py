"""Random subsamples of rows, and their assignment to folds."""

import numpy as np
import pandas as pd

from werm.utils.random import create_generator

# The number of folds is at most the size of a bin.
_MIN_BIN_SIZE = 100


def sample_indices(row_count: int, max_count: int, rng: np.random.Generator) -> np.ndarray:
    """Return at most `max_count` distinct indices below `row_count`, in random order."""
    return rng.choice(row_count, min(row_count, max_count), replace=False)


def assign_round_robin_folds(
    row_count: int, fold_count: int, labels: np.ndarray | None = None
) -> np.ndarray:
    """Assign rows that are in random order to folds in rotation.

    It replaces scikit-learn's `KFold` and `StratifiedKFold`, because `werm train` and
    `censoring_weights` call it and otherwise run without that import.

    Args:
        row_count: The number of rows.
        fold_count: The number of folds.
        labels: If given, shape (rows,), each class has its own rotation, starting at fold 0.

    Returns:
        Each row's fold, shape (rows,).
    """
    return (np.arange(row_count) if labels is None else rank_within_class(labels)) % fold_count


def assign_quantile_bins(values: np.ndarray) -> np.ndarray:
    """Return each value's bin, of two to four equally large ones. Ties are broken at random."""
    tie_breaks = create_generator(0, "quantile bins").random(len(values))
    ranks = np.lexsort((tie_breaks, values)).argsort()
    return ranks * np.clip(len(values) // _MIN_BIN_SIZE, 2, 4) // max(len(values), 1)


def rank_within_class(labels: np.ndarray) -> np.ndarray:
    """Return, for each row, the number of earlier rows with the same label."""
    return pd.Series(labels).groupby(labels).cumcount().to_numpy()
