"""Convert parsed columns to a model's inputs: scale the numbers and one-hot encode the levels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from werm.utils.resources import require_memory

# The maximum input count of one category. For distances it applies to all categories together,
# since those models cost up to the square of the width. Rarer levels share an input.
MAX_ONE_HOT_WIDTH = 500
# A block of this size stays in the processor's cache.
_BLOCK_CELL_COUNT = 32_768
_NO_INPUT = -1
_NORMAL_90_PERCENT_RANGE = 3.2897072539
_LINEAR_RANGE = 2
_DISTANCE_SAMPLE_SIZE = 2000
# Two levels then lie about as far apart as two draws from a scaled normal column.
_DISTANCE_INDICATOR_VALUE = 0.3


class InputCoding(NamedTuple):
    """A fitted conversion from numbers and level indices to inputs.

    The inputs are the scaled numbers, then the missing-value indicators, then the one-hot columns
    of each category. Stored files hold the fields by position.

    Attributes:
        centres: The median of each numeric column.
        scales: The divisor of each numeric column.
        indicator_columns: The indices of the numeric columns that have a missing-value indicator.
        level_inputs: For each category, the result of `assign_inputs`.
        for_distances: Whether to scale for kernels and nearest neighbours. A network's scaling
            would give a pixel that is nearly always 0 as much weight as any other.
        for_regression: Whether numbers stay linear within `_LINEAR_RANGE` scales of their centre.
            `compress_tails` alone bends a linear relation enough to dominate a small residual.
    """

    centres: np.ndarray
    scales: np.ndarray
    indicator_columns: np.ndarray
    level_inputs: list[np.ndarray]
    for_distances: bool = False
    for_regression: bool = False

    @classmethod
    def fit(
        cls, numbers: np.ndarray, codes: Sequence[np.ndarray], for_distances: bool = False
    ) -> "InputCoding":
        """Fit a robust scaling, and select the levels that get a separate input.

        A column's scale comes from its central 90%, or for distances its central 98%. If that
        interval is empty, it comes from the whole range.

        Args:
            numbers: Shape (rows, numeric columns), with NaN for a missing value.
            codes: For each category, each row's level index.
            for_distances: See the class's attributes.
        """
        sample, tail, divisor = numbers, 0.05, _NORMAL_90_PERCENT_RANGE
        if for_distances:
            # A fixed seed makes the coding a function of the rows.
            indices = np.random.default_rng(0).permutation(len(numbers))[:_DISTANCE_SAMPLE_SIZE]
            sample, tail, divisor = numbers[indices], 0.01, 1
        probabilities = np.array([tail, 0.5, 1 - tail])
        quantiles = [_compute_quantiles(column, probabilities) for column in sample.T]
        low, centres, high = np.reshape(quantiles, (-1, 3)).T.copy()
        minima, maxima = compute_ranges(numbers)
        widths = np.select([high > low, maxima > minima], [high - low, maxima - minima], 1)
        indicator_columns = np.flatnonzero(np.isnan(numbers).any(axis=0))

        counts = [np.bincount(column) for column in codes]
        if for_distances and counts:
            boundaries = np.cumsum([len(column) for column in counts])[:-1]
            masks = np.split(_select_levels(np.concatenate(counts), len(codes[0])), boundaries)
        else:
            masks = [_select_levels(column, int(column.sum())) for column in counts]
        level_inputs = [assign_inputs(mask) for mask in masks]
        return cls(centres, widths / divisor, indicator_columns, level_inputs, for_distances)

    @property
    def numeric_width(self) -> int:
        """The number of inputs before the one-hot columns."""
        return len(self.centres) + len(self.indicator_columns)

    @property
    def width(self) -> int:
        """The number of inputs."""
        return self.numeric_width + sum(int(indices.max()) + 1 for indices in self.level_inputs)

    def __call__(
        self, numbers: np.ndarray, codes: Sequence[np.ndarray], extra_width: int = 0
    ) -> np.ndarray:
        """Encode rows.

        Args:
            numbers: Shape (rows, numeric columns), with NaN for a missing value.
            codes: For each category, each row's level index, or −1 for an unseen level.
            extra_width: The number of zero columns to append, for the caller to fill.

        Returns:
            A float32 array of shape (rows, width + extra_width).
        """
        (row_count, column_count), width = numbers.shape, self.width + extra_width
        require_memory(4 * row_count * width, f"Encoding {row_count:,} rows as {width:,} inputs")
        inputs = np.zeros((row_count, width), np.float32)
        block_size, offset = 1 + _BLOCK_CELL_COUNT // max(1, column_count), self.numeric_width
        for start in range(0, row_count, block_size):
            block = inputs[start : start + block_size]
            values = block[:, :column_count]
            scaled = (numbers[start : start + block_size] - self.centres) / self.scales
            values[:] = self._limit_values(scaled)
            is_missing = np.isnan(values)
            values[is_missing] = 0
            block[:, column_count:offset] = is_missing[:, self.indicator_columns]
        for level_inputs, level_codes in zip(self.level_inputs, codes, strict=True):
            input_indices = level_inputs[level_codes]
            rows = np.flatnonzero(input_indices != _NO_INPUT)
            inputs[rows, offset + input_indices[rows]] = 1
            offset += level_inputs.max() + 1
        if self.for_distances:
            inputs[:, column_count:] *= _DISTANCE_INDICATOR_VALUE
        return inputs

    def _limit_values(self, scaled: np.ndarray) -> np.ndarray:
        if self.for_distances:
            return scaled.clip(-2, 2)
        if not self.for_regression:
            return compress_tails(scaled)
        linear_part = scaled.clip(-_LINEAR_RANGE, _LINEAR_RANGE)
        return linear_part + compress_tails(scaled - linear_part)


def compress_tails(values: np.ndarray) -> np.ndarray:
    """Apply a function that is linear near 0, logarithmic in the tails, and bounded by ±3."""
    return 3 * np.tanh(np.arcsinh(values) / 3)


def compute_ranges(numbers: np.ndarray) -> np.ndarray:
    """Return the minimum and maximum of each column as (2, columns); NaN for an empty column."""
    return np.array([extreme.reduce(numbers, initial=np.nan) for extreme in (np.fmin, np.fmax)])


def get_min_level_count(row_count: int) -> int:
    """Return the number of rows, out of `row_count`, that a level needs for a separate input."""
    return min(max(row_count // 200, 1 + (row_count >= 20)), 10)


def assign_inputs(has_input: np.ndarray) -> np.ndarray:
    """Assign a one-hot column to each level of a category.

    Args:
        has_input: For each level, whether it gets a separate column. The others share one.

    Returns:
        Each level's column index, followed by that of an unseen level. This is the shared column,
        or −1 if there is none.
    """
    shared_index = _NO_INPUT if has_input.all() else has_input.sum()
    return np.append(np.where(has_input, has_input.cumsum() - 1, shared_index), shared_index)


def _select_levels(counts: np.ndarray, row_count: int) -> np.ndarray:
    has_input = counts >= get_min_level_count(row_count)
    if has_input.sum() >= MAX_ONE_HOT_WIDTH:
        has_input[np.argsort(counts, kind="stable")[: 1 - MAX_ONE_HOT_WIDTH]] = False
    return has_input


def _compute_quantiles(column: np.ndarray, probabilities: np.ndarray) -> np.ndarray:
    """Ignore NaN. For a short column this takes a fraction of `np.quantile`'s time."""
    values = np.sort(column[~np.isnan(column)])
    if not len(values):
        return np.zeros(len(probabilities))
    return np.interp(probabilities * (len(values) - 1), np.arange(len(values)), values)
