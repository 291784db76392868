"""Estimation of the class prior from labelled positives and unlabelled rows.

If the top proportion t of the unlabelled rows, by any score, contains a proportion q of the
labelled positives, then at most t/q of the unlabelled rows are positive, with equality if no
negative ranks that high. Best-bin estimation (Garg et al. 2021) selects the threshold with the
lowest upper confidence limit. That selection is biased low, so this module averages over all
thresholds and scorers whose limit is nearly as low.

The constants were tuned on other seeds and MNIST splits than those in docs/benchmarks.md.
"""

import warnings
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import softmax

from werm.errors import PriorWarning
from werm.preprocessing.encoder import fit_distance_encoder
from werm.preprocessing.grouping import Grouping
from werm.preprocessing.keys import mask_key_columns, resolve_grouping, warn_if_detected
from werm.preprocessing.samples import MIN_PU_ROW_COUNT, read_pu_sample, require_min_pu_rows
from werm.stats.duplicates import group_near_duplicates
from werm.stats.scorers import compute_held_out_ranks
from werm.utils.random import create_generator
from werm.utils.resources import use_single_thread

# Larger samples are subsampled, because the neighbour graph has quadratic cost.
_MAX_LABELLED_ROWS, _MAX_UNLABELLED_ROWS = 5000, 20_000

_MIN_RECALL = 0.2
# In standard errors: a threshold's upper limit, the softmax temperature, and the interval's radius.
_UPPER_LIMIT_Z, _TEMPERATURE_Z, _INTERVAL_Z = 4.0, 0.75, 2.1
# The z-scores of the AUC and of the estimate's distance from 1 that show any signal. They exceed
# those of a single test, because the best of several scorers is tested.
_MIN_AUC_Z, _MIN_ESTIMATE_Z = 3.0, 4.5
# The excess rank of normal classes is about 0.01 at 3 standard deviations apart, and 0.04 at 2.
_MAX_EXCESS_RANK = 0.023
# The allowance for undetected overlap in the lower confidence limit: see `_adjust_for_overlap`.
_UNOBSERVED_FACTOR, _RELATIVE_FACTOR, _ABSOLUTE_FACTOR = 16.0, 10.0, 2.0


@dataclass(frozen=True)
class PriorEstimate:
    """An estimated class prior. `float()` gives its value, and `str()` gives an explanation.

    Attributes:
        prior: The estimated proportion of positives.
        low: The lower limit of the 95% interval.
        high: The upper limit of the 95% interval.
        upper_bound_only: True if the classes overlap, so that any smaller prior fits as well.
        informative: False if the labelled positives are indistinguishable from the other rows.
            `high` is then 1.
    """

    prior: float
    low: float
    high: float
    upper_bound_only: bool
    informative: bool

    def __float__(self) -> float:
        return self.prior

    def __format__(self, spec: str) -> str:
        return format(self.prior, spec) if spec else str(self)

    def __str__(self) -> str:
        interval = f"95% interval {self.low:.3g} to {self.high:.3g}"
        if not self.informative:
            return (
                f"The sample has no information about the prior ({interval}): the labelled "
                "positives are too few, or resemble the other rows. Add positives or better "
                "features."
            )
        if self.upper_bound_only:
            return (
                f"Only an upper bound on the prior is identified, about {self.prior:.3g} "
                f"({interval}): the classes overlap in these features. If the labelled positives "
                "are not a random sample of all positives, it may also be too low."
            )
        return f"The prior is about {self.prior:.3g} ({interval})."

    def map_values(self, function: Callable[[float], float]) -> Self:
        """Return a copy with a non-decreasing `function` applied to `prior`, `low` and `high`."""
        prior, low, high = (float(function(value)) for value in (self.prior, self.low, self.high))
        return replace(self, prior=prior, low=low, high=high)


def estimate_prior(
    X: Any,
    labeled: Any = None,
    *,
    positives: Any = None,
    group: Hashable | None = None,
    groups: Any = None,
    seed: int = 0,
) -> PriorEstimate:
    """Estimate the proportion of positives among all rows of `X`, labelled or not.

    The labelled positives must be a random sample of all positives (SCAR). If the classes overlap,
    only an upper bound is identified, and a `PriorWarning` is issued.

    Args:
        X: An array or a data frame of shape (rows, columns). Columns can be unscaled or
            categorical, and can have missing values.
        labeled: Whether each row is a labelled positive, shape (rows,), as 1/0, 1/−1, true/false or
            yes/no. A missing value means unlabelled.
        positives: In place of `labeled`, a separate sample of positives with the columns of `X`.
        group: The column that identifies an entity with several rows. Each entity counts once.
            None detects such a column or near-duplicate rows, and "none" disables the detection.
        groups: In place of `group`, the entity of each row of `X` and then of `positives`.
        seed: The seed of the subsamples and the folds.

    Returns:
        The estimate with its 95% interval. It is accepted wherever a prior is.

    References:
        Garg et al. 2021, Mixture Proportion Estimation and PU Learning: A Modern Approach.
    """
    table, is_labelled = read_pu_sample(X, labeled, positives)
    require_min_pu_rows(is_labelled)
    labelled_proportion = is_labelled.mean() if positives is None else 0
    grouping = resolve_grouping(table, is_labelled.astype(int), group=group, groups=groups)
    warn_if_detected(grouping)
    estimate = estimate_sample_prior(
        partial(encode_rows, mask_key_columns(table, grouping.key_columns)),
        np.arange(len(table)),
        is_labelled,
        grouping,
        labelled_proportion,
        seed,
    )
    if estimate.upper_bound_only:
        warnings.warn(str(estimate), PriorWarning, stacklevel=2)
    return estimate


def encode_rows(table: pd.DataFrame, rows: np.ndarray | slice = slice(None)) -> np.ndarray:
    """Fit a distance encoder that is scaled on `rows` of `table`, and encode those rows."""
    return fit_distance_encoder(table, rows)(table.iloc[rows])


@use_single_thread()
def estimate_sample_prior(
    get_points: Callable[[np.ndarray], np.ndarray],
    rows: np.ndarray,
    is_labelled: np.ndarray,
    grouping: Grouping,
    labelled_proportion: float,
    seed: int,
) -> PriorEstimate:
    """Estimate the prior from validated input.

    It estimates the proportion of positives among the unlabelled rows, which are independent of the
    labelled ones, and then adds the labelled rows.

    Args:
        get_points: Maps a subset of `rows` to its encoded features.
        rows: Ascending indices into `grouping`, shape (rows,).
        is_labelled: True for a labelled positive, shape (rows,).
        grouping: The entities, of which one row each is used.
        labelled_proportion: The proportion of the population sample that is labelled positive.
        seed: The seed of the subsamples and the folds.
    """
    uninformative = PriorEstimate(
        1, labelled_proportion, 1, upper_bound_only=True, informative=False
    )
    # The scorers would recognise the other rows of a labelled entity.
    is_independent = np.isin(rows, grouping.sample_independent_rows(rows, seed))
    rows, is_labelled = rows[is_independent], is_labelled[is_independent]
    if _has_too_few_rows(is_labelled):
        return uninformative
    rng = create_generator(seed, "prior estimation")
    labelled = rng.permutation(np.flatnonzero(is_labelled))[:_MAX_LABELLED_ROWS]
    unlabelled = rng.permutation(np.flatnonzero(~is_labelled))[:_MAX_UNLABELLED_ROWS]
    sample = rng.permutation(np.concatenate([labelled, unlabelled]))
    points, is_labelled = get_points(rows[sample]), is_labelled[sample]
    if grouping.group_ids is None and grouping.allows_detection:
        indices = np.arange(len(points))
        group_ids = group_near_duplicates(points, indices, is_labelled.astype(int))
        if group_ids is not None:
            indices = Grouping(group_ids=group_ids).sample_independent_rows(indices, seed)
            points, is_labelled = points[indices], is_labelled[indices]
            if _has_too_few_rows(is_labelled):
                return uninformative
    ranks = compute_held_out_ranks(points, is_labelled, rng)
    estimate = estimate_mixture_proportion(ranks, int((~is_labelled).sum()))
    return estimate.map_values(lambda p: labelled_proportion + (1 - labelled_proportion) * p)


def estimate_mixture_proportion(ranks: np.ndarray, unlabelled_count: int) -> PriorEstimate:
    """Estimate the proportion of positives among the unlabelled rows.

    Args:
        ranks: For each labelled positive, the proportion of unlabelled rows with a higher held-out
            score, shape (scorers, labelled rows).
        unlabelled_count: The number of unlabelled rows.

    Returns:
        The estimate. `low` is 0 if the classes overlap.
    """
    positive_count = ranks.shape[1]
    t, q = np.sort(ranks), np.arange(1, positive_count + 1) / (positive_count + 1)
    log_ratios = np.log(t / q)
    variances = (1 - q) / (q * (positive_count + 2)) + (1 - t) / (t * unlabelled_count + 1)
    errors = np.sqrt(variances)

    limits = np.where(q >= _MIN_RECALL, log_ratios + _UPPER_LIMIT_Z * errors, np.inf)
    weights = softmax(-limits / (_TEMPERATURE_Z * errors.flat[limits.argmin()]))
    log_value, error = (weights * log_ratios).sum(), (weights * errors).sum()
    # Negatives above a threshold only raise t/q, by up to the standard error at q = 0.75.
    lower_error = max(error, errors[:, int(0.75 * positive_count)].min())
    # Selecting among the scorers biases the estimate low: by 7% with 30 positives, in simulation.
    upper_error = error + 1 / positive_count
    offsets = _INTERVAL_Z * np.array([0, -lower_error, upper_error])
    value, low, high = np.exp(log_value + offsets).clip(max=1).tolist()

    best = ranks.mean(axis=1).argmin()
    auc_error = np.sqrt((1 / positive_count + 1 / unlabelled_count) / 12)
    has_ranking = 0.5 - ranks[best].mean() > _MIN_AUC_Z * auc_error
    if not (has_ranking or -log_value > _MIN_ESTIMATE_Z * error):
        return PriorEstimate(value, 0, 1, upper_bound_only=True, informative=False)
    # With separable classes, every positive would rank within the top proportion `value`.
    excess_rank = (ranks - value).clip(min=0).mean(axis=1).min()
    has_overlap = bool(excess_rank >= _MAX_EXCESS_RANK * (1 - value))
    has_overlap = has_overlap or _lacks_plateau(log_ratios[best], variances[best])
    low = 0 if has_overlap else _adjust_for_overlap(low, value, excess_rank, positive_count)
    return PriorEstimate(value, low, high, upper_bound_only=has_overlap, informative=True)


def _adjust_for_overlap(low: float, value: float, excess_rank: float, positive_count: int) -> float:
    """Reduce the lower limit by the upward bias from an overlap that the test did not detect.

    The test fails in the samples where the estimate is too high, because a higher `value` reduces
    `excess_rank`. The bias grows with `excess_rank` and with the tail that `positive_count` ranks
    cannot resolve, both relative to the proportion of negatives. For rare positives it can exceed
    the prior itself, which the absolute term covers.
    """
    relative = _UNOBSERVED_FACTOR * value / positive_count + _RELATIVE_FACTOR * excess_rank
    factor = np.exp(-relative / max(1 - value, 1e-9))
    return max(0.0, float(low * factor - _ABSOLUTE_FACTOR * excess_rank))


def _lacks_plateau(log_ratios: np.ndarray, variances: np.ndarray) -> bool:
    """Return whether t/q grows with q, as it can for rare positives even at an AUC of 0.99."""
    first, last = (int(recall * len(log_ratios)) for recall in (0.25, 0.65))
    # The thresholds are nested, so their variances subtract.
    error = np.sqrt(variances[first] - variances[last])
    return bool(log_ratios[last] - log_ratios[first] > max(0.3, 2.5 * error))


def _has_too_few_rows(is_labelled: np.ndarray) -> bool:
    return bool(min(is_labelled.sum(), (~is_labelled).sum()) < MIN_PU_ROW_COUNT)
