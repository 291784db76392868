"""The bound on the excess risk of weighted empirical risk minimisation."""

import math
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from werm.errors import WermError
from werm.preprocessing.validation import to_float_array


def excess_risk_bound(
    weights: ArrayLike, rademacher: float, *, delta: float = 0.05, largest_loss: float = 1.0
) -> float:
    """Compute the bound 2M·(2𝔑 + L·√(2·log(1/δ)/n)), where M is the maximum of the n weights.

    With probability 1 − δ, the risk of the weighted empirical risk minimiser exceeds the minimum
    over its model class by at most this. It is the two-sided form: the paper has 𝔑 in place of 2𝔑.

    Args:
        weights: The known importance weights, shape (rows,), such as those of `class_weights`.
        rademacher: 𝔑, the mean over random signs σ of the supremum of |mean(σ·loss)|.
        delta: δ, the probability with which the bound may fail.
        largest_loss: L, an upper bound on the loss.

    Returns:
        The bound, in units of the loss. It is vacuous if it exceeds L.

    References:
        Vogel et al. 2020, Weighted Empirical Risk Minimization, arXiv:2002.05145.
    """
    weights = to_float_array(weights)
    if weights.ndim != 1 or not (np.isfinite(weights) & (weights >= 0)).all() or not weights.any():
        raise WermError("Give one finite weight for each row: none below 0, and some above.")
    if not 0 < (probability := _parse_scalar(delta)) < 1:
        raise WermError(
            f"delta is {delta}. Give the probability that the bound may fail, such as 0.05."
        )
    if not 0 < (max_loss := _parse_scalar(largest_loss)) < math.inf:
        raise WermError(f"largest_loss is {largest_loss}. The bound needs a finite number above 0.")
    if not 0 <= (complexity := _parse_scalar(rademacher)) <= max_loss:
        raise WermError(f"rademacher is {rademacher}. It must lie between 0 and largest_loss.")
    deviation = max_loss * math.sqrt(2 * math.log(1 / probability) / len(weights))
    return 2 * float(weights.max()) * (2 * complexity + deviation)


def compute_signed_supremum(signs: np.ndarray, losses: np.ndarray) -> float:
    """Compute the larger |mean(σ·loss)| of a score g and of −g, for a symmetric loss.

    The two means are ½·mean(σ) ± mean(σ·(loss − ½)). If g minimises mean(σ·loss) over a model class
    that is closed under negation, the result is therefore the supremum over that class.

    Args:
        signs: σ, with values ±1, shape (rows,).
        losses: The losses of g, shape (rows,).
    """
    return float(abs(signs.mean()) / 2 + abs(np.mean(signs * (losses - 0.5))))


def _parse_scalar(value: Any) -> float:
    """Return `value` as a float, or NaN, which fails every range check."""
    values = to_float_array(value)
    return values.item() if values.size == 1 else math.nan
