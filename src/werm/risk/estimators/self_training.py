"""Self-training: another estimator first, and then pseudo-labels thresholded at the prior."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat, PositiveInt

from werm.errors import WermError
from werm.risk.estimators import pu, weak
from werm.risk.observed import NEGATIVE, POSITIVE, Mixture, Observed
from werm.risk.priors import known_prior
from werm.risk.rewrite import Refresh, Rewrite
from werm.stats.scores import compute_binary_scores
from werm.utils.random import create_generator
from werm.utils.types import OpenProportion, ProportionBelowOne

# The groups of a round. Groups 0 and 1 are the pseudo-labels NEGATIVE and POSITIVE.
LEFT_OUT, _LABELLED_POSITIVE, _LABELLED_NEGATIVE = 2, 3, 4

_INITIAL_ESTIMATORS: dict[str, Callable[..., Rewrite]] = {
    "nnpu": pu.build_nnpu_rewrite,
    "upu": pu.build_upu_rewrite,
    "naive": pu.build_naive_pu_rewrite,
    "pn": pu.build_pn_rewrite,
    "pnu": weak.build_pnu_rewrite,
    "su": weak.build_su_rewrite,
    "uu": weak.build_uu_rewrite,
}


def pseudo_labels(
    scores: np.ndarray, prior: float, left_out: float = 0.0, weights: np.ndarray | None = None
) -> np.ndarray:
    """Label the highest-scoring rows as positive and the rest as negative.

    Args:
        scores: Scores that are high for the positive class, shape (rows,).
        prior: The proportion of the rows above the threshold.
        left_out: The proportion of each class, nearest to the threshold, that gets no label.
        weights: Row weights, shape (rows,), in which both proportions are measured.

    Returns:
        1 (positive), 0 (negative) or `LEFT_OUT` (2) for each row, shape (rows,). Each class gets at
        least one row with a positive weight.
    """
    order = np.argsort(scores, kind="stable")
    mass = np.ones(len(scores)) if weights is None else weights[order]
    quantiles = (np.cumsum(mass) - mass / 2) / mass.sum()
    labels = np.full(len(scores), LEFT_OUT)
    labels[quantiles < (1 - prior) * (1 - left_out)] = NEGATIVE
    labels[quantiles >= 1 - prior * (1 - left_out)] = POSITIVE
    labels[np.flatnonzero(mass)[[0, -1]]] = NEGATIVE, POSITIVE
    return labels[np.argsort(order)]


def build_self_training_rewrite(
    observed: Observed,
    *,
    first: Literal["nnpu", "upu", "naive", "pn", "pnu", "su", "uu"] = "nnpu",
    prior: pu.Prior = None,
    strata: bool = False,
    start: OpenProportion = 0.15,
    rounds: PositiveInt = 51,
    left_out_first: ProportionBelowOne = 0.32,
    left_out_last: ProportionBelowOne = 0.02,
    settled: OpenProportion = 0.8,
    positives_weight: NonNegativeFloat = 0.06,
    retained_weight: NonNegativeFloat = 0.0,
) -> Rewrite:
    """Build a built-in estimator's risk, followed by evenly spaced rounds of pseudo-labels.

    Args:
        observed: The sample that `first` needs, with unlabelled rows.
        first: The initial estimator, with its default settings.
        prior: The target's proportion of positives, or how to obtain it.
        strata: Whether to weight the rows to the target's strata.
        start: The fraction of training at which the first round begins.
        rounds: The number of times that the unlabelled rows are relabelled.
        left_out_first: The proportion of each class that gets no pseudo-label at `start`.
        left_out_last: That proportion from `settled` on. It changes linearly in between.
        settled: The fraction of training at which `left_out_last` is reached.
        positives_weight: The factor on the mean loss of each class's labelled rows.
        retained_weight: The factor on the initial estimator's risk during the rounds.

    Returns:
        The initial estimator's rewrite, with the `refresh` of `self_trained`.
    """
    if settled <= start:
        raise WermError(
            f"estimator.settled is {settled:g}, but it is when left_out_last is reached: give more "
            f"than estimator.start, which is {start:g}."
        )
    if strata and first not in ("nnpu", "upu", "naive"):
        raise WermError(f"estimator.strata does not apply to estimator.first={first}.")
    if prior == "auto" and first in ("su", "uu"):
        raise WermError(f"estimator.first={first} cannot estimate the prior. Give a number.")
    options = {"strata": True} if strata else {}
    rewrite = _INITIAL_ESTIMATORS[first](observed, prior=prior, **options)
    return self_trained(
        rewrite,
        observed,
        known_prior(observed, rewrite.prior or (None if prior == "auto" else prior)),
        np.linspace(start, 1, rounds, endpoint=False).tolist(),
        lambda time: float(np.interp(time, (start, settled), (left_out_first, left_out_last))),
        positives_weight,
        retained_weight,
    )


def self_trained(
    first: Rewrite,
    observed: Observed,
    prior: float,
    times: Sequence[float],
    left_out: Callable[[float], float],
    known_weight: float,
    retained_weight: float = 0.0,
) -> Rewrite:
    """Add rounds of pseudo-labels to any two-class rewrite.

    A round's risk is π·E₊ ℓ(g) + (1 − π)·E₋ ℓ(−g) over the pseudo-labelled rows, plus
    `known_weight` times the mean loss of each class's labelled rows. Each unlabelled sample is
    thresholded at its own proportion of positives.

    Args:
        first: The risk until the first round.
        observed: The sample that `first` was built from.
        prior: π, the target's proportion of positives.
        times: When each round begins, as increasing fractions of training.
        left_out: Maps the completed fraction of training to `left_out` of `pseudo_labels`.
        known_weight: The factor on the mean loss of each class's labelled rows.
        retained_weight: The factor on the risk `first` during the rounds.

    Returns:
        `first` with a `refresh`, and with the unlabelled rows added if it lacks them.
    """
    samples = observed.mixtures or (Mixture(observed.unlabelled, prior),)
    # Shuffled to break ties: bf16 scores often tie, and a data set may be ordered by class.
    rng, pools = create_generator(observed.seed, "ties"), []
    for sample in samples:
        first, group = _find_or_add_group(first, sample.rows)
        pools.append(rng.permutation(np.flatnonzero(first.groups == group)))
    # `Problem` multiplies the given weights into each round, so they enter only the proportions.
    given = observed.get_weights_or_ones(first.rows)
    row_masses = first.row_weights * given
    if min(np.count_nonzero(row_masses[pool]) for pool in pools) < 2:
        raise WermError("Self-training ranks the unlabelled rows, so it needs at least two.")
    label_masks = [np.isin(first.rows, observed.of_class(label)) for label in (POSITIVE, NEGATIVE)]
    fixed_groups = np.select(label_masks, [_LABELLED_POSITIVE, _LABELLED_NEGATIVE], LEFT_OUT)
    fixed_groups[np.concatenate(pools)] = LEFT_OUT
    mixing = np.array([[1 - prior, 0], [0, prior], [0, 0], [0, known_weight], [known_weight, 0]])
    # An empty group must have a zero row in M.
    mixing[LEFT_OUT:][np.bincount(fixed_groups, minlength=len(mixing))[LEFT_OUT:] == 0] = 0

    def relabel_rows(progress: float, scores: np.ndarray) -> Rewrite:
        groups, weights = fixed_groups.copy(), first.row_weights.copy()
        keys = np.select(label_masks, [np.inf, -np.inf], compute_binary_scores(scores))
        for pool, (_, pool_prior) in zip(pools, samples, strict=True):
            groups[pool] = pseudo_labels(
                keys[pool], pool_prior, left_out(progress), row_masses[pool]
            )
        for label in (NEGATIVE, POSITIVE):
            mask = groups == label
            weights[mask] /= np.average(weights[mask], weights=given[mask])
        return Rewrite(first.rows, groups, mixing, weights)

    return replace(first, refresh=Refresh(tuple(times), relabel_rows, retained_weight))


def _find_or_add_group(rewrite: Rewrite, rows: np.ndarray) -> tuple[Rewrite, int]:
    """Return the rewrite and the index of its group of `rows`, added with zeros in M if absent."""
    for group in np.flatnonzero(rewrite.sizes == len(rows))[::-1]:
        if np.array_equal(rewrite.rows[rewrite.groups == group], rows):
            return rewrite, int(group)
    mixing = np.diag(rewrite.mixing) if rewrite.is_diagonal else rewrite.mixing
    extended = replace(
        rewrite,
        rows=np.concatenate([rewrite.rows, rows]),
        groups=np.concatenate([rewrite.groups, np.full(len(rows), len(mixing))]),
        mixing=np.vstack([mixing, [0, 0]]),
        weights=np.concatenate([rewrite.row_weights, np.ones(len(rows))]),
    )
    return extended, len(mixing)
