"""Simulated selection bias: the options of the config group `bias`.

A bias is a function of the data set and the run's seed, which returns the sorted indices of the
training rows that are kept. Its YAML file names it as `_target_`, and the other keys become keyword
arguments. The built-in ones subsample the K strata, in an order drawn from the seed.
"""

import numpy as np

from werm.data.dataset import Dataset
from werm.errors import WermError
from werm.utils.messages import format_items
from werm.utils.random import create_generator


def keep_all_rows(dataset: Dataset, seed: int) -> np.ndarray:
    """Apply no bias."""
    return np.arange(len(dataset.train.labels))


def apply_power_law_bias(
    dataset: Dataset, seed: int, *, gamma: float, size_matched: bool = False
) -> np.ndarray:
    """Scale the proportion of the stratum of rank σ = 1…K by γ^(1 − ⌊K/2⌋/σ) (Vogel et al. 2020).

    Args:
        gamma: γ in (0, 1]. 1 is no bias, and the bias grows as γ decreases.
        size_matched: drop equally many rows but uniformly at random, to control for sample size.
    """
    stratum_count = len(dataset.strata)
    exponents = 1 - (stratum_count // 2) / np.arange(1, stratum_count + 1)
    return _subsample_strata(dataset, seed, gamma, exponents, size_matched)


def apply_geometric_bias(
    dataset: Dataset, seed: int, *, gamma: float, size_matched: bool = False
) -> np.ndarray:
    """Scale the proportion of the stratum of rank σ = 0…K−1 by γ^(−σ/K).

    The arguments are those of `apply_power_law_bias`.
    """
    stratum_count = len(dataset.strata)
    exponents = -np.arange(stratum_count) / stratum_count
    return _subsample_strata(dataset, seed, gamma, exponents, size_matched)


def _subsample_strata(
    dataset: Dataset, seed: int, gamma: float, exponents: np.ndarray, size_matched: bool
) -> np.ndarray:
    """Scale the strata in proportion to γ^exponents, dropping as few rows as possible."""
    if not 0 < gamma <= 1:
        raise WermError(
            f"bias.gamma is {gamma:g}. Give a number above 0 and at most 1: 1 is no bias, and the "
            "bias grows as γ decreases."
        )
    if len(exponents) == 1 and gamma < 1:
        raise WermError(
            "A bias changes the proportions of the strata, and this data set has one stratum. Use "
            "bias=none or, for your own table, name a column as dataset.strata."
        )
    strata = dataset.train.strata
    counts = np.bincount(strata, minlength=len(exponents))
    exponents = create_generator(seed, "strata order").permutation(exponents - exponents.min())
    kept_counts = np.round(counts * gamma**exponents).astype(int)
    if len(emptied := np.flatnonzero((kept_counts == 0) & (counts > 0))):
        # A stratum keeps a row as long as count·γ^exponent > ½.
        min_gamma = np.max((0.5 / counts[emptied]) ** (1 / exponents[emptied]))
        raise WermError(
            f"bias.gamma={gamma:g} leaves no rows in the stratum "
            f"{format_items(dataset.strata[i] for i in emptied)}, which no weights can correct. "
            f"With this seed, γ must be above {min_gamma:.3g}."
        )

    shuffled = create_generator(seed, "kept rows").permutation(len(strata))
    if size_matched:
        return np.sort(shuffled[: kept_counts.sum()])
    # NumPy sorts narrow integers in linear time.
    sort_keys = strata[shuffled].astype(np.min_scalar_type(len(counts)))
    by_stratum = shuffled[np.argsort(sort_keys, kind="stable")]
    index_in_stratum = np.arange(len(strata)) - np.repeat(np.cumsum(counts) - counts, counts)
    return np.sort(by_stratum[index_in_stratum < np.repeat(kept_counts, counts)])
