"""The matrix of a sample's calibration variables, stored as level codes unless it is small."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

MEAN_LEVEL = "mean"

# A chunk's temporary arrays, and the table of a pair of blocks, stay in the processor's cache.
_CHUNK_ROWS, _MAX_BLOCK_CELLS = 2**15, 256
_MAX_GRAM_COLUMNS = 1000
# Up to this size, a product with the explicit matrix is faster than the calls for its blocks.
_MAX_EXPLICIT_CELLS = 2**17
# Relative to the diagonal. The columns are collinear: each variable's indicators add up to 1.
_RIDGE = 1e-10


@dataclass(frozen=True)
class Margin:
    """One variable of a sample, and its distribution in the target population.

    Attributes:
        name: The variable's name. That of a joint margin joins its columns with " / ".
        levels: The names of the levels, or `[MEAN_LEVEL]` for a numeric variable.
        values: Each row's index into `levels`, or its number as a float, shape (rows,). A row with
            NaN does not count towards the mean.
        target: The levels' proportions, which add up to 1, or the mean. Shape (levels,).
    """

    name: str
    levels: list[str]
    values: np.ndarray
    target: np.ndarray

    @property
    def is_numeric(self) -> bool:
        """Whether `target` is a mean."""
        return self.values.dtype.kind == "f"

    def select_rows(self, rows: np.ndarray | slice) -> "Margin":
        """Return the margin of a subset of the rows."""
        return replace(self, values=self.values[rows])

    def compute_statistics(self, weights: np.ndarray | None) -> np.ndarray:
        """Return the sample's counterpart of `target`. None gives the rows equal weights."""
        if not self.is_numeric:
            totals = np.bincount(self.values, weights, len(self.levels))
            return totals / totals.sum()
        is_known = ~np.isnan(self.values)
        known_weights = is_known if weights is None else weights * is_known
        total = known_weights.sum() or np.nan
        return np.array([known_weights @ np.where(is_known, self.values, 0) / total])


class _Block(NamedTuple):
    """Categorical variables that are combined into one, so that a pass over the rows serves all.

    Attributes:
        codes: Each row's cell, shape (rows,).
        columns: Each cell's column for each of the variables, shape (cells, variables).
    """

    codes: np.ndarray
    columns: np.ndarray


class DesignMatrix:
    """The matrix X, with an intercept and then a column for each level of each margin.

    A numeric column holds the value minus the target mean, so its target is 0.

    Attributes:
        target: The target mean of each column.
        slices: The columns of each margin.
    """

    def __init__(self, margins: Sequence[Margin]) -> None:
        self.row_count = len(margins[0].values)
        ends = np.cumsum([1, *(len(margin.levels) for margin in margins)]).tolist()
        self.slices = list(map(slice, ends, ends[1:]))
        self.target = np.concatenate([[1], *(m.target * (not m.is_numeric) for m in margins)])
        pairs = list(zip(margins, self.slices, strict=True))
        self._numeric_columns = [columns.start for margin, columns in pairs if margin.is_numeric]
        self._numbers = [margin for margin in margins if margin.is_numeric]
        self._blocks = [_Block(np.zeros(self.row_count, np.uint8), np.zeros((1, 1), int))]
        self._matrix: np.ndarray | None = None

        categories = [(m.values, np.arange(s.start, s.stop)) for m, s in pairs if not m.is_numeric]
        if self.row_count * len(self.target) <= _MAX_EXPLICIT_CELLS:
            self._matrix = np.empty((len(self.target), self.row_count))
            self._matrix[0] = 1
            for codes, columns in categories:
                self._matrix[columns] = codes == np.arange(len(columns))[:, None]
            for rows, _, numbers in self._iterate_chunks():
                self._matrix[self._numeric_columns, rows] = numbers
            return
        max_cell_count = min(_MAX_BLOCK_CELLS, math.isqrt(self.row_count))
        for codes, columns in sorted(categories, key=lambda pair: -len(pair[1])):
            self._add_block(_Block(codes, columns[:, None]), max_cell_count)

    def multiply(self, coefficients: np.ndarray) -> np.ndarray:
        """Return X @ coefficients, shape (rows,)."""
        if self._matrix is not None:
            return coefficients @ self._matrix
        tables = [coefficients[block.columns].sum(axis=1) for block in self._blocks]
        products = np.zeros(self.row_count)
        for rows, codes, numbers in self._iterate_chunks():
            for table, block_codes in zip(tables, codes, strict=True):
                products[rows] += table[block_codes]
            if len(numbers):
                products[rows] += coefficients[self._numeric_columns] @ numbers
        return products

    def compute_totals(self, weights: np.ndarray) -> np.ndarray:
        """Return Xᵀ @ weights, shape (columns,)."""
        if self._matrix is not None:
            return self._matrix @ weights
        totals = np.zeros(len(self.target))
        tables = [np.zeros(len(block.columns)) for block in self._blocks]
        for rows, codes, numbers in self._iterate_chunks():
            for table, block_codes in zip(tables, codes, strict=True):
                np.add.at(table, block_codes, weights[rows])
            totals[self._numeric_columns] += numbers @ weights[rows]
        for table, block in zip(tables, self._blocks, strict=True):
            np.add.at(totals, block.columns, table[:, None])
        return totals

    def compute_gram(self, weights: np.ndarray) -> np.ndarray:
        """Return Xᵀ @ diag(weights) @ X, shape (columns, columns)."""
        if self._matrix is not None:
            return self._matrix * weights @ self._matrix.T
        width, numeric = len(self.target), self._numeric_columns
        sizes = [len(block.columns) for block in self._blocks]
        pairs = list(combinations(range(len(sizes)), 2))
        pair_tables = [np.zeros(sizes[left] * sizes[right]) for left, right in pairs]
        # Row 0 has the cells' weights, and each other row their totals of a numeric column.
        cell_tables = [np.zeros((1 + len(numeric), size)) for size in sizes]
        gram = np.zeros((width, width))
        for rows, codes, numbers in self._iterate_chunks():
            chunk_weights = weights[rows]
            weighted = numbers * chunk_weights
            gram[np.ix_(numeric, numeric)] += weighted @ numbers.T
            for table, block_codes in zip(cell_tables, codes, strict=True):
                for totals, values in zip(table, [chunk_weights, *weighted], strict=True):
                    np.add.at(totals, block_codes, values)
            for pair_table, (left, right) in zip(pair_tables, pairs, strict=True):
                pair_codes = codes[left] * sizes[right] + codes[right]
                np.add.at(pair_table, pair_codes, chunk_weights)

        indicators = [np.zeros((size, width)) for size in sizes]
        upper = np.zeros((width, width))
        for matrix, block, table in zip(indicators, self._blocks, cell_tables, strict=True):
            np.put_along_axis(matrix, block.columns, 1, axis=1)
            gram += matrix.T * table[0] @ matrix
            upper[numeric] += table[1:] @ matrix
        for pair_table, (left, right) in zip(pair_tables, pairs, strict=True):
            upper += indicators[left].T @ pair_table.reshape(sizes[left], -1) @ indicators[right]
        return gram + upper + upper.T

    def build_solver(self, weights: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
        """Return the function that multiplies a vector by the inverse of `compute_gram`."""
        width = len(self.target)
        if width <= _MAX_GRAM_COLUMNS:
            gram = self.compute_gram(weights)
            scales = _invert_positive(np.sqrt(gram.diagonal()))
            scaled = gram * scales * scales[:, None] + _RIDGE * np.eye(len(gram))
            return lambda totals: scales * np.linalg.solve(scaled, scales * totals)

        from scipy.sparse.linalg import LinearOperator, cg

        diagonal = self.compute_totals(weights)
        diagonal[self._numeric_columns] = sum(
            np.square(numbers) @ weights[rows] for rows, _, numbers in self._iterate_chunks()
        )
        scales = _invert_positive(np.sqrt(diagonal))

        def multiply_scaled(vector: np.ndarray) -> np.ndarray:
            products = weights * self.multiply(scales * vector)
            return scales * self.compute_totals(products) + _RIDGE * vector

        operator = LinearOperator((width, width), multiply_scaled, dtype=float)
        return lambda totals: scales * cg(operator, scales * totals, rtol=1e-6, maxiter=200)[0]

    def _add_block(self, block: _Block, max_cell_count: int) -> None:
        """Merge a variable into the first block that has capacity for it, or else append it."""
        level_count = len(block.columns)
        for index, (codes, columns) in enumerate(self._blocks):
            cell_count = len(columns) * level_count
            if cell_count <= max_cell_count or len(columns) == 1:
                dtype = np.min_scalar_type(cell_count)
                self._blocks[index] = _Block(
                    codes.astype(dtype, copy=False) * level_count + block.codes.astype(dtype),
                    np.hstack(
                        [columns.repeat(level_count, 0), np.tile(block.columns, (len(columns), 1))]
                    ),
                )
                return
        self._blocks.append(block)

    def _iterate_chunks(self) -> Iterator[tuple[slice, list[np.ndarray], np.ndarray]]:
        """Yield the rows, each block's codes, and the numbers with shape (columns, rows)."""
        for start in range(0, self.row_count, _CHUNK_ROWS):
            rows = slice(start, start + _CHUNK_ROWS)
            codes = [block.codes[rows].astype(np.intp) for block in self._blocks]
            numbers = np.empty((len(self._numbers), len(codes[0])))
            for column, margin in zip(numbers, self._numbers, strict=True):
                np.subtract(margin.values[rows], margin.target, out=column)
            numbers[np.isnan(numbers)] = 0
            yield rows, codes, numbers


def _invert_positive(values: np.ndarray) -> np.ndarray:
    """Return the reciprocals, with 0 for a column that no weighted row has."""
    return np.divide(1, values, out=np.zeros(len(values)), where=values > 0)
