"""Importance weights for covariate shift, from an unlabelled sample of the target."""

import warnings
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.model_selection import StratifiedKFold, cross_val_predict

from werm.errors import WermError
from werm.preprocessing.encoder import fit_distance_encoder
from werm.preprocessing.samples import (
    align_columns,
    align_spellings,
    concatenate_frames,
    require_min_rows,
)
from werm.preprocessing.validation import read_data_frame
from werm.stats.discriminator import estimate_log_ratios
from werm.stats.kernels import GaussianKernels, compute_principal_axes
from werm.stats.sampling import assign_round_robin_folds, sample_indices
from werm.utils.random import create_generator
from werm.utils.resources import use_single_thread

MIN_SAMPLE_ROWS = _FOLD_COUNT = 5
_UNCOVERED_WARNING_THRESHOLD, _UNCOVERED_ERROR_THRESHOLD = 0.1, 0.5

_MAX_NUMERIC_COLUMNS, _COMPONENT_COUNT = 256, 64
_ENCODER_FIT_ROWS = 2000  # of each sample
_ENCODING_CHUNK_ROWS = 4096

_KLIEP_CENTRE_COUNT = 100
_KLIEP_MAX_TARGET_ROWS, _KLIEP_MAX_SOURCE_ROWS = 2000, 20_000
_KLIEP_GAMMAS = 2.0 ** np.arange(-1, 8)  # in units of 1 / mean squared distance
_KLIEP_CHUNK_ROWS = 2**16


class DensityRatios(NamedTuple):
    """The result of `estimate_density_ratios`.

    Attributes:
        weights: The ratio at each training row, scaled to mean 1.
        uncovered_proportion: The proportion of target rows outside the training rows' support.
    """

    weights: np.ndarray
    uncovered_proportion: float


class Projection(NamedTuple):
    """Centres encoded rows, and reduces their numeric columns as `embed_samples` describes.

    Attributes:
        axes: The principal axes, shape (numeric columns, components), or None to keep the columns.
    """

    means: np.ndarray
    axes: np.ndarray | None

    @classmethod
    def fit(cls, points: np.ndarray, numeric_width: int) -> "Projection":
        """Fit to encoded rows whose first `numeric_width` columns are numeric."""
        means, axes = points.mean(axis=0), None
        if numeric_width > _MAX_NUMERIC_COLUMNS:
            numbers = points[:, :numeric_width]
            axes = compute_principal_axes(numbers, _COMPONENT_COUNT, "randomized").T
        return cls(means, axes)

    def project(self, points: np.ndarray) -> np.ndarray:
        """Return the points with shape (rows, dimensions)."""
        x = points - self.means
        if self.axes is None:
            return x
        return np.hstack([x[:, : len(self.axes)] @ self.axes, x[:, len(self.axes) :]])


def density_ratio_weights(
    X: Any, X_target: Any, *, method: Any = "classifier", seed: int = 0
) -> np.ndarray:
    """Estimate importance weights that correct covariate shift.

    A row's weight is p(x) / p′(x), the target density over the training density. The weighted risk
    is consistent if P(y | x) is the same in both. A warning is issued if more than 10% of the
    target lies outside the support of the training rows.

    Args:
        X: The training rows, as an array or a data frame of shape (rows, columns). Columns can be
            unscaled or categorical, and can have missing values.
        X_target: Unlabelled rows of the target population, with the same columns.
        method: "classifier" averages logistic models that separate the two samples. "kliep" fits a
            sum of Gaussian kernels. A scikit-learn classifier with a calibrated `predict_proba` is
            cross-fitted.
        seed: The seed of the subsamples and the folds.

    Returns:
        The weights, shape (rows,), with mean 1.

    Raises:
        WermError: If more than half of the target lies outside the support of the training rows.

    References:
        Sugiyama et al. 2008, for KLIEP.
    """
    return estimate_density_ratios(X, X_target, method, seed).weights


@use_single_thread()
def estimate_density_ratios(X: Any, X_target: Any, method: Any, seed: int) -> DensityRatios:
    """Return the result of `density_ratio_weights` together with the uncovered proportion."""
    is_built_in = isinstance(method, str) and method in ("classifier", "kliep")
    if not is_built_in and (isinstance(method, type) or not hasattr(method, "predict_proba")):
        raise WermError(
            f"method is {method!r}. Give 'classifier', 'kliep', or a scikit-learn classifier that "
            "has predict_proba, such as LogisticRegression()."
        )
    rng = create_generator(seed, "density ratio")
    source, target = embed_samples(X, X_target, rng)
    source_log_ratios, target_log_ratios = estimate_log_ratios(source, target, rng)
    uncovered_proportion = check_overlap(source_log_ratios, target_log_ratios)
    if not is_built_in:
        ratios = _cross_fit_ratios(method, source, target, rng)
    elif method == "kliep":
        ratios = _estimate_kliep_ratios(source, target, rng)
    else:
        ratios = softmax(source_log_ratios)
    # KLIEP nearly underflows far from its centres, which would make `cap_weights` infeasible.
    ratios = np.maximum(ratios, 1e-9 * ratios.mean())
    return DensityRatios(ratios / ratios.mean(), uncovered_proportion)


def embed_samples(X: Any, X_target: Any, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """Encode the training rows and the target rows in one centred, scaled space.

    More than 256 numeric columns are replaced by 64 principal components. One-hot columns are
    kept, because PCA would discard the low-variance direction of a rare level.

    Returns:
        The source points and the target points, each of shape (rows, dimensions).
    """
    source, target = read_data_frame(X, "X"), read_data_frame(X_target, "X_target")
    require_min_rows({"training rows": len(source), "target rows": len(target)}, MIN_SAMPLE_ROWS)
    target = align_spellings(align_columns(target, source.columns, "X_target"), source)
    source_indices = sample_indices(len(source), _ENCODER_FIT_ROWS, rng)
    target_indices = sample_indices(len(target), _ENCODER_FIT_ROWS, rng)
    rows = concatenate_frames(source, target)
    sample = np.r_[source_indices, len(source) + target_indices]
    encoder = fit_distance_encoder(rows, sample)
    projection = Projection.fit(encoder(rows.iloc[sample]), encoder.coding.numeric_width)

    def embed_chunk(chunk: pd.DataFrame) -> np.ndarray:
        return projection.project(encoder(chunk))

    def embed_table(table: pd.DataFrame) -> np.ndarray:
        starts = range(0, len(table), _ENCODING_CHUNK_ROWS)
        return np.vstack([embed_chunk(table.iloc[i : i + _ENCODING_CHUNK_ROWS]) for i in starts])

    return embed_table(source), embed_table(target)


def check_overlap(source_log_ratios: np.ndarray, target_log_ratios: np.ndarray) -> float:
    """Return the proportion of target rows whose held-out log ratio exceeds every training row's.

    It warns if the proportion is above 10%, and raises `WermError` if it is above 50%.
    """
    proportion = float(np.mean(target_log_ratios > source_log_ratios.max() + 1e-6))
    # Without any shift, a proportion u is exceeded with a probability of about (1 − u)^rows.
    excess = proportion - min(3 / len(source_log_ratios), 0.4)
    details = (
        f"{proportion:.0%} of the target rows lie outside the range of the training rows, so no "
        "weights can represent them. Check that both have the same units and coding, drop any "
        "column that only separates them (an id, a date), or add training rows like the target's."
    )
    if excess > _UNCOVERED_ERROR_THRESHOLD:
        raise WermError(f"The target sample does not overlap the training rows: {details}")
    if excess > _UNCOVERED_WARNING_THRESHOLD:
        warnings.warn(
            f"The target sample overlaps the training rows in part: {details}", stacklevel=4
        )
    return proportion


def fit_mixture_weights(
    likelihoods: np.ndarray, pseudo_counts: np.ndarray | float = 0.0, tolerance: float = 1e-7
) -> np.ndarray:
    """Maximise Σ log(likelihoods @ s) + Σ pseudo_counts · log s over the simplex, by EM.

    Args:
        likelihoods: Shape (rows, components). Each row can be scaled by any positive factor.
        pseudo_counts: The Dirichlet prior, as a number or with shape (components,).
        tolerance: EM stops when no weight changes by more than this.

    Returns:
        The mixture weights s, shape (components,).
    """
    weights = np.full(likelihoods.shape[1], 1 / likelihoods.shape[1])
    for _ in range(5000):
        counts = weights * (1 / (likelihoods @ weights) @ likelihoods) + pseudo_counts
        weights, previous = counts / counts.sum(), weights
        if np.abs(weights - previous).max() < tolerance:
            break
    return weights


def _cross_fit_ratios(
    classifier: Any, source: np.ndarray, target: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return the held-out odds that each source row belongs to the target sample."""
    points = np.concatenate([source, target]).astype(float)
    points /= np.sqrt(points.var(axis=0).mean())
    is_target = np.arange(len(points)) >= len(source)
    folds = StratifiedKFold(_FOLD_COUNT, shuffle=True, random_state=int(rng.integers(2**32)))
    predictions = cross_val_predict(classifier, points, is_target, cv=folds, method="predict_proba")
    # Smoothed, because a tree can predict a probability of exactly 0.
    probabilities = predictions[: len(source)] + 1 / len(points)
    return probabilities[:, 1] / probabilities[:, 0]


def _estimate_kliep_ratios(
    source: np.ndarray, target: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Fit the ratio as a sum of Gaussian kernels at target rows, with a cross-validated width."""
    target = target[sample_indices(len(target), _KLIEP_MAX_TARGET_ROWS, rng)]
    centres = target[:_KLIEP_CENTRE_COUNT]
    folds = assign_round_robin_folds(len(target), _FOLD_COUNT)

    def build_kernels(points: np.ndarray) -> GaussianKernels:
        # The constant kernel represents the absence of any shift.
        return GaussianKernels(points.astype(float), centres, add_constant=True)

    source_sample = source[sample_indices(len(source), _KLIEP_MAX_SOURCE_ROWS, rng)]
    source_kernels, target_kernels = build_kernels(source_sample), build_kernels(target)

    def compute_source_means(gamma: float) -> np.ndarray:
        # Each centre counts as a source row, or a narrow kernel that covers none would be free.
        return (source_kernels(gamma).sum(axis=0) + 1) / (len(source_sample) + 1)

    def compute_held_out_likelihood(gamma: float) -> float:
        kernels, total = target_kernels(gamma) / compute_source_means(gamma), 0.0
        for fold in range(_FOLD_COUNT):
            basis = kernels[:, np.append(folds[:_KLIEP_CENTRE_COUNT] != fold, True)]
            weights = fit_mixture_weights(basis[folds != fold], tolerance=1e-4)
            total += np.log(basis[folds == fold] @ weights + 1e-300).sum()
        return total

    gammas = _KLIEP_GAMMAS / source_kernels.squared_distances.mean()
    gamma = max(gammas, key=compute_held_out_likelihood)
    means = compute_source_means(gamma)
    kernels = target_kernels(gamma) / means
    coefficients = fit_mixture_weights(kernels, tolerance=1e-4) / means
    chunks = (source[i : i + _KLIEP_CHUNK_ROWS] for i in range(0, len(source), _KLIEP_CHUNK_ROWS))
    return np.concatenate([build_kernels(x)(gamma) @ coefficients for x in chunks])
