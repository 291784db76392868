"""Linear discriminant analysis (LDA) with a shrunk covariance and pooled class means.

Each class is normal, with its own mean and a shared covariance. A class's mean is estimated from
its own rows, whatever their number, so a shift in the class proportions changes only the biases.
"""

import math
from collections.abc import Callable

import numpy as np
import scipy.linalg
import scipy.sparse
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax

from werm.errors import WermError
from werm.risk.rewrite import Discriminant, Rewrite

MAX_FEATURE_COUNT = 10_000

_CHUNK_ROWS = 4096
# The weight of the estimated similarities between classes, against independent classes.
_SIMILARITY_WEIGHT = 0.5
# How far the logit of a class without weight lies below the largest one, at least.
_ABSENT_CLASS_MARGIN = 30.0
_CALIBRATION_FOLD_COUNT = 5
_MAX_CALIBRATION_ROWS = 10_000
_MIN_LOGIT_SCALE = 1e-3


def fit_discriminant(
    read_features: Callable[[np.ndarray], np.ndarray], rewrite: Rewrite, settings: Discriminant
) -> tuple[np.ndarray, np.ndarray]:
    """Fit the logits of the target population, without holding all features in memory.

    Args:
        read_features: Maps some of `rewrite.rows` to their features, shape (rows, features).
        rewrite: A risk with a diagonal M. Its importance weights give the class priors, and weight
            the rows within each class.
        settings: The regularisation.

    Returns:
        The coefficients, shape (classes, features), and the biases, shape (classes,).
    """
    weights, class_count = rewrite.compute_importance_weights(), len(rewrite.mixing)
    rows, weights, groups = (
        array[weights > 0] for array in (rewrite.rows, weights, rewrite.groups)
    )
    classes, labels = np.unique(groups, return_inverse=True)
    sample = read_features, rows, labels, weights, settings
    scale = _fit_logit_scale(*sample) if settings.calibrated else 1
    directions, offsets, centre = _fit_gaussians(*sample)

    # An average of the other logits never exceeds their maximum.
    coefficients = np.tile(scale * directions.mean(0), (class_count, 1))
    biases = np.full(class_count, scale * offsets.min() - _ABSENT_CLASS_MARGIN)
    coefficients[classes], biases[classes] = scale * directions, scale * offsets
    return coefficients, biases - coefficients @ centre


def _fit_logit_scale(
    read_features: Callable[[np.ndarray], np.ndarray],
    rows: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    settings: Discriminant,
) -> float:
    """Return the factor up to 1 on the logits that minimises the log loss of held-out rows.

    Features that are not normal make LDA overconfident. The factor changes no prediction.
    """
    # Every fifth row of each class is held out, so no class loses its first four.
    order = np.argsort(labels, kind="stable")
    ranks = np.arange(len(order)) - np.searchsorted(labels[order], labels[order])
    held_out = order[(ranks + 1) % _CALIBRATION_FOLD_COUNT == 0]
    if not len(held_out):
        return 1.0
    held_out = np.sort(held_out[:: math.ceil(len(held_out) / _MAX_CALIBRATION_ROWS)])
    kept = np.delete(np.arange(len(rows)), held_out)
    directions, offsets, centre = _fit_gaussians(
        read_features, rows[kept], labels[kept], weights[kept], settings
    )
    logits = (read_features(rows[held_out]) - centre) @ directions.T + offsets
    true_indices = np.arange(len(held_out)), labels[held_out]

    def compute_loss(log_scale: float) -> float:
        return -weights[held_out] @ log_softmax(np.exp(log_scale) * logits, axis=1)[true_indices]

    bounds = np.log(_MIN_LOGIT_SCALE), 0
    return float(np.exp(minimize_scalar(compute_loss, bounds=bounds, options={"xatol": 0.01}).x))


def _fit_gaussians(
    read_features: Callable[[np.ndarray], np.ndarray],
    rows: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray,
    settings: Discriminant,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return A, b and c of the logits (x − c)·Aᵀ + b, in two passes over the rows.

    `labels` must include every index up to their maximum, and `weights` must be positive.
    """
    totals = np.bincount(labels, weights)
    weights = weights / totals[labels]
    sizes = 1 / np.bincount(labels, weights**2)  # Kish's effective number of rows in each class
    chunks = [slice(start, start + _CHUNK_ROWS) for start in range(0, len(rows), _CHUNK_ROWS)]

    averaging = scipy.sparse.csc_array((weights, (labels, np.arange(len(rows)))))
    means = np.asarray(sum(averaging[:, chunk] @ read_features(rows[chunk]) for chunk in chunks))
    scales, scatter = np.sqrt(weights * sizes[labels]), np.zeros((means.shape[1],) * 2)
    for chunk in chunks:
        features = read_features(rows[chunk])
        residuals = ((features - means[labels[chunk]]) * scales[chunk, None]).astype(features.dtype)
        scatter += residuals.T @ residuals
    covariance = scatter / max(sizes.sum() - len(sizes), 1)
    factor = _factorize_covariance(covariance, settings.shrinkage)

    centre = means.mean(0)
    means -= centre
    directions = scipy.linalg.cho_solve(factor, means.T).T
    if settings.pooled:
        noise = np.trace(scipy.linalg.cho_solve(factor, covariance)) / sizes
        pooling = _compute_pooling_matrix(directions @ means.T, noise)
        means, directions = pooling @ means, pooling @ directions
    offsets = np.log(totals / totals.sum()) - (directions * means).sum(1) / 2
    return directions, offsets, centre


def _factorize_covariance(covariance: np.ndarray, shrinkage: float) -> tuple[np.ndarray, bool]:
    """Return the Cholesky factorisation of the shrunk covariance, as `cho_solve` takes it."""
    if not (variance := covariance.diagonal().mean()) > 0:
        raise WermError(
            "estimator=lda needs features that vary within a class, and each class has one "
            "distinct row. Add rows, or use estimator=class."
        )
    shrunk = (1 - shrinkage) * covariance + shrinkage * variance * np.eye(len(covariance))
    try:
        return scipy.linalg.cho_factor(shrunk)
    except np.linalg.LinAlgError:
        raise WermError(
            "The covariance of the features is singular, since some are constant or collinear. "
            f"Increase estimator.shrinkage, which is {shrinkage:g}."
        ) from None


def _compute_pooling_matrix(gram: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """Return the matrix (classes, classes) that maps the sample means to their posterior means.

    Each whitened feature's class means have a normal prior around a common value. Its covariance
    between classes is estimated over the features, so a rare class borrows from similar classes.

    Args:
        gram: The inner products of the centred and whitened sample means, (classes, classes).
        noise: The expected squared norm of each whitened sample mean's error, (classes,).
    """
    identity = np.eye(len(gram))
    centring = identity - 1 / len(gram)
    eigenvalues, vectors = np.linalg.eigh(gram - centring * noise @ centring)
    eigenvalues = eigenvalues.clip(min=0)
    prior = _SIMILARITY_WEIGHT * (vectors * eigenvalues) @ vectors.T
    prior += (1 - _SIMILARITY_WEIGHT) * eigenvalues.sum() / max(len(gram) - 1, 1) * identity
    precision = np.linalg.inv(prior + np.diag(noise))
    # The common value has a flat prior, which removes its direction from the precision.
    sums = precision.sum(0)
    return identity - noise[:, None] * (precision - np.outer(sums, sums) / sums.sum())
