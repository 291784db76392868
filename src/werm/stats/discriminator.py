"""The log density ratio, from logistic models that separate target rows from source rows.

Ridge models on several bases are averaged by their marginal likelihood, so the complexity adapts to
the shift, and the ratio is near 1 if there is none. Each row gets its leave-one-out score.
"""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import expit, log_expit, softmax
from sklearn.kernel_approximation import Nystroem

from werm.stats.sampling import sample_indices
from werm.stats.weights import effective_sample_size

# Maps points (rows, dimensions) to features (rows, basis functions).
_Basis = Callable[[np.ndarray], np.ndarray]

_MAX_FIT_ROWS, _MIN_SOURCE_FIT_ROWS = 20_000, 4000
_PRIOR_STDS = (0.1, 0.25, 0.5, 1, 2, 4, 8, 16)  # of the log ratio
_MAX_SQUARED_COLUMNS, _MAX_ADDITIVE_COLUMNS, _MAX_INTERACTION_COLUMNS = 64, 24, 12
_CENTRE_COUNT = 100
_CHUNK_ROWS = 8192


class _Labels(NamedTuple):
    """For each fitted row, whether it is a target row, and its weight in the likelihood."""

    is_target: np.ndarray
    weights: np.ndarray


class _LaplaceModel(NamedTuple):
    """The Laplace approximation to the posterior of a logistic model.

    Attributes:
        coefficients: The posterior mode.
        inverse_cholesky: The inverse of the Cholesky factor of the Hessian.
        log_evidence: The log marginal likelihood.
    """

    basis: _Basis
    coefficients: np.ndarray
    inverse_cholesky: np.ndarray
    log_evidence: float

    def predict(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log-odds and their posterior variance, each of shape (rows,)."""
        starts = range(0, len(points), _CHUNK_ROWS)
        chunks = [
            (x @ self.coefficients, np.square(x @ self.inverse_cholesky.T).sum(axis=1))
            for x in (self.basis(points[i : i + _CHUNK_ROWS]) for i in starts)
        ]
        log_odds, variance = np.concatenate(chunks, axis=1)
        return log_odds, variance


class Discriminator(NamedTuple):
    """The fitted models, which score new rows.

    Attributes:
        weights: Each model's posterior probability.
        base_log_odds: The log-odds of a target row among the fitted rows.
    """

    models: list[_LaplaceModel]
    weights: np.ndarray
    base_log_odds: float

    def predict_log_ratios(self, points: np.ndarray) -> np.ndarray:
        """Return the log density ratio at encoded rows, shape (rows,)."""
        return self.average_predictions(model.predict(points) for model in self.models)

    def average_predictions(self, predictions: Iterable[tuple[np.ndarray, np.ndarray]]) -> Any:
        """Combine each model's log-odds and their variance into log ratios."""
        # The ratio shrinks towards 1 where the posterior variance is large, as at an outlier.
        return sum(
            weight * (log_odds - self.base_log_odds) / np.sqrt(1 + np.pi / 8 * variance)
            for weight, (log_odds, variance) in zip(self.weights, predictions, strict=True)
        )


def estimate_log_ratios(
    source: np.ndarray, target: np.ndarray, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return the log ratios of `fit_discriminator`, for source rows with equal weights."""
    return fit_discriminator(source, target, rng, np.ones(len(source)))[1:]


def fit_discriminator(
    source: np.ndarray, target: np.ndarray, rng: np.random.Generator, source_weights: np.ndarray
) -> tuple[Discriminator, np.ndarray, np.ndarray]:
    """Estimate the logarithm of the target density over the weighted source density.

    Args:
        source: The encoded training rows, shape (source rows, dimensions).
        target: The encoded target rows, shape (target rows, dimensions).
        rng: Draws the subsamples that the models are fitted to.
        source_weights: Positive weights at any scale, shape (source rows,).

    Returns:
        The model, and the leave-one-out log ratios at the source rows and at the target rows.
    """
    # More than ten source rows per target row add little precision.
    max_source_rows = min(_MAX_FIT_ROWS, max(_MIN_SOURCE_FIT_ROWS, 10 * len(target)))
    source_rows = sample_indices(len(source), max_source_rows, rng)
    target_rows = sample_indices(len(target), _MAX_FIT_ROWS, rng)
    points = np.concatenate([source, target])
    rows = np.append(source_rows, len(source) + target_rows)
    # Weighted rows carry the evidence of their effective number.
    source_weights = source_weights[source_rows]
    source_size = effective_sample_size(source_weights)
    source_weights = source_weights * (source_size / source_weights.sum())
    labels = _Labels(rows >= len(source), np.append(source_weights, np.ones(len(target_rows))))
    base_log_odds = np.log(len(target_rows) / source_size)

    models = [
        model
        for basis in _generate_bases(points[rows])
        for model in _fit_penalty_path(basis, basis(points[rows]), labels, base_log_odds)
    ]
    weights = softmax([model.log_evidence for model in models])
    indices = np.flatnonzero(weights >= weights.max() / 50)
    models = [models[index] for index in indices]
    discriminator = Discriminator(models, weights[indices] / weights[indices].sum(), base_log_odds)

    def predict_held_out(model: _LaplaceModel) -> tuple[np.ndarray, np.ndarray]:
        log_odds, variance = model.predict(points)
        # One Newton step removes a row from the fit (Pregibon's deletion diagnostic).
        probabilities = expit(log_odds[rows])
        curvatures = labels.weights * probabilities * (1 - probabilities)
        variance[rows] /= np.maximum(1 - curvatures * variance[rows], 1e-6)
        log_odds[rows] -= labels.weights * (labels.is_target - probabilities) * variance[rows]
        return log_odds, variance

    log_ratios = discriminator.average_predictions(map(predict_held_out, models))
    return discriminator, log_ratios[: len(source)], log_ratios[len(source) :]


def _generate_bases(points: np.ndarray) -> Iterator[_Basis]:
    """Yield the linear basis, and then its union with each nonlinear basis."""
    column_count, stds = points.shape[1], points.std(axis=0)
    nonlinear: list[_Basis] = []
    if column_count <= _MAX_SQUARED_COLUMNS:
        nonlinear.append(np.square)
    if 1 < column_count <= _MAX_INTERACTION_COLUMNS:
        nonlinear.append(_compute_products)
    if column_count <= _MAX_ADDITIVE_COLUMNS:
        knots = np.quantile(points, np.linspace(0.02, 0.98, 7), axis=0)
        widths = np.where(stds > 0, stds, 1)
        nonlinear.append(partial(_compute_radial_features, knots, widths))
    for relative_gamma in (0.5, 2):
        kernel = Nystroem(
            gamma=relative_gamma / np.square(stds).sum(),
            n_components=min(_CENTRE_COUNT, len(points)),
            random_state=0,
        )
        nonlinear.append(kernel.fit(points.astype(float)).transform)

    yield _concatenate_bases([np.asarray], points)
    yield from (_concatenate_bases([np.asarray, basis], points) for basis in nonlinear)


def _concatenate_bases(bases: list[_Basis], points: np.ndarray) -> _Basis:
    """Prepend an intercept, and standardise the bases to equal parts of a total variance of 1."""
    blocks = [basis(points) for basis in bases]
    means = np.concatenate([block.mean(axis=0) for block in blocks])
    stds = [np.sqrt(len(bases) * block.var(axis=0).sum()) for block in blocks]
    scales = np.repeat([std or 1 for std in stds], [block.shape[1] for block in blocks])
    # Unlike a closure, a partial function can be pickled.
    return partial(_compute_features, bases, means, scales)


def _compute_features(
    bases: list[_Basis], means: np.ndarray, scales: np.ndarray, x: np.ndarray
) -> np.ndarray:
    values = (np.hstack([basis(x) for basis in bases], dtype=float) - means) / scales
    return np.column_stack([np.ones(len(x)), values])


def _compute_products(x: np.ndarray) -> np.ndarray:
    left, right = np.triu_indices(x.shape[1])
    return x[:, left] * x[:, right]


def _compute_radial_features(knots: np.ndarray, widths: np.ndarray, x: np.ndarray) -> np.ndarray:
    return np.hstack([np.exp(-(((x - knot) / widths) ** 2)) for knot in knots])


def _fit_penalty_path(
    basis: _Basis, x: np.ndarray, labels: _Labels, intercept: float
) -> Iterator[_LaplaceModel]:
    """Yield models with decreasing penalties, until the log evidence is 3 below its maximum."""
    coefficients, max_log_evidence = np.append(intercept, np.zeros(x.shape[1] - 1)), -np.inf
    for std in _PRIOR_STDS:
        penalty = np.append(1e-6, np.full(x.shape[1] - 1, std**-2.0))
        model = _fit_logistic_model(basis, x, labels, penalty, coefficients)
        if model.log_evidence < max_log_evidence - 3:
            return
        coefficients = model.coefficients
        max_log_evidence = max(max_log_evidence, model.log_evidence)
        yield model


def _fit_logistic_model(
    basis: _Basis,
    x: np.ndarray,
    labels: _Labels,
    penalty: np.ndarray,
    coefficients: np.ndarray,
) -> _LaplaceModel:
    """Run Newton's method with step halving, starting from `coefficients`."""
    is_target, weights = labels

    def evaluate_objective(values: np.ndarray) -> tuple[np.ndarray, float]:
        log_odds = x @ values
        log_likelihood = (weights * log_expit((2 * is_target - 1) * log_odds)).sum()
        return log_odds, log_likelihood - penalty @ values**2 / 2

    log_odds, objective = evaluate_objective(coefficients)
    for _ in range(50):
        probabilities = expit(log_odds)
        scaled = x * np.sqrt(weights * probabilities * (1 - probabilities))[:, None]
        cholesky = np.linalg.cholesky(scaled.T @ scaled + np.diag(penalty))
        inverse = solve_triangular(cholesky, np.eye(len(cholesky)), lower=True)
        gradient = inverse @ ((weights * (is_target - probabilities)) @ x - penalty * coefficients)
        step = gradient @ inverse
        while (candidate := evaluate_objective(coefficients + step))[1] < objective - 1e-6:
            step /= 2
        coefficients, (log_odds, objective) = coefficients + step, candidate
        if gradient @ gradient < 0.05:
            break
    log_evidence = objective + np.log(penalty).sum() / 2 + np.log(inverse.diagonal()).sum()
    return _LaplaceModel(basis, coefficients, inverse, log_evidence)
