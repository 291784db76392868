"""Feature maps for linear models: principal components and Gaussian kernels."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal

import numpy as np
from scipy.sparse import issparse
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import euclidean_distances
from sklearn.utils.extmath import randomized_svd

_COMPONENT_COUNT, _MAX_PCA_ROWS = 50, 5000
_CENTRE_COUNT = 200


def compute_principal_axes(
    rows: Any, max_count: int, solver: Literal["auto", "randomized"] = "auto"
) -> np.ndarray:
    """Compute the leading principal axes.

    Args:
        rows: A dense or sparse matrix, shape (rows, columns). A sparse one is not centred, which
            gives its truncated SVD.
        max_count: The number of axes, unless there are fewer rows.
        solver: scikit-learn's `svd_solver` for a dense matrix.

    Returns:
        Orthonormal axes, shape (axes, columns).
    """
    count = min(max_count, rows.shape[0])
    if issparse(rows):
        return randomized_svd(rows, count, n_iter=2, random_state=0)[2]
    # The explained variance ratio is 0/0 if every column is constant.
    with np.errstate(invalid="ignore"):
        return PCA(count, svd_solver=solver, random_state=0).fit(rows).components_


def reduce_dimension(features: np.ndarray) -> np.ndarray:
    """Project rows, which must be in random order, onto at most 50 principal components."""
    if features.shape[1] <= _COMPONENT_COUNT:
        return features
    sample = features[:_MAX_PCA_ROWS]
    axes = compute_principal_axes(sample, min(_COMPONENT_COUNT, len(features) - 1))
    return features @ axes.T - sample.mean(axis=0, keepdims=True) @ axes.T


class GaussianKernels:
    """The kernels exp(−γ·‖x − c‖²) between points x and centres c, for any number of values γ.

    Args:
        points: Shape (rows, columns).
        centres: Shape (centres, columns).
        add_constant: Whether to append a kernel that is 1 everywhere.
    """

    def __init__(self, points: np.ndarray, centres: np.ndarray, add_constant: bool = False) -> None:
        distances = euclidean_distances(points, centres, squared=True)
        self.squared_distances = np.pad(distances, ((0, 0), (0, 1))) if add_constant else distances

    def __call__(self, gamma: float) -> np.ndarray:
        """Return the kernels' values, shape (rows, kernels)."""
        return np.exp(-gamma * self.squared_distances)


def generate_gaussian_bases(points: np.ndarray, widths: Iterable[float]) -> Iterator[np.ndarray]:
    """Evaluate Gaussian kernels centred on the first 200 points.

    Args:
        points: The rows in random order, shape (rows, columns).
        widths: The bandwidths, in units of the root mean squared distance to the centres.

    Returns:
        For each width, an array of shape (rows, centres).
    """
    kernels = GaussianKernels(points, points[:_CENTRE_COUNT])
    scale = max(kernels.squared_distances.mean(), 1e-12)
    return (kernels(1 / (2 * width**2 * scale)) for width in widths)
