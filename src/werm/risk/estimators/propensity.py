"""PU estimators that model how positives come to be labelled.

Each is a rewrite that is refreshed from the model's own scores, or a threshold on them.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from typing import Any

import numpy as np
from pydantic import PositiveInt
from scipy.special import expit

from werm.errors import WermError
from werm.risk import mixing
from werm.risk.correction import Correction
from werm.risk.estimators.pu import Prior, build_nnpu_rewrite, build_upu_rewrite
from werm.risk.observed import POSITIVE, Observed
from werm.risk.rewrite import Refresh, Rewrite
from werm.stats.calibration import solve_log_odds_shift
from werm.stats.propensity import compute_posteriors, fit_propensity
from werm.stats.scores import compute_binary_scores
from werm.utils.random import create_generator
from werm.utils.types import OpenProportion

# The groups of `build_upu_rewrite`, and the positives on which Elkan and Noto estimate c.
_POSITIVES, _UNLABELLED, _HELD_OUT = 0, 1, 2
# Limits the variance of SAR-EM's inverse propensities, relative to their median.
_MAX_WEIGHT_RATIO = 10


def build_elkan_noto_rewrite(
    observed: Observed,
    *,
    prior: Prior = None,
    start: OpenProportion = 0.25,
    held_out: OpenProportion = 0.2,
) -> Rewrite:
    """Weight each unlabelled row by its probability of being positive (Elkan and Noto 2008).

    The model first learns g(x) = P(labelled | x). Its mean over held-out positives estimates the
    label frequency c, and the rest of training fits the soft labels (1 − c)/c · g/(1 − g).

    Args:
        observed: Positives that are selected completely at random, and an unlabelled sample.
        prior: The proportion of positives, for validation only.
        start: The proportion of training that learns g.
        held_out: The proportion of the positives that estimate c and do not train g.
    """
    pu = build_upu_rewrite(observed, prior=prior)
    is_labelled = _find_labelled_rows(pu)
    positives = np.flatnonzero(pu.groups == _POSITIVES)
    if len(positives) < 2:
        raise WermError("estimator=elkan_noto needs at least 2 labelled positives, but has 1.")
    held_out_count = np.clip(round(held_out * len(positives)), 1, len(positives) - 1)
    groups = pu.groups.copy()
    generator = create_generator(observed.seed, "held-out positives")
    groups[generator.choice(positives, held_out_count, replace=False)] = _HELD_OUT
    # Each distinct training row counts once, so that the scores are the log-odds of a label.
    weights = np.where(groups == _UNLABELLED, ~is_labelled, groups == _POSITIVES).astype(float)
    given = observed.get_weights_or_ones(pu.rows)
    proportions = np.bincount(groups, given) / (weights @ given)
    matrix = np.array([[0, proportions[_POSITIVES]], [proportions[_UNLABELLED], 0], [0, 0]])

    def assign_soft_labels(_: float, scores: np.ndarray, is_training: np.ndarray) -> Rewrite:
        label_probabilities = expit(compute_binary_scores(scores).astype(float))
        is_held_out = (groups == _HELD_OUT) & is_training
        frequency = np.average(label_probabilities[is_held_out], weights=given[is_held_out])
        probabilities = (label_probabilities / frequency).clip(max=1)
        return _build_soft_rewrite(pu, compute_posteriors(probabilities, frequency, is_labelled))

    refresh = Refresh((start,), assign_soft_labels, reads_labels=True, is_warm_up=True)
    return replace(
        pu, groups=groups, mixing=matrix, weights=weights, refresh=refresh, needs_loss="log_odds"
    )


def build_pusb_rewrite(observed: Observed, *, prior: Prior = None) -> Rewrite:
    """Rank with nnPU, and classify the top π of the unlabelled rows as positive (Kato et al. 2019).

    It assumes that a positive's probability of being labelled increases with P(positive | x).

    Args:
        observed: Positives and an unlabelled sample.
        prior: π, the proportion of positives.
    """
    pu = build_nnpu_rewrite(observed, prior=prior)

    def compute_threshold(scores: np.ndarray) -> float:
        given = observed.get_weights(observed.unlabelled)
        method: Any = "linear" if given is None else "inverted_cdf"
        u_scores = scores[pu.groups == _UNLABELLED]
        return float(np.quantile(u_scores, 1 - pu.get_prior(), method=method, weights=given))

    return replace(pu, threshold=compute_threshold, needs_loss="log_odds")


def build_lbe_rewrite(
    observed: Observed,
    *,
    prior: Prior = None,
    start: OpenProportion = 0.25,
    rounds: PositiveInt = 15,
    match_prior: bool = True,
) -> Rewrite:
    """Labelling bias estimation: EM for the classifier and the propensity (Gong et al. 2022).

    Each round fits a logistic model of the propensity on the leading principal components of the
    features, and then trains the model on the posteriors as soft labels.

    Args:
        observed: Positives and an unlabelled sample.
        prior: π, the proportion of positives.
        start: The proportion of training that separates labelled from unlabelled rows.
        rounds: The number of EM rounds after that.
        match_prior: Whether each round shifts the scores to a mean probability of π. The paper
            uses no prior, but the likelihood fixes only the product of the two probabilities, so
            EM then drifts with a flexible model.
    """
    pu = build_upu_rewrite(observed, prior=prior)

    def build_round(posteriors: np.ndarray, _: np.ndarray) -> Rewrite:
        return _build_soft_rewrite(pu, posteriors)

    return _build_em_rewrite(observed, pu, start, rounds, match_prior, build_round)


def build_sar_em_rewrite(
    observed: Observed,
    *,
    prior: Prior = None,
    start: OpenProportion = 0.25,
    rounds: PositiveInt = 15,
    match_prior: bool = True,
) -> Rewrite:
    """SAR-EM: EM with the propensity-weighted risk (Bekker, Robberechts and Davis 2019).

    Each round fits the propensity, and then trains the model on the non-negative PU risk with each
    positive weighted by 1/e(x). The mean posterior of the unlabelled rows serves as π.

    Args:
        observed: As in `build_lbe_rewrite`, like the other arguments.
    """
    pu = build_upu_rewrite(observed, prior=prior)
    is_positive, given = pu.groups == _POSITIVES, observed.get_weights_or_ones(pu.rows)

    def build_round(posteriors: np.ndarray, propensities: np.ndarray) -> Rewrite:
        selected = propensities[is_positive]
        inverses = 1 / selected.clip(np.median(selected) / _MAX_WEIGHT_RATIO)
        weights = np.ones(len(pu.rows))
        weights[is_positive] = inverses / np.average(inverses, weights=given[is_positive])
        matrix = mixing.pu(float(np.average(posteriors[~is_positive], weights=given[~is_positive])))
        return Rewrite(pu.rows, pu.groups, matrix, weights, Correction())

    return _build_em_rewrite(observed, pu, start, rounds, match_prior, build_round)


def _build_em_rewrite(
    observed: Observed,
    pu: Rewrite,
    start: float,
    round_count: int,
    matches_prior: bool,
    build_round: Callable[[np.ndarray, np.ndarray], Rewrite],
) -> Rewrite:
    """Start from labelled against unlabelled rows, equally weighted, and then run EM.

    `build_round` maps the posteriors and the propensities of `pu.rows` to a round's rewrite.
    """
    if not np.isin(observed.of_class(POSITIVE), observed.unlabelled).all():
        raise WermError(
            "estimator=lbe and estimator=sar_em need a single sample, and these labelled positives "
            "are separate from the unlabelled rows. Omit supervision.disjoint or "
            "dataset.positives_path, or use estimator=pusb."
        )
    is_labelled = _find_labelled_rows(pu)
    rows, first_indices, inverse = np.unique(pu.rows, return_index=True, return_inverse=True)

    @cache
    def compute_components() -> np.ndarray:
        # Imported here, since scikit-learn is slow to load.
        from sklearn.preprocessing import StandardScaler

        from werm.stats.kernels import reduce_dimension

        order = create_generator(observed.seed, "propensity").permutation(len(rows))
        components = reduce_dimension(observed.features(rows[order]))[np.argsort(order)]
        return StandardScaler().fit_transform(components)

    def run_round(_: float, scores: np.ndarray, is_training: np.ndarray) -> Rewrite:
        log_odds = compute_binary_scores(scores).astype(float)
        if matches_prior:
            u_log_odds = log_odds[pu.groups == _UNLABELLED]
            given = observed.get_weights(observed.unlabelled)
            log_odds += solve_log_odds_shift(u_log_odds, pu.get_prior(), given)
        probabilities = expit(log_odds)
        masses = observed.get_weights_or_ones(pu.rows) * is_training
        sample = (values[first_indices] for values in (is_labelled, probabilities, masses))
        propensities = fit_propensity(compute_components(), *sample)[inverse]
        posteriors = compute_posteriors(probabilities, propensities, is_labelled)
        return build_round(posteriors, propensities)

    times = tuple(np.linspace(start, 1, round_count, endpoint=False).tolist())
    refresh = Refresh(times, run_round, reads_labels=True, is_warm_up=True)
    weights = np.where(pu.groups == _POSITIVES, 1.0, ~is_labelled)
    return replace(
        pu, mixing=mixing.pn(0.5), weights=weights, refresh=refresh, needs_loss="log_odds"
    )


def _build_soft_rewrite(pu: Rewrite, posteriors: np.ndarray) -> Rewrite:
    """Return the mean loss of the unlabelled sample, with `posteriors` as soft labels."""
    return Rewrite(pu.rows, pu.groups, np.array([[0.0, 0], [1, 1]]), soft_labels=posteriors)


def _find_labelled_rows(pu: Rewrite) -> np.ndarray:
    """Return a mask over `pu.rows`, which includes the labelled positives inside U."""
    return np.isin(pu.rows, pu.rows[pu.groups == _POSITIVES])
