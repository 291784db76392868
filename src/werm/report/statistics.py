"""Means over seeds, with Student's t confidence intervals."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit


@dataclass(frozen=True)
class Estimate:
    """A sample mean with its confidence interval.

    Attributes:
        mean: NaN if there are no samples, or if one is not finite.
        half_width: of the interval. NaN with fewer than two samples.
        count: the number of samples.
    """

    mean: float
    half_width: float
    count: int

    @classmethod
    def from_samples(cls, samples: Iterable[float], alpha: float = 0.05) -> Self:
        """Estimate the mean, with an interval of confidence level `1 - alpha`."""
        array = np.fromiter(samples, float)
        if not len(array) or not np.isfinite(array).all():
            return cls(math.nan, math.nan, len(array))
        return cls(float(array.mean()), float(compute_half_width(array, alpha)), len(array))

    @property
    def low(self) -> float:
        return self.mean - self.half_width

    @property
    def high(self) -> float:
        return self.mean + self.half_width


def compute_half_width(samples: np.ndarray, alpha: float = 0.05) -> np.ndarray:
    """Return the half-width of the t-interval for the mean along axis 0; NaN for one sample."""
    count = len(samples)
    if count < 2:
        return np.full(samples.shape[1:], np.nan)
    return stdtrit(count - 1, 1 - alpha / 2) * samples.std(axis=0, ddof=1) / math.sqrt(count)


def subtract_by_seed(first: Mapping[int, float], second: Mapping[int, float]) -> dict[int, float]:
    """Return `first[seed] - second[seed]` for each seed that both have."""
    return {seed: value - second[seed] for seed, value in first.items() if seed in second}


def compute_log_slopes(x: Sequence[float], values: Sequence[Mapping[int, float]]) -> list[float]:
    """Estimate the slope of log(mean value) against log(x) by the jackknife over seeds.

    Fitting a slope to each seed separately would estimate that of the geometric mean instead.

    Args:
        x: the points on the horizontal axis.
        values: for each point, the value by seed.

    Returns:
        A jackknife pseudo-value for each seed that all points have, which can be treated as samples
        in a t-interval. Empty with fewer than two points or seeds, or if an x or a mean is ≤ 0.
    """
    seeds = sorted(set.intersection(*map(set, values)))
    if len(x) < 2 or len(seeds) < 2:
        return []
    table = np.array([[by_seed[seed] for seed in seeds] for by_seed in values])
    totals, count = table.sum(1, keepdims=True), len(seeds)
    sums = np.hstack([totals, totals - table])
    if min(x) <= 0 or not (sums > 0).all():
        return []
    full_slope, *leave_one_out_slopes = np.polyfit(np.log(x), np.log(sums), 1)[0]
    return [float(count * full_slope - (count - 1) * slope) for slope in leave_one_out_slopes]
