"""Synthetic reference rows, against which a row's reasons are measured.

Each column has its evenly spaced quantiles in an independent random order (a Latin hypercube). A
few such rows represent every column's distribution, and a saved model holds no training row.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import csr_array

from werm.explanation.columns import Column
from werm.preprocessing.encoder import EncodedRows
from werm.utils.random import create_generator

# The cost of a row's reasons is proportional to reference rows × columns, so a wide table has
# fewer reference rows.
_MIN_ROW_COUNT, _MAX_ROW_COUNT, _MAX_CELL_COUNT = 2, 8, 320
_TERMS_PER_ROW = 64


class Reference(NamedTuple):
    """The reference rows. The field names are keys of stored files.

    Attributes:
        features: Their dense inputs, shape (rows, width).
        term_indices: The indices of each row's sparse inputs, shape (rows, terms).
        term_values: The values of those inputs, of the same shape.
    """

    features: np.ndarray
    term_indices: np.ndarray
    term_values: np.ndarray

    @classmethod
    def fit(cls, columns: Sequence[Column], sample: EncodedRows) -> "Reference":
        """Build the reference from an unweighted `sample` of the population."""
        count = min(max(_MAX_CELL_COUNT // len(columns), _MIN_ROW_COUNT), _MAX_ROW_COUNT)
        generator = create_generator(0, "reference rows")
        ranks = ((np.arange(count) + 0.5) / count * len(sample.features)).astype(int)
        features = np.empty((count, sample.features.shape[1]), np.float32)
        indices, values = [np.empty((count, 0), int)], [np.empty((count, 0))]
        for column in columns:
            block = sample.features[:, column.inputs]
            if column.column_type in ("number", "category"):
                # One-hot inputs, and a number with its missing-value indicator, stay together.
                quantiles = generator.permutation(block[np.lexsort(block.T)[ranks]])
            else:
                quantiles = generator.permuted(np.sort(block, axis=0)[ranks], axis=0)
            features[:, column.inputs] = quantiles
            if part := column.sparse_inputs:
                terms, term_values = _sample_terms(sample.sparse[:, part].mean(axis=0), count)
                indices.append(terms + part.start)
                values.append(term_values)
        return cls(features, np.hstack(indices), np.hstack(values))

    @classmethod
    def from_dict(cls, fields: Mapping[str, Any]) -> "Reference":
        """Restore the result of `_asdict`, whose arrays may have become lists."""
        return cls(
            np.array(fields["features"], np.float32),
            np.array(fields["term_indices"], int),
            np.array(fields["term_values"], float),
        )

    def encode_like(self, rows: EncodedRows) -> EncodedRows:
        """Return the reference rows with a sparse block of the width that `rows` have."""
        if rows.sparse is None:
            return EncodedRows(self.features, None)
        coordinates = np.indices(self.term_indices.shape)[0].ravel(), self.term_indices.ravel()
        shape = len(self.features), rows.sparse.shape[1]
        sparse = csr_array((self.term_values.ravel(), coordinates), shape, rows.sparse.dtype)
        return EncodedRows(self.features, sparse)


def _sample_terms(means: np.ndarray, row_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Draw a systematic sample of terms, as rows whose mean approximates `means`, (terms,)."""
    totals, size = np.abs(means).cumsum(), row_count * _TERMS_PER_ROW
    indices = totals.searchsorted((np.arange(size) + 0.5) / size * totals[-1])
    indices = indices.reshape(_TERMS_PER_ROW, row_count).T
    return indices, np.sign(means[indices]) * totals[-1] / _TERMS_PER_ROW
