"""The class proportions of a target population, estimated from its unlabelled rows."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import softmax
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression

from werm.errors import WermError
from werm.preprocessing.validation import read_data_frame
from werm.stats.calibration import fit_platt_scaling
from werm.stats.density_ratio import check_overlap, embed_samples, fit_mixture_weights
from werm.stats.discriminator import estimate_log_ratios
from werm.stats.sampling import assign_round_robin_folds, rank_within_class, sample_indices
from werm.stats.weights import factorize_column
from werm.utils.messages import format_items
from werm.utils.random import create_generator
from werm.utils.resources import use_single_thread

_FOLD_COUNT = 5
_FIT_ROWS, _MIN_FIT_ROWS_PER_CLASS = 6000, 20
_MAX_TARGET_ROWS = 20_000


def estimate_class_shares(X: Any, y: Any, X_target: Any, *, seed: int = 0) -> dict[Any, float]:
    """Estimate the class proportions of a target population from its unlabelled rows.

    It maximises the likelihood of the target rows by EM, using a calibrated classifier that is
    cross-fitted to the training rows. The estimate assumes that P(x | y) is the same in both.

    Args:
        X: The training rows, as an array or a data frame of shape (rows, columns).
        y: The class of each training row, shape (rows,). Each class needs at least two rows.
        X_target: Unlabelled rows of the target population, with the same columns as `X`.
        seed: The seed of the subsamples and the folds.

    Returns:
        {class: proportion}, which `class_weights` accepts as its `target`.

    Raises:
        WermError: If more than half of the target lies outside the support of the training rows.

    References:
        Saerens et al. 2002, for EM. Alexandari et al. 2020, for the calibration.
    """
    labels, classes = factorize_column(y, "class")
    names = classes.tolist()
    proportions, _ = estimate_target_proportions(X, labels, names, X_target, seed)
    return dict(zip(names, proportions.tolist(), strict=True))


@use_single_thread()
def estimate_target_proportions(
    X: Any, labels: np.ndarray, names: Sequence[object], X_target: Any, seed: int
) -> tuple[np.ndarray, float]:
    """Run `estimate_class_shares` on `labels` that are indices into `names`.

    Returns:
        The class proportions, shape (classes,), and the proportion of target rows outside the
        support of the training rows.
    """
    table, counts = read_data_frame(X, "X"), np.bincount(labels, minlength=len(names))
    if len(table) != len(labels):
        raise WermError(
            f"X has {len(table):,} rows and y has {len(labels):,}. Give one class for each row."
        )
    if len(names) < 2:
        raise WermError(f"Every training row has the class {names[0]!r}. Give two or more classes.")
    if rare := np.flatnonzero(counts < 2).tolist():
        raise WermError(
            f"The class {format_items(repr(names[i]) for i in rare)} has fewer than two training "
            "rows, too few to estimate its proportion. Add rows, or merge it with another class."
        )

    # Subsampling within classes preserves P(x | y) and keeps every row of a rare class.
    rng = create_generator(seed, "class shares")
    rows = rng.permutation(len(labels))
    max_class_size = max(_FIT_ROWS // len(names), _MIN_FIT_ROWS_PER_CLASS)
    rows = rows[rank_within_class(labels[rows]) < max_class_size]
    source, target = embed_samples(table.iloc[rows], X_target, rng)
    target = target[sample_indices(len(target), _MAX_TARGET_ROWS, rng)]
    uncovered_proportion = check_overlap(*estimate_log_ratios(source, target, rng))

    likelihoods = _estimate_likelihoods(source, labels[rows], target)
    # One pseudo-row per class, in the training proportions, keeps every estimate above 0.
    pseudo_counts = len(names) * counts / counts.sum()
    return fit_mixture_weights(likelihoods, _FOLD_COUNT * pseudo_counts), uncovered_proportion


def _estimate_likelihoods(source: np.ndarray, labels: np.ndarray, target: np.ndarray) -> np.ndarray:
    """Return P(x | y) up to a factor, shape (folds · target rows, classes).

    The folds' predictions are stacked, because the calibration would not hold for their mean.
    """
    scale, proportions = np.sqrt(source.var(axis=0).mean()), np.bincount(labels) / len(labels)
    model = LogisticRegression(tol=1e-3)
    held_out_logits, target_logits = np.empty((len(source), len(proportions))), []

    def predict_logits(points: np.ndarray) -> np.ndarray:
        scores = model.decision_function(points / scale)
        return scores if scores.ndim == 2 else np.outer(scores, [0, 1])

    folds = assign_round_robin_folds(len(labels), _FOLD_COUNT, labels)
    for is_held_out in (folds == fold for fold in range(_FOLD_COUNT)):
        # The calibration compensates for a solver that stops early.
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(source[~is_held_out] / scale, labels[~is_held_out])
        if is_held_out.any():
            held_out_logits[is_held_out] = predict_logits(source[is_held_out])
        target_logits.append(predict_logits(target))
    calibration = fit_platt_scaling(held_out_logits, labels, np.ones(len(labels)), len(labels))
    return softmax(calibration(np.concatenate(target_logits)), axis=1) / proportions
