"""Margins that are counted on a sample of the target population."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from werm.errors import WermError
from werm.preprocessing.encoder import TabularPreprocessor
from werm.preprocessing.levels import SpellingRules
from werm.preprocessing.samples import align_columns, align_spellings, concatenate_frames
from werm.preprocessing.validation import read_data_frame, warn_caller
from werm.stats.design_matrix import MEAN_LEVEL, Margin

MISSING_LEVEL = "(missing)"

_MAX_ENCODER_ROWS = 100_000  # of each sample
_CHUNK_CELL_COUNT = 2_000_000


class ParsedRows(NamedTuple):
    """Rows as `TabularPreprocessor.parse_rows` returns them.

    Attributes:
        numbers: Shape (rows, numeric columns), with NaN for a missing value.
        codes: For each categorical column, each row's level index, or −1 for an unseen level.
    """

    numbers: np.ndarray
    codes: list[np.ndarray]

    def select_rows(self, rows: np.ndarray | slice) -> "ParsedRows":
        """Return a subset of the rows."""
        return ParsedRows(self.numbers[rows], [codes[rows] for codes in self.codes])


class MarginCoder(NamedTuple):
    """The conversion from a parsed column to the values of one margin.

    Attributes:
        margin: The margin, without rows.
        column: An index into `ParsedRows.codes` if `level_map` is given, and else into `numbers`.
        level_map: The margin's level for each of the column's levels.
        edges: The inclusive upper limits of all bins but the last. Missing values follow that.
    """

    margin: Margin
    column: int
    level_map: np.ndarray | None = None
    edges: np.ndarray | None = None

    def encode_rows(self, rows: ParsedRows) -> Margin:
        """Return the margin with the values of `rows`."""
        dtype = np.min_scalar_type(len(self.margin.levels))
        if self.level_map is not None:
            values = self.level_map.astype(dtype)[rows.codes[self.column]]
        elif self.edges is not None:
            # NaN sorts after infinity.
            limits = np.append(self.edges, np.inf)
            values = limits.searchsorted(rows.numbers[:, self.column]).astype(dtype)
        else:
            values = rows.numbers[:, self.column]
        return replace(self.margin, values=values)


def match_target_sample(X: Any, X_target: Any, case_sensitive: bool | None = None) -> list[Margin]:
    """Return the levels' proportions and the means of the columns that both samples have."""
    source, target = read_data_frame(X, "X"), read_data_frame(X_target, "target")
    if not any(isinstance(frame.columns, pd.RangeIndex) for frame in (source, target)):
        if not (names := [name for name in source if name in target]):
            raise WermError("X and target have no column in common. Give both the same names.")
        source, target = source[names], target[names]
    encoder, source_rows, target_rows = parse_samples(source, target, case_sensitive)
    return [coder.encode_rows(source_rows) for coder in fit_coders(encoder, target_rows)]


def parse_samples(
    source: pd.DataFrame, target: pd.DataFrame, case_sensitive: bool | None
) -> tuple[TabularPreprocessor, ParsedRows, ParsedRows]:
    """Fit one encoder to two samples with the same columns, and parse the rows of each."""
    if not (len(source) and len(target)):
        raise WermError(f"The {'target' if len(source) else 'sample'} has no rows.")
    rules = SpellingRules(case_sensitive=case_sensitive)
    target = align_spellings(align_columns(target, source.columns, "X_target"), source, rules)
    rows = concatenate_frames(*map(_select_encoder_rows, (source, target)))
    encoder = TabularPreprocessor.fit(rows, case_sensitive=case_sensitive, for_distances=True)
    warn_caller(encoder.format_warnings(include_option=None))
    return encoder, parse_rows(encoder, source), parse_rows(encoder, target)


def parse_rows(encoder: TabularPreprocessor, frame: pd.DataFrame) -> ParsedRows:
    """Parse rows in chunks, into the smallest dtypes."""
    numbers = np.empty((len(frame), len(encoder.numeric_columns)), order="F")
    dtypes = [np.min_scalar_type(-len(levels)) for levels in encoder.levels.values()]
    codes = [np.empty(len(frame), dtype) for dtype in dtypes]
    chunk_size = 1 + _CHUNK_CELL_COUNT // len(encoder.columns)
    for start in range(0, len(frame), chunk_size):
        rows = slice(start, start + chunk_size)
        numbers[rows], chunk_codes = encoder.parse_rows(frame.iloc[rows])
        for column, values in zip(codes, chunk_codes, strict=True):
            column[rows] = values
    return ParsedRows(numbers, codes)


def fit_coders(encoder: TabularPreprocessor, target: ParsedRows) -> list[MarginCoder]:
    """Return, in the columns' order, their levels, means and proportions of missing numbers."""

    def iterate_coders() -> Iterator[MarginCoder]:
        numeric_indices = {name: index for index, name in enumerate(encoder.numeric_columns)}
        level_indices = {name: index for index, name in enumerate(encoder.levels)}
        for name in encoder.columns:
            if name in level_indices:
                levels = [level or MISSING_LEVEL for level in encoder.levels[name]]
                level_map = np.arange(len(levels))
                yield fit_coder(str(name), levels, target, level_indices[name], level_map)
                continue
            column = numeric_indices[name]
            yield fit_coder(str(name), [MEAN_LEVEL], target, column)
            if column in encoder.coding.indicator_columns:
                levels = ["(known)", MISSING_LEVEL]
                yield fit_coder(str(name), levels, target, column, edges=np.zeros(0))

    return list(iterate_coders())


def fit_coder(
    name: str,
    levels: Sequence[str],
    target: ParsedRows,
    column: int,
    level_map: np.ndarray | None = None,
    edges: np.ndarray | None = None,
) -> MarginCoder:
    """Return a `MarginCoder` whose margin has the proportions or the mean of `target`."""
    margin = Margin(name, list(levels), np.zeros(0), np.zeros(len(levels)))
    coder = MarginCoder(margin, column, level_map, edges)
    statistics = coder.encode_rows(target).compute_statistics(None)
    return coder._replace(margin=replace(margin, target=statistics))


def _select_encoder_rows(frame: pd.DataFrame) -> pd.DataFrame:
    """Return evenly spaced rows, and the first with each level and with each column's NaN."""
    if len(frame) <= _MAX_ENCODER_ROWS:
        return frame
    is_selected = np.zeros(len(frame), bool)
    is_selected[:: len(frame) // _MAX_ENCODER_ROWS] = True
    for _, column in frame.items():
        keys = column.isna() if column.dtype.kind in "biuf" else column
        is_selected |= ~keys.duplicated().to_numpy()
    return frame[is_selected]
