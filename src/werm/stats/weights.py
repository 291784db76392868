"""Importance weights from known target proportions, and operations on weights.

pandas is imported inside the functions that need it, because `werm weights --by` and the loss
modules use this module and would otherwise spend most of their start-up time on that import.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from werm.errors import WermError
from werm.stats.proportions import compute_proportion_ratios
from werm.utils.messages import format_items

if TYPE_CHECKING:
    import pandas as pd


def class_weights(y: ArrayLike, target: Mapping[Any, float]) -> np.ndarray:
    """Compute importance weights that correct class shift.

    A row of class y gets the weight p_y / p′_y, where p is the target's class distribution and p′
    is that of `y`. The weighted risk is unbiased if P(x | y) is the same in both.

    Args:
        y: The class of each training row, shape (rows,). Classes can be any hashable values.
        target: The proportion of each class in the target population, as {class: value}. The
            values can be fractions, percentages or counts.

    Returns:
        The weights, shape (rows,), with mean 1.

    Raises:
        WermError: If `y` has a missing value or a class that `target` lacks, or if a class with a
            positive target proportion has no row.

    References:
        Vogel et al. 2020, Weighted Empirical Risk Minimization, arXiv:2002.05145.
    """
    return _compute_weights(y, target, "class")


def strata_weights(strata: ArrayLike, target: Mapping[Any, float]) -> np.ndarray:
    """Compute importance weights that correct a shift in a discrete attribute.

    A row of stratum s gets the weight p_s / p′_s, where p is the target's distribution of strata
    and p′ is that of `strata`. The weighted risk is unbiased if P(x, y | s) is the same in both.

    Args:
        strata: The stratum of each training row, shape (rows,). Strata can be any hashable values.
        target: The proportion of each stratum in the target population, as {stratum: value}. The
            values can be fractions, percentages or counts.

    Returns:
        The weights, shape (rows,), with mean 1.

    Raises:
        WermError: If `strata` has a missing value or a stratum that `target` lacks, or if a stratum
            with a positive target proportion has no row.

    References:
        Vogel et al. 2020, Weighted Empirical Risk Minimization, arXiv:2002.05145.
    """
    return _compute_weights(strata, target, "stratum")


def cap_weights(weights: ArrayLike, cap: float) -> np.ndarray:
    """Clip weights at `cap`, and scale up the others so that the mean is unchanged.

    Capping reduces the variance of a weighted mean at the cost of some bias.

    Args:
        weights: Finite, non-negative weights, shape (rows,).
        cap: The maximum weight. It must be at least the mean of the non-zero weights.

    Returns:
        The capped weights, shape (rows,).
    """
    values = validate_weights(weights)
    min_cap = values.sum() / np.count_nonzero(values)
    if not cap >= min_cap * (1 - 1e-9):
        raise WermError(
            f"The cap is {cap:g}, and the non-zero weights have mean {min_cap:.3g}. "
            "Give at least that, which makes them all equal."
        )
    if values.max() <= cap:
        return values
    # scales[k] preserves the sum if the k largest weights are capped. The first feasible k is used.
    descending = np.sort(values[values > 0])[::-1]
    scales = (values.sum() - cap * np.arange(len(descending))) / np.cumsum(descending[::-1])[::-1]
    return np.minimum(scales[np.argmax(scales * descending <= cap * (1 + 1e-6))] * values, cap)


def effective_sample_size(weights: ArrayLike) -> float:
    """Compute Kish's effective sample size, (Σw)² / Σw².

    Args:
        weights: Finite, non-negative weights, shape (rows,).

    Returns:
        The number of equally weighted rows whose mean has the variance of the weighted mean.
    """
    values = validate_weights(weights)
    return float(values.sum() ** 2 / np.square(values).sum())


def validate_weights(weights: ArrayLike, name: str = "weights") -> np.ndarray:
    """Return the weights as floats, if they are finite, non-negative and not all 0."""
    try:
        values = np.asarray(weights, float)
    except (TypeError, ValueError) as error:
        raise WermError(f"{name} must be numbers ({error}).") from None
    minimum, maximum = values.min(initial=0), values.max(initial=0)
    if not (minimum >= 0 and maximum < np.inf):
        index = np.flatnonzero(~np.isfinite(values) | (values < 0))[0]
        raise WermError(
            f"{name}[{index}] is {values.flat[index]:g}. Weights must be finite and non-negative."
        )
    if not maximum:
        raise WermError(f"{name} has no value above 0.")
    return values


def factorize_column(values: Any, noun: str) -> tuple[np.ndarray, "pd.Index"]:
    """Encode a categorical column that has no missing values.

    Args:
        values: The column, shape (rows,) or (rows, 1).
        noun: "class" or "stratum", for error messages.

    Returns:
        Each row's index into the levels, shape (rows,), and the levels in order of appearance.
    """
    from werm.preprocessing.validation import read_column

    codes, levels = read_column(values, f"The {noun} column", noun).factorize()
    if not len(codes):
        raise WermError("There are no training rows to weight.")
    if len(missing := np.flatnonzero(codes < 0)):
        raise WermError(
            f"The {noun} is missing at position {format_items(missing)}. Fill or drop these rows."
        )
    return codes, levels


def _compute_weights(values: Any, target: Mapping[Any, float], noun: str) -> np.ndarray:
    codes, levels = factorize_column(values, noun)
    names, proportions = parse_target(target, noun)
    indices = {name: index for index, name in enumerate(names)}
    if unknown := [repr(level) for level in levels.tolist() if level not in indices]:
        raise WermError(
            f"The target gives no proportion for the {noun} {format_items(unknown)}; it has "
            f"{format_items(map(repr, names))}. Add each, with 0 if the population has none."
        )
    codes = np.array([indices[level] for level in levels.tolist()])[codes]
    counts = np.bincount(codes, minlength=len(names))
    return compute_proportion_ratios(counts, proportions, names, noun)[codes]


def parse_target(target: Mapping[Any, float], noun: str) -> tuple[list[Any], np.ndarray]:
    """Validate {level: proportion or count}, and return its keys and its values."""
    import pandas as pd

    if not hasattr(target, "items"):
        raise WermError(
            f"The target must map each {noun} to its proportion, such as {{0: 70, 1: 30}}."
        )
    names, values = [name for name, _ in target.items()], [value for _, value in target.items()]
    if len(set(names)) < len(names):
        raise WermError(f"The target names a {noun} twice. Give one proportion for each.")
    proportions = pd.to_numeric(np.fromiter(values, object), errors="coerce").astype(float)
    if len(invalid := np.flatnonzero(~np.isfinite(proportions) | (proportions < 0))):
        raise WermError(
            f"The target's proportion of {names[invalid[0]]!r} is {values[invalid[0]]!r}. Give "
            f"each {noun} a non-negative number."
        )
    if not proportions.any():
        raise WermError(
            f"The target has no proportion above 0 for any {noun}. Give fractions, percentages or "
            "counts."
        )
    return names, proportions
