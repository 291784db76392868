"""The fitted members of a blend, as arrays whose first axis is the fold."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any, Self

import numpy as np

# The intermediate arrays of this many rows fit in a CPU's cache.
_BATCH_SIZE = 256
# With the trees of one fold, the overhead of NumPy's calls would dominate such a batch.
_ONE_FOLD_BATCH_SIZE = 1024


@dataclass(frozen=True)
class Member(ABC):
    """One model for each fold. The field names are keys of the stored format.

    Scores are in double precision, so that a row's score does not depend on its batch.
    """

    @abstractmethod
    def __call__(self, features: np.ndarray, sparse: Any) -> np.ndarray:
        """Return the folds' mean scores (rows, outputs) of dense and sparse rows."""

    def score_rows(
        self, fold: int, rows: np.ndarray, features: np.ndarray, sparse: Any
    ) -> np.ndarray:
        """Return one fold's scores (len(rows), outputs) of `features[rows]` and `sparse[rows]`."""
        return self.folds[fold](features[rows], None if sparse is None else sparse[rows])

    def keep_folds(self, fold_count: int) -> Self:
        """Return the member with only its first `fold_count` folds."""
        return type(self)(*(array[:fold_count] for array in self.get_arrays().values()))

    def get_arrays(self) -> dict[str, np.ndarray]:
        """Return the arguments of the constructor."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def folds(self) -> list[Self]:
        """Each fold's model, as a member with one fold."""
        return [
            type(self)(*(array[None] for array in arrays))
            for arrays in zip(*self.get_arrays().values(), strict=True)
        ]


@dataclass(frozen=True)
class Network(Member):
    """A network with one hidden layer of ReLU units.

    Attributes:
        hidden_weight: Shape (folds, units, width).
        hidden_bias: Shape (folds, units).
        output_weight: Shape (folds, units, outputs).
        output_bias: Shape (folds, outputs).
    """

    hidden_weight: np.ndarray
    hidden_bias: np.ndarray
    output_weight: np.ndarray
    output_bias: np.ndarray

    def __call__(self, features: np.ndarray, sparse: Any) -> np.ndarray:
        hidden_weight, lower_limits, output_weight, output_bias = self._merged_layers
        scores = np.empty((len(features), len(output_bias)))
        for batch in _split_rows(len(features)):
            hidden = features[batch].astype(float) @ hidden_weight
            scores[batch] = np.maximum(hidden, lower_limits, out=hidden) @ output_weight
        return scores + output_bias

    @cached_property
    def _merged_layers(self) -> tuple[np.ndarray, ...]:
        """Concatenate the folds' units. max(h + b, 0) = max(h, −b) + b saves a pass over them."""
        hidden_weight = np.concatenate(self.hidden_weight, dtype=float).T
        hidden_bias = self.hidden_bias.ravel().astype(float)
        output_weight = np.concatenate(self.output_weight, dtype=float) / len(self.output_bias)
        output_bias = self.output_bias.mean(0, dtype=float) + hidden_bias @ output_weight
        return hidden_weight, -hidden_bias, output_weight, output_bias


@dataclass(frozen=True)
class Linear(Member):
    """A linear model of the dense features.

    Attributes:
        weight: Shape (folds, width, outputs).
        bias: Shape (folds, outputs).
    """

    weight: np.ndarray
    bias: np.ndarray

    def __call__(self, features: np.ndarray, sparse: Any) -> np.ndarray:
        weight, bias = self._mean_parameters
        # Unlike matmul, einsum converts to double precision without copying all the rows.
        return np.einsum("ij,jk->ik", features, weight) + bias

    @cached_property
    def _mean_parameters(self) -> tuple[np.ndarray, np.ndarray]:
        return self.weight.mean(0, dtype=float), self.bias.mean(0, dtype=float)


@dataclass(frozen=True)
class SparseLinear(Linear):
    """A linear model of the sparse block, whose `weight` has shape (folds, terms, outputs)."""

    def __call__(self, features: np.ndarray, sparse: Any) -> np.ndarray:
        weight, bias = self._mean_parameters
        return sparse @ weight + bias


@dataclass(frozen=True)
class Trees(Member):
    """A sum of decision trees for each output.

    Every row starts in leaf 0. Split j moves the rows of leaf `parents[j]` whose feature
    `columns[j]` exceeds `thresholds[j]` to leaf j + 1. Unused splits have an infinite threshold.

    Attributes:
        parents: Shape (folds, outputs, trees, splits), as uint8.
        columns: The same shape.
        thresholds: The same shape, as float32.
        values: The score of each leaf, shape (folds, outputs, trees, splits + 1).
    """

    parents: np.ndarray
    columns: np.ndarray
    thresholds: np.ndarray
    values: np.ndarray

    def __call__(self, features: np.ndarray, sparse: Any) -> np.ndarray:
        columns, thresholds, condition_indices, parents = self._conditions
        fold_count, output_count, tree_count, leaf_count = self.values.shape
        offsets = np.arange(0, self.values.size, leaf_count)[:, None]
        scores = np.empty((len(features), output_count))
        batch_size = _ONE_FOLD_BATCH_SIZE if fold_count == 1 else _BATCH_SIZE
        for batch in _split_rows(len(features), batch_size):
            # With the rows on the last axis, each operation is a SIMD loop over bytes.
            is_above = np.ascontiguousarray(features[batch].T)[columns] > thresholds
            leaves = np.zeros((len(offsets), is_above.shape[1]), np.uint8)
            for split, (indices, parent) in enumerate(zip(condition_indices, parents, strict=True)):
                is_moved = is_above.take(indices, axis=0)
                is_moved &= leaves == parent
                np.maximum(leaves, is_moved.view(np.uint8) * np.uint8(split + 1), out=leaves)
            values = self.values.take(leaves + offsets)
            scores[batch] = (
                values.reshape(fold_count, output_count, tree_count, -1).sum(2).mean(0).T
            )
        return scores

    @cached_property
    def _conditions(self) -> tuple[np.ndarray, ...]:
        """The distinct (column, threshold) pairs, and for each split its pairs and its parents."""
        split_count = self.parents.shape[-1]
        pairs, indices = np.unique(
            np.rec.fromarrays([self.columns.ravel(), self.thresholds.ravel()]), return_inverse=True
        )
        return (
            pairs["f0"].astype(np.intp),
            pairs["f1"].copy()[:, None],
            indices.reshape(-1, split_count).T.copy(),
            self.parents.reshape(-1, split_count).T.copy()[..., None],
        )


def _split_rows(row_count: int, batch_size: int = _BATCH_SIZE) -> Iterator[slice]:
    return (slice(start, start + batch_size) for start in range(0, row_count, batch_size))
