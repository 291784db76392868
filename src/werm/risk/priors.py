"""The class prior π of an observed sample: given, known from the data set, or estimated."""

import warnings
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from werm.errors import UNKNOWN_PRIOR_MESSAGE, PriorWarning, WermError
from werm.risk.observed import NEGATIVE, POSITIVE, Observed
from werm.stats.proportions import PRIOR_DEFINITION, validate_prior

if TYPE_CHECKING:
    from werm.stats.prior import PriorEstimate

# The risks divide by 1 − π.
_MAX_ESTIMATED_PRIOR = 0.999
# With a prior this small, the PU risk separates P from U, which ranks rows correctly for any prior.
_RANKING_PRIOR = 0.01


def known_prior(observed: Observed, given: float | None, labelled_proportion: float = 0.0) -> float:
    """Return the validated prior of a two-class sample, without estimating it.

    Args:
        observed: The sample.
        given: The proportion of positives in the target population, or None for the data set's.
        labelled_proportion: The proportion of rows labelled positive, which bounds it from below.

    Returns:
        The prior, strictly between 0 and 1.

    Raises:
        WermError: If there are not two classes, or if the prior is unknown or out of range.
    """
    observed.require_two_classes()
    if given is None and not observed.has_class_shares:
        raise WermError(f"The estimator needs the prior, {PRIOR_DEFINITION}. Give estimator.prior.")
    prior = float(observed.class_shares[POSITIVE]) if given is None else given
    return validate_prior(prior, labelled_proportion)


def estimate_prior_metrics(
    observed: Observed, *, scale: float = 1.0, min_prior: float = 0.0
) -> dict[str, float]:
    """Estimate the prior for `estimator.prior=auto`, and warn if it is not identified.

    Args:
        observed: A sample with labelled positives and unlabelled rows.
        scale: The factor that converts the prior of the unlabelled rows, with their given weights,
            to the target's.
        min_prior: A lower limit on the result.

    Returns:
        The metrics `prior`, `prior_low`, `prior_high` and `prior_is_upper_bound`, and `prior_error`
        if the data set has a known prior. If the sample gives no estimate below 1,
        `prior_is_unknown` replaces `prior_is_upper_bound`, and `prior` serves only to train a
        ranking: it is `min_prior`, or a small constant if that is 0.
    """
    is_single_sample = np.isin(observed.of_class(POSITIVE), observed.unlabelled).all()
    if not is_single_sample and _has_unequal_weights(observed):
        reason = "the weights of the separate positives and of the other rows are not on one scale"
        return _build_unknown_prior_metrics(observed, min_prior, reason)
    estimate = _estimate_target_prior(observed, scale, min_prior)
    if not estimate.informative:
        reason = "the labelled positives are too few, or resemble the other rows"
        return _build_unknown_prior_metrics(observed, min_prior, reason)
    if estimate.prior >= _MAX_ESTIMATED_PRIOR:
        return _build_unknown_prior_metrics(observed, min_prior, "its upper bound reaches 1")
    if estimate.upper_bound_only:
        message = f"{estimate} Training uses {estimate.prior:.3g}; give the prior if you know it."
        warnings.warn(message, PriorWarning, stacklevel=2)
    metrics = {
        "prior": estimate.prior,
        "prior_low": estimate.low,
        "prior_high": estimate.high,
        "prior_is_upper_bound": float(estimate.upper_bound_only),
    }
    return metrics | _compute_prior_error(observed, estimate.prior)


def _build_unknown_prior_metrics(
    observed: Observed, min_prior: float, reason: str
) -> dict[str, float]:
    message = f"The sample has no information about the prior: {reason}. {UNKNOWN_PRIOR_MESSAGE}"
    warnings.warn(message, PriorWarning, stacklevel=3)
    metrics = {"prior_low": min_prior, "prior_high": 1.0, "prior_is_unknown": 1.0}
    errors = _compute_prior_error(observed, min_prior) if min_prior else {}
    return {"prior": min_prior or _RANKING_PRIOR} | metrics | errors


def _compute_prior_error(observed: Observed, prior: float) -> dict[str, float]:
    if not observed.has_class_shares:
        return {}
    return {"prior_error": abs(prior - float(observed.class_shares[POSITIVE]))}


def _estimate_target_prior(observed: Observed, scale: float, min_prior: float) -> "PriorEstimate":
    from werm.stats.prior import encode_rows, estimate_sample_prior  # scikit-learn loads slowly

    positives = observed.of_class(POSITIVE)
    rows = np.union1d(positives, observed.unlabelled)
    weight_ratio, relative_error = _estimate_weight_ratio(observed)
    scale *= weight_ratio
    unweighted = replace(observed, row_weights=None)
    max_prior = 1 - unweighted.compute_labelled_proportion(NEGATIVE)
    estimate = estimate_sample_prior(
        lambda subset: encode_rows(pd.DataFrame(observed.features(subset), copy=False)),
        rows,
        np.isin(rows, positives),
        observed.grouping,
        unweighted.compute_labelled_proportion(POSITIVE),
        observed.seed,
    ).map_values(lambda value: max(min_prior, min(min(value, max_prior) * scale, 1)))
    if relative_error:
        radius = 1.96 * relative_error * estimate.prior
        low = max(min_prior, estimate.prior - np.hypot(estimate.prior - estimate.low, radius))
        high = min(1, estimate.prior + np.hypot(estimate.high - estimate.prior, radius))
        estimate = replace(estimate, low=float(low), high=float(high))
    return estimate


def _has_unequal_weights(observed: Observed) -> bool:
    rows = np.union1d(observed.of_class(POSITIVE), observed.unlabelled)
    return bool(np.ptp(observed.get_weights_or_ones(rows)))


def _estimate_weight_ratio(observed: Observed) -> tuple[float, float]:
    """Return the positives' mean weight over that of all rows, and its relative standard error.

    The ratio converts the sample's proportion of positives to the weighted one. Under SCAR, the
    labelled positives have the weights of all positives.
    """
    positives, weights = observed.of_class(POSITIVE), observed.row_weights
    if weights is None or not _has_unequal_weights(observed):
        return 1.0, 0.0
    mean = weights[positives].mean()
    relative_error = weights[positives].std() / (mean * np.sqrt(len(positives)))
    return float(mean / weights[observed.unlabelled].mean()), float(relative_error)
