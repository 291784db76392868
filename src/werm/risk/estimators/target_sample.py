"""Weighted ERM from an unlabelled sample of the target, in place of its known proportions."""

from dataclasses import replace

import numpy as np

from werm.errors import WermError
from werm.risk.estimators.auto import build_raking_rewrite
from werm.risk.estimators.shift import apply_cap, build_class_shift_rewrite, build_uniform_rewrite
from werm.risk.observed import Observed
from werm.risk.rewrite import Rewrite
from werm.stats.class_shares import estimate_target_proportions
from werm.stats.density_ratio import estimate_density_ratios

USER_DATA_HINT = (
    "For your own table, give a sample of the population as dataset.target_path with "
    "estimator=density_ratio, or its proportions as dataset.target with estimator=auto. In Python, "
    "call werm.density_ratio_weights(X, X_target) or werm.estimate_class_shares(X, y, X_target)."
)


def build_density_ratio_rewrite(observed: Observed, *, cap: float | None = None) -> Rewrite:
    """Weight each row by a classifier's density ratio, assuming that P(y | x) is unchanged.

    Args:
        observed: Labelled rows, and a separate sample of the target as `unlabelled` or as
            `population`. With the latter, the weights are then calibrated to its margins.
        cap: The maximum importance weight, or None for no limit.

    Returns:
        M = diag(observed class proportions) and w = p(x) / p′(x).
    """
    if observed.population and observed.population.is_sample:
        return build_raking_rewrite(observed, cap=cap)
    return apply_cap(_build_weighted_rewrite(observed, "classifier"), cap, observed)


def build_kliep_rewrite(observed: Observed, *, cap: float | None = None) -> Rewrite:
    """Build `build_density_ratio_rewrite`'s risk with KLIEP's ratio (Sugiyama et al. 2008)."""
    return apply_cap(_build_weighted_rewrite(observed, "kliep"), cap, observed)


def build_estimated_class_shift_rewrite(observed: Observed, *, cap: float | None = None) -> Rewrite:
    """Weight each class by its estimated target proportion, assuming that P(x | y) is unchanged.

    Args:
        observed: Labelled rows, and a separate sample of the target as `unlabelled`. Its
            `class_shares` give only the metric `share_distance`, their total variation distance
            from the estimate.
        cap: The maximum importance weight, or None for no limit.

    Returns:
        M = diag(estimated proportions) and w = 1.

    References:
        Saerens et al. 2002.
    """
    observed.count_labels()  # raises unless two classes are labelled
    source, target = _get_features(observed)
    proportions, uncovered_proportion = estimate_target_proportions(
        source, observed.labels, observed.class_names, target, observed.seed
    )
    distance = float(np.abs(proportions - observed.class_shares).sum() / 2)
    metrics = {"uncovered_share": uncovered_proportion, "share_distance": distance}
    rewrite = build_class_shift_rewrite(replace(observed, class_shares=proportions))
    return apply_cap(replace(rewrite, known_weights=False, metrics=metrics), cap, observed)


def _build_weighted_rewrite(observed: Observed, method: str) -> Rewrite:
    uniform = build_uniform_rewrite(observed)
    ratios = estimate_density_ratios(*_get_features(observed), method, observed.seed)
    metrics = {"uncovered_share": ratios.uncovered_proportion}
    return replace(uniform, weights=ratios.weights, metrics=metrics)


def _get_features(observed: Observed) -> tuple[np.ndarray, np.ndarray]:
    """Return the features of the labelled rows and of the target sample."""
    if observed.population:
        raise WermError(
            "The estimator cannot use margins or dataset.target_path. Use estimator=auto, which "
            "selects estimator=raking for the first and estimator=density_ratio for the second."
        )
    # Unlabelled rows that include the labelled ones are the biased sample, not the target.
    if not len(observed.unlabelled) or np.isin(observed.labelled, observed.unlabelled).any():
        raise WermError(
            "The estimator needs a separate sample of the target population, and the training rows "
            f"are not one. On a built-in data set, use supervision=target_sample. {USER_DATA_HINT}"
        )
    if observed.row_weights is not None:
        raise WermError(
            "With supervision=target_sample, the estimator cannot use dataset.weight. "
            + USER_DATA_HINT
        )
    return observed.features(observed.labelled), observed.features(observed.unlabelled)
