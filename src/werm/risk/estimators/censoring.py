"""Learning from right-censored times, to predict the time or an event by the horizon."""

from dataclasses import replace

import numpy as np

from werm.errors import WermError
from werm.risk.estimators.shift import apply_cap, build_uniform_rewrite
from werm.risk.observed import Observed
from werm.risk.rewrite import Rewrite
from werm.stats.censoring import (
    CensoringWeights,
    FollowUp,
    compute_censoring_weights,
    truncate_at_horizon,
)


def build_ipcw_rewrite(observed: Observed, *, cap: float | None = None) -> Rewrite:
    """Weight each complete row by its inverse probability of remaining uncensored (IPCW).

    It assumes that the censoring time is independent of the features and of the event time.

    Args:
        observed: Labelled rows with `follow_up`.
        cap: The maximum importance weight, or None for no limit.

    Returns:
        ERM on the complete rows with w = 1 / G(t−), where G is a Kaplan–Meier curve.

    References:
        Vogel et al. 2020, arXiv:2002.05145.
    """
    return apply_cap(_build_weighted_rewrite(observed, estimate_censoring(observed)), cap, observed)


def build_conditional_ipcw_rewrite(observed: Observed, *, cap: float | None = None) -> Rewrite:
    """Build `build_ipcw_rewrite`'s risk with w = 1 / G(t− | x), for censoring that depends on x."""
    result = estimate_censoring(observed, is_conditional=True)
    return apply_cap(_build_weighted_rewrite(observed, result), cap, observed)


def build_complete_case_rewrite(observed: Observed) -> Rewrite:
    """Build a biased baseline: unweighted ERM on the rows whose event or horizon was observed."""
    _, is_complete = truncate_at_horizon(_get_follow_up(observed))
    rows, labels = observed.labelled[is_complete], observed.labels[is_complete]
    rewrite = build_uniform_rewrite(replace(observed, labelled=rows, labels=labels))
    return replace(rewrite, metrics={"censored_share": float(np.mean(~is_complete))})


def estimate_censoring(observed: Observed, is_conditional: bool = False) -> CensoringWeights:
    """Return the labelled rows' censoring weights, from curves that use the given row weights."""
    follow_up, rows = _get_follow_up(observed), observed.labelled
    features = observed.features(rows) if is_conditional else None
    return compute_censoring_weights(follow_up, features, observed.get_weights(rows))


def _build_weighted_rewrite(observed: Observed, result: CensoringWeights) -> Rewrite:
    # Censored rows have weight 0. They are dropped, so that batches are not wasted on them.
    weights = result.require_identified()[result.weights > 0]
    rewrite = build_complete_case_rewrite(observed)
    metrics = {**rewrite.metrics, "unidentified_share": result.tail_proportion}
    mean = np.average(weights, weights=observed.get_weights(rewrite.rows))
    return replace(rewrite, weights=weights / mean, metrics=metrics)


def _get_follow_up(observed: Observed) -> FollowUp:
    if observed.follow_up is None:
        raise WermError(
            "The estimator is for censored times, and the data set has none. Use another, name "
            "a table's column of events as dataset.event, or use a data set such as "
            "dataset=survival_toy features=columns."
        )
    return observed.follow_up
