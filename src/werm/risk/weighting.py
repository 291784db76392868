"""Multiply row weights, such as a survey's design weights, into any rewritten risk.

Each group's mean becomes a weighted mean (Hájek's estimator). An estimator therefore leaves the
row weights out of its w, and uses them only in the proportions that it counts.
"""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from werm.errors import WermError
from werm.risk.observed import Observed
from werm.risk.rewrite import Rewrite
from werm.utils.messages import format_items


def apply_row_weights(rewrite: Rewrite, observed: Observed) -> Rewrite:
    """Multiply `observed.row_weights` into `rewrite` and into each of its refreshes."""
    if observed.row_weights is None:
        return rewrite
    if observed.mixtures or observed.complementary or observed.similar is not None:
        raise WermError(
            "Row weights cannot be combined with supervision=uu, su or complementary, whose mixing "
            "matrices assume equally weighted rows. Omit dataset.weight, or use supervision=given."
        )
    return _multiply_weights(rewrite, lambda each: compute_weight_factors(each, observed))


def build_reweighted_rewrite(
    observed: Observed, reweighted: Observed, estimator: Callable[[Observed], Rewrite]
) -> Rewrite:
    """Apply `estimator` to `reweighted`, which is `observed` with adjusted row weights.

    Returns:
        A rewrite whose w is relative to `observed.row_weights`, like that of any estimator.
    """

    def compute_factors(rewrite: Rewrite) -> np.ndarray:
        return divide_weights(
            *(compute_weight_factors(rewrite, each) for each in (reweighted, observed))
        )

    return _multiply_weights(estimator(reweighted), compute_factors)


def compute_weight_factors(rewrite: Rewrite, observed: Observed) -> np.ndarray:
    """Return the row weights of `rewrite.rows`, shape (n,), scaled to mean 1 in each group."""
    if (weights := observed.get_weights(rewrite.rows)) is None:
        return np.ones(len(rewrite.rows))
    totals = np.bincount(rewrite.groups, weights, len(rewrite.mixing))
    is_used = rewrite.mixing.reshape(len(totals), -1).any(axis=1)
    if len(empty := np.flatnonzero(is_used & (totals == 0))):
        names = [repr(observed.class_names[j]) if rewrite.is_diagonal else j for j in empty]
        raise WermError(
            f"Every row of the {'class' if rewrite.is_diagonal else 'group'} "
            f"{format_items(names)} has the weight 0. Give some of them a positive weight."
        )
    return divide_weights(weights * rewrite.sizes[rewrite.groups], totals[rewrite.groups])


def divide_weights(weights: np.ndarray, divisors: np.ndarray) -> np.ndarray:
    """Return `weights / divisors`, with 0 where the divisor is 0."""
    return np.divide(weights, divisors, out=np.zeros(len(weights)), where=divisors > 0)


def _multiply_weights(
    rewrite: Rewrite, compute_factors: Callable[[Rewrite], np.ndarray]
) -> Rewrite:
    if rewrite.term:
        raise WermError(
            "The estimator's objective is not a sum over rows, so it cannot use row weights such "
            "as dataset.weight. Use another estimator, such as estimator=nnpu."
        )
    weights = rewrite.row_weights * compute_factors(rewrite)
    # The excess-risk bound does not cover weights that are normalised on the sample.
    weighted = replace(rewrite, weights=weights, known_weights=False)
    if rewrite.refresh is None:
        return weighted
    build_next = rewrite.refresh.rewrite
    refresh = rewrite.refresh._replace(
        rewrite=lambda *args: _multiply_weights(build_next(*args), compute_factors)
    )
    return replace(weighted, refresh=refresh)
