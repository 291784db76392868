"""Convert an estimator's `X`, dense or sparse, to the sample that training receives."""

from collections.abc import Iterable
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.sparse import csr_array, issparse

from werm.blend.learner import accepts_sparse
from werm.classifiers.targets import read_weights
from werm.errors import WermError
from werm.preprocessing.grouping import Grouping
from werm.preprocessing.labels.meaning import UNLABELLED, LabelMeaning
from werm.risk.observed import Observed
from werm.stats.kernels import compute_principal_axes
from werm.utils.resources import use_single_thread

_MAX_DENSE_CELL_COUNT = 500_000_000
_COMPONENT_COUNT = 64
_MAX_PROJECTION_ROW_COUNT = 50_000
# Columns with at least this proportion of non-zero values are also dense features.
_MIN_DENSITY = 0.1
# TF-IDF, indicators and small counts lie within this bound, and keep their values.
_MAX_MAGNITUDE = 10


class EncodedSample(NamedTuple):
    """The encoded rows of `X`.

    Attributes:
        features: A dense float32 array of shape (rows, width).
        sparse: The rows' sparse block as a CSR matrix (rows, terms), or None.
        grouping: The entity and the time of each row.
    """

    features: np.ndarray
    sparse: Any
    grouping: Grouping


class SparseProjection(NamedTuple):
    """Derives the blend's inputs from a sparse `X`.

    The dense features are the principal components of `X` and its most often non-zero columns,
    which are the numeric ones beside text or indicators.

    Attributes:
        columns: The indices of the columns that are not zero in every training row, shape (terms,).
        axes: Maps those columns to the dense features, shape (terms, width).
        means: Subtracted from the dense features, shape (width,).
    """

    columns: np.ndarray
    axes: np.ndarray
    means: np.ndarray

    @classmethod
    def fit(cls, matrix: csr_array) -> Self:
        """Fit the projection to a result of `scale_columns`."""
        counts = np.bincount(matrix.indices[matrix.data != 0])
        columns = np.flatnonzero(counts)
        step = -(-matrix.shape[0] // _MAX_PROJECTION_ROW_COUNT)
        sample = matrix[::step][:, columns].astype(np.float32)
        frequent = np.argsort(-counts[columns], kind="stable")[:_COMPONENT_COUNT]
        frequent = frequent[counts[columns[frequent]] >= _MIN_DENSITY * matrix.shape[0]]
        unit_axes = np.zeros((len(frequent), len(columns)), np.float32)
        unit_axes[np.arange(len(frequent)), frequent] = 1
        with use_single_thread("blas"):
            axes = np.vstack([unit_axes, compute_principal_axes(sample, _COMPONENT_COUNT)]).T
        projected = sample @ axes
        # The limit keeps the rounding errors beyond the matrix's rank from being scaled up.
        stds = np.maximum(projected.std(0), 1e-3 * np.abs(projected).max() or 1)
        return cls(columns, np.ascontiguousarray(axes / stds), projected.mean(0) / stds)

    def __call__(self, matrix: csr_array) -> tuple[np.ndarray, csr_array]:
        """Return the dense features (rows, width) and the sparse block (rows, terms)."""
        block = matrix[:, self.columns].astype(np.float32)
        return block @ self.axes - self.means, block


def build_observed(
    sample: EncodedSample,
    labels: np.ndarray,
    classes: Iterable[object],
    meaning: LabelMeaning,
    seed: int,
    sample_weight: Any = None,
) -> Observed:
    """Return the sample with one stratum and unknown class proportions.

    Args:
        sample: The encoded rows.
        labels: Each row's index into `classes`, or `UNLABELLED`. If any row is unlabelled, all rows
            form the unlabelled sample.
        classes: The class values.
        meaning: The interpretation of `labels`.
        seed: The seed of every random choice in training.
        sample_weight: The argument of `fit`.
    """
    labelled, names = np.flatnonzero(labels != UNLABELLED), tuple(map(str, classes))
    return Observed(
        labelled=labelled,
        labels=labels[labelled],
        strata=np.zeros_like(labelled),
        unlabelled=np.arange(len(labels) if len(labelled) < len(labels) else 0),
        class_names=names,
        stratum_names=("all",),
        class_shares=np.full(len(names), np.nan),
        stratum_shares=np.ones(1),
        seed=seed,
        features=sample.features.__getitem__,
        grouping=sample.grouping,
        label_meaning=meaning,
        row_weights=None if sample_weight is None else read_weights(sample_weight, len(labels)),
    )


def can_stay_sparse(table: Any, learner: Any, model: str) -> bool:
    """Return whether `table` is sparse, has no NaN to impute, and suits the learner or model."""
    if not issparse(table) or np.isnan(table.data).any():
        return False
    if learner is not None:
        return accepts_sparse(learner)
    # A narrower table takes no more memory than its projection.
    return model == "blend" and table.shape[1] > 2 * _COMPONENT_COUNT and bool(table.data.any())


def compute_column_scales(matrix: Any) -> np.ndarray:
    """Return the divisor that brings each column within ±10, so that no unit dominates."""
    magnitudes = abs(csr_array(matrix, dtype=float)).max(axis=0).toarray().ravel()
    return np.maximum(magnitudes / _MAX_MAGNITUDE, 1)


def scale_columns(table: Any, scales: np.ndarray) -> csr_array:
    """Return a sparse copy of `table` with each column divided by its entry of `scales`."""
    matrix = csr_array(table, dtype=float, copy=True)
    matrix.data /= scales[matrix.indices]
    return matrix


def densify_table(table: Any) -> Any:
    """Return a sparse `table` as an array, and any other unchanged. Raise if it is too large."""
    if not issparse(table):
        return table
    if np.prod(table.shape, dtype=float) > _MAX_DENSE_CELL_COUNT:
        raise WermError(
            f"X is sparse, and has over {_MAX_DENSE_CELL_COUNT:,} cells when made dense. Give a "
            "learner that accepts sparse input, such as LogisticRegression(), or reduce X first, "
            "as with TruncatedSVD. The default model also keeps X sparse, unless it has NaN."
        )
    return table.toarray()


def project_rows(matrix: Any) -> np.ndarray:
    """Reduce sparse rows to at most 64 dense columns, for prior estimation and duplicate search."""
    matrix = matrix.astype(np.float32)
    if matrix.shape[1] <= _COMPONENT_COUNT:
        return matrix.toarray()
    return matrix @ compute_principal_axes(matrix, _COMPONENT_COUNT).T
