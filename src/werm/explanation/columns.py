"""View a model as a function of original columns, each of which has several encoded inputs."""

import math
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, NamedTuple, Protocol

import numpy as np
from scipy.sparse import hstack

from werm.preprocessing.encoder import EncodedRows, TabularPreprocessor
from werm.preprocessing.text import TextCoding

_BATCH_VALUE_COUNT = 2_000_000
# A stored sparse value costs about as much time and memory as this many dense ones.
_SPARSE_VALUE_COST = 4


class ScoreFunction(Protocol):
    """Maps encoded rows to calibrated scores (rows, outputs), with one fold's models or all."""

    def __call__(
        self, features: np.ndarray, sparse: Any = None, /, fold: int | None = None
    ) -> np.ndarray: ...


class Column(NamedTuple):
    """An original column, and the inputs that encode it.

    Attributes:
        name: The column's name.
        column_type: "number", "date", "category" or "text". A sparse `X` is one column of the type
            "sparse", whose terms are its column indices.
        inputs: Its indices into the dense features.
        sparse_inputs: Its part of the sparse block, if it has one.
        terms: The meaning of each of `sparse_inputs`.
        project: Maps its sparse inputs to its dense ones, up to a constant. None if the dense ones
            are not computed from them.
    """

    name: Hashable
    column_type: str
    inputs: np.ndarray
    sparse_inputs: slice | None = None
    terms: Sequence[Hashable] = ()
    project: Callable[[Any], np.ndarray] | None = None


def list_columns(preprocessor: TabularPreprocessor) -> list[Column]:
    """Return the columns that `preprocessor` uses, in the table's order."""
    columns = []
    for name, inputs in preprocessor.dense_indices.items():
        column = Column(name, preprocessor.columns[name], inputs)
        if coding := preprocessor.text_codings.get(name):
            column = column._replace(
                sparse_inputs=preprocessor.sparse_indices[name],
                terms=coding.terms,
                project=None if coding.uses_embeddings else partial(_project_terms, coding),
            )
        columns.append(column)
    return columns


def select_rows(rows: EncodedRows, indices: np.ndarray | slice) -> EncodedRows:
    """Return `rows[indices]` of both the dense and the sparse inputs."""
    features, sparse = rows
    return EncodedRows(features[indices], None if sparse is None else sparse[indices])


def measure_row_size(rows: EncodedRows) -> float:
    """Return the mean size of a row, in dense values."""
    features, sparse = rows
    sparse_count = 0 if sparse is None else sparse.nnz / len(features)
    return features.shape[1] + _SPARSE_VALUE_COST * sparse_count


def split_batches(row_count: int, row_size: float) -> list[np.ndarray]:
    """Split `arange(row_count)` into batches of bounded memory, for rows of `row_size` values."""
    batch_count = min(row_count, math.ceil(row_count * row_size / _BATCH_VALUE_COUNT))
    return np.array_split(np.arange(row_count), batch_count) if row_count else []


@dataclass(frozen=True)
class ColumnModel:
    """A fitted model with the columns of its input.

    Attributes:
        score: The model.
        columns: Their inputs partition the dense features, and in order the sparse block.
    """

    score: ScoreFunction
    columns: Sequence[Column]

    def score_mixtures(
        self,
        pool: EncodedRows,
        shape: tuple[int, ...],
        select: Callable[..., tuple[np.ndarray, np.ndarray, np.ndarray]],
        fold: int | None,
    ) -> np.ndarray:
        """Score an array of mixtures: rows in which some columns are those of a donor row.

        Args:
            pool: The rows and the donors.
            shape: The shape of the array of mixtures.
            select: Receives a batch of indices (batch,) for each axis of `shape`. Returns the
                indices into `pool` of each mixture's row and donor, and a mask (batch, columns)
                that is True for the donor's columns.
            fold: The fold whose models score them, or None for the final model.

        Returns:
            Calibrated scores of shape (*shape, outputs).
        """
        scores = [
            self.score(*self._mix_rows(pool, *select(*np.unravel_index(batch, shape))), fold=fold)
            for batch in split_batches(math.prod(shape), measure_row_size(pool))
        ]
        return np.concatenate(scores).reshape(*shape, -1)

    def build_column_mask(self, column_indices: np.ndarray) -> np.ndarray:
        """Return a mask (rows, columns) with one column for each row, or none for the index −1."""
        return column_indices[:, None] == np.arange(len(self.columns))

    def _mix_rows(
        self, pool: EncodedRows, rows: np.ndarray, donors: np.ndarray, is_replaced: np.ndarray
    ) -> EncodedRows:
        is_donor_input = is_replaced.take(self._input_columns, axis=1)
        features = np.where(is_donor_input, pool.features[donors], pool.features[rows])
        if pool.sparse is None:
            return EncodedRows(features, None)
        blocks = [
            pool.sparse[np.where(is_replaced[:, index], donors, rows)][:, column.sparse_inputs]
            for index, column in enumerate(self.columns)
            if column.sparse_inputs
        ]
        return EncodedRows(features, hstack(blocks, "csr"))

    @cached_property
    def _input_columns(self) -> np.ndarray:
        """The index into `columns` of each dense input."""
        indices = np.empty(sum(len(column.inputs) for column in self.columns), int)
        for index, column in enumerate(self.columns):
            indices[column.inputs] = index
        return indices


def _project_terms(coding: TextCoding, tfidf: Any) -> np.ndarray:
    # The texts determine only the input for their length, which is the constant.
    return coding.project_vectors(tfidf[:, : len(coding.axes)], [""] * tfidf.shape[0])
