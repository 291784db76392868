"""Calibration of scores: Platt scaling, a fitted line, and a shift to a known proportion."""

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import brentq, minimize
from scipy.special import expit, logit

from werm.errors import WermError
from werm.stats.proportions import validate_prior
from werm.stats.raking import parse_base_weight

# The normal prior on the log slope of standardised scores. It keeps a few separable rows from
# giving probabilities of 0 and 1.
_LOG_SLOPE_MEAN, _LOG_SLOPE_STD = 0.7, 0.8
# The normal prior on each class's shift. It keeps the shift of an absent class finite.
_SHIFT_STD = 5.0
_LINEAR_SLOPE_STD = 0.3


class Calibration(NamedTuple):
    """An affine map from scores (rows, outputs) to log-odds for one output, or else to logits.

    Attributes:
        scale: The common factor.
        shift: The offset of each output, shape (outputs,).
    """

    scale: float
    shift: np.ndarray

    def __call__(self, scores: np.ndarray) -> np.ndarray:
        return self.scale * scores + self.shift


def fit_label_scaling(labels: np.ndarray, weights: np.ndarray | None = None) -> Calibration:
    """Return the map from standardised values to real `labels`, both of shape (rows,)."""
    mean = np.average(labels, weights=weights)
    std = float(np.sqrt(np.average(np.square(labels - mean), weights=weights)))
    return Calibration(std or 1.0, np.array([mean]))


def fit_linear_calibration(
    predictions: np.ndarray, labels: np.ndarray, weights: np.ndarray
) -> Calibration:
    """Regress real `labels` on held-out `predictions`, with a normal prior on the slope around 1.

    The slope undoes the shrinkage from weight decay and early stopping. All shapes are (rows,).
    """
    proportions = weights / weights.sum()
    means = proportions @ predictions, proportions @ labels
    centred, residuals = predictions - means[0], labels - means[1] - (predictions - means[0])
    penalty = proportions @ residuals**2 * (proportions @ proportions) / _LINEAR_SLOPE_STD**2
    precision = proportions @ centred**2 + penalty
    slope = max(0.0, 1 + proportions @ (centred * residuals) / precision) if precision else 1.0
    return Calibration(float(slope), np.array([means[1] - slope * means[0]]))


def fit_platt_scaling(
    logits: np.ndarray, labels: np.ndarray, weights: np.ndarray, effective_size: float
) -> Calibration:
    """Fit one slope and a shift per class by maximum a posteriori estimation.

    Args:
        logits: Held-out scores, shape (rows, classes).
        labels: Class indices, shape (rows,).
        weights: Row weights, shape (rows,).
        effective_size: The number of rows that the likelihood counts as, relative to the priors.

    Returns:
        The calibration, with a shift of shape (classes,).
    """
    means, proportions, class_count = logits.mean(0), weights / weights.sum(), logits.shape[1]
    centred = logits - means
    std = 2 * (centred - centred.mean(1, keepdims=True)).std() + 1e-9
    # Transposed to (classes, rows), because NumPy is slow to sum along a short last axis.
    standardised = np.ascontiguousarray(centred.T) / std
    # The labels enter the likelihood only through these sufficient statistics.
    statistics = np.append(
        proportions @ standardised[labels, np.arange(len(labels))],
        np.bincount(labels, proportions, class_count),
    )
    # Preconditioning equalises the curvature along the shifts, which saves most iterations.
    preconditioner = (statistics[1:] + 0.1 / class_count) ** -0.5

    def compute_loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        slope, shift = np.exp(parameters[0]), parameters[1:] * preconditioner
        # The softmax is computed in place, because the array is large with many classes.
        values = slope * standardised
        values += shift[:, None]
        values -= (maxima := values.max(0))
        totals = np.exp(values, out=values).sum(0)
        values *= proportions / totals
        gradient = np.append(np.vdot(values, standardised), values.sum(1)) - statistics
        gradient[0] *= slope
        penalty, derivative = compute_slope_penalty(parameters[0])
        gradient += np.append(derivative, shift / _SHIFT_STD**2) / effective_size
        penalty += shift @ shift / (2 * _SHIFT_STD**2)
        loss = proportions @ (maxima + np.log(totals)) - statistics @ np.append(slope, shift)
        return loss + penalty / effective_size, gradient * np.append(1, preconditioner)

    bounds = [(-10, 10), *[(None, None)] * class_count]
    optimum = minimize(compute_loss, np.zeros(len(bounds)), jac=True, bounds=bounds, tol=1e-8).x
    scale = np.exp(optimum[0]) / std
    return Calibration(scale, optimum[1:] * preconditioner - scale * means)


def compute_slope_penalty(log_slope: float) -> tuple[float, float]:
    """Return the negative log prior density of `log_slope`, and its derivative."""
    deviation = log_slope - _LOG_SLOPE_MEAN
    return (deviation / _LOG_SLOPE_STD) ** 2 / 2, deviation / _LOG_SLOPE_STD**2


def solve_log_odds_shift(
    log_odds: np.ndarray, proportion: float, weights: np.ndarray | None = None
) -> float:
    """Return the b for which the weighted mean of sigmoid(`log_odds` + b) is `proportion`."""
    bracket = logit(proportion) - log_odds.max() - 1, logit(proportion) - log_odds.min() + 1
    return brentq(lambda b: np.average(expit(log_odds + b), weights=weights) - proportion, *bracket)


def plug_in_weights(
    log_odds: ArrayLike, prior: float, *, sample_weight: ArrayLike | None = None
) -> np.ndarray:
    """Compute the weight 1 − η(x) with which each unlabelled row counts as a negative.

    η(x) = P(positive | x) is a model's probability, after its log-odds are shifted so that η has
    mean `prior` over the unlabelled rows.

    Args:
        log_odds: The model's log-odds of the positive class on the unlabelled rows, shape (rows,).
        prior: The proportion of positives among the unlabelled rows.
        sample_weight: The rows' weights in those means, shape (rows,).

    Returns:
        The weights, shape (rows,), with mean 1 − `prior`. They exclude `sample_weight`.

    References:
        Vogel et al. 2020, Weighted Empirical Risk Minimization, arXiv:2002.05145.
    """
    values = np.asarray(log_odds, dtype=float)
    if not values.size or not np.isfinite(values).all():
        raise WermError("log_odds must have a finite value for each unlabelled row.")
    weights = (
        None
        if sample_weight is None
        else parse_base_weight(sample_weight, len(values), "sample_weight")
    )
    return 1 - expit(values + solve_log_odds_shift(values, validate_prior(prior), weights))
