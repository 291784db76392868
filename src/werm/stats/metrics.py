"""Weighted proportions and means with confidence intervals, for independent or grouped rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import ndtri, stdtrit

from werm.stats.weights import effective_sample_size
from werm.utils.random import create_generator

_DRAW_COUNT = 10_000


class Interval(NamedTuple):
    """An estimate with its 95% interval.

    Attributes:
        value: The point estimate.
        low: The lower limit.
        high: The upper limit.
    """

    value: float
    low: float
    high: float

    @classmethod
    def from_draws(cls, draws: np.ndarray) -> "Interval":
        """Summarise a function of `ProportionEstimate.draw_posterior`: the value, then draws."""
        # An estimate above 1 is shifted with its draws, because clipping would give a zero width.
        draws = (draws - max(draws[0] - 1, 0)).clip(0, 1)
        value, (low, high) = draws[0], np.quantile(draws[1:], [0.025, 0.975])
        return cls(float(value), float(min(low, value)), float(max(high, value)))

    def extend_to(self, other: "Interval") -> "Interval":
        """Return the same value with limits that cover both intervals."""
        return Interval(self.value, min(self.low, other.low), max(self.high, other.high))


class ProportionEstimate(NamedTuple):
    """A weighted mean of values between 0 and 1, with its precision.

    Attributes:
        value: The mean.
        effective_size: The number of independent rows in which a proportion is equally precise
            (Korn and Graubard 1998).
    """

    value: float
    effective_size: float

    def draw_posterior(self, stream: int, inflation: float = 1.0) -> np.ndarray:
        """Sample the true proportion under the Jeffreys prior.

        Unlike a normal interval, the posterior keeps a positive width at a value of 0 or 1.

        Args:
            stream: Draws from different streams are independent.
            inflation: The factor on the variance.

        Returns:
            `value`, followed by 10,000 draws.
        """
        a, b = np.array([self.value, 1 - self.value]) * self.effective_size / inflation + 0.5
        draws = create_generator(0, "draws", stream).beta(a, b, _DRAW_COUNT)
        return np.append(self.value, draws)


def estimate_proportion(
    values: np.ndarray, weights: np.ndarray, group_ids: np.ndarray | None = None
) -> ProportionEstimate:
    """Estimate a weighted proportion. Its effective size is at most Kish's.

    Args:
        values: Numbers between 0 and 1, or booleans, shape (rows,).
        weights: Row weights, shape (rows,). If all are 0, so is the effective size.
        group_ids: If given, the variance is cluster-robust over these groups.
    """
    if not weights.any():
        return ProportionEstimate(0.0, 0.0)
    value, influences = compute_influences(values, weights)
    size = compute_effective_size(value, influences, group_ids, [weights], max_factor=1)
    return ProportionEstimate(value, size)


def estimate_mean_loss(
    losses: np.ndarray, weights: np.ndarray, group_ids: np.ndarray | None, inflation: float
) -> Interval:
    """Estimate the weighted mean of unbounded losses, with a Student interval for its logarithm.

    Args:
        losses: Non-negative numbers, shape (rows,).
        weights: Row weights, shape (rows,).
        group_ids: If given, the variance is cluster-robust over these groups.
        inflation: The factor on the variance.
    """
    proportions = weights / weights.sum()
    if not (mean := float(proportions @ losses)):
        return Interval(0.0, 0.0, 0.0)
    variances = np.square(sum_by_group(proportions * (losses / mean - 1), group_ids))
    if not variances.any():
        return Interval(mean, mean, mean)
    # Satterthwaite's approximation: a few large losses leave few degrees of freedom.
    group_count = max(count_effective_groups(weights, group_ids), 2)
    degrees = min(group_count - 1, 2 * effective_sample_size(variances))
    variance = inflation * variances.sum() * group_count / (group_count - 1)
    factor = float(np.exp(stdtrit(degrees, 0.975) * np.sqrt(variance)))
    return Interval(mean, mean / factor, mean * factor)


def compute_influences(values: np.ndarray, weights: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the weighted mean, and each row's contribution to its sampling error."""
    proportions = weights / weights.sum()
    mean = float(np.clip(proportions @ values, 0, 1))
    return mean, proportions * (values - mean)


def compute_effective_size(
    value: float,
    influences: np.ndarray,
    group_ids: np.ndarray | None,
    samples: Sequence[np.ndarray],
    max_factor: float,
) -> float:
    """Return the number of independent rows in which a proportion is as precise as `value`.

    Args:
        value: The estimate, between 0 and 1.
        influences: Each row's contribution to its sampling error, shape (rows,).
        group_ids: The groups of dependent rows, or None for independent rows.
        samples: The row weights of each sample that the estimate uses, each of shape (rows,).
        max_factor: The result is at most this times the smallest sample's effective size.
    """
    variance = float(np.square(sum_by_group(influences, group_ids)).sum())
    group_count = min(count_effective_groups(weights, group_ids) for weights in samples)
    if not (0 < value < 1 and variance > 1e-20):
        return max_factor * group_count
    row_count = min(map(effective_sample_size, samples))
    size = min(value * (1 - value) / variance, max_factor * row_count)
    if group_ids is None:
        return size
    # With few minority outcomes, the sample cannot rule out that they occur in whole groups.
    size = min(size, max_factor * group_count * (1 + group_count * value * (1 - value)))
    # Student's quantile allows for estimating the variance from few groups.
    return size * float(ndtri(0.975) / stdtrit(max(group_count - 1, 1), 0.975)) ** 2


def count_effective_groups(weights: np.ndarray, group_ids: np.ndarray | None) -> float:
    """Return Kish's effective number of groups, or of rows if `group_ids` is None."""
    return effective_sample_size(sum_by_group(weights, group_ids))


def sum_by_group(values: np.ndarray, group_ids: np.ndarray | None) -> np.ndarray:
    """Sum `values` within each group. If `group_ids` is None, each row is a group."""
    return values if group_ids is None else np.bincount(group_ids, values)
