"""Expose a data frame's text columns as a `CellSource`, to share the files' type inference."""

import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd

from werm.errors import WermError
from werm.preprocessing.cell_source import CellSource, ReadOptions, connect_database


class FrameCells(CellSource):
    """Each column's distinct cells with their row counts. Column names need not be strings."""

    def __init__(
        self, frame: pd.DataFrame, options: ReadOptions, database: duckdb.DuckDBPyConnection
    ) -> None:
        super().__init__(Path("X"), options, database)
        self._columns = {name: _factorize_text(frame[name]) for name in frame}
        self._indices = {name: index for index, name in enumerate(frame)}
        codes, cells = zip(*self._columns.values(), strict=True)
        arrays = {
            "raw": np.concatenate(cells),
            "frame_index": np.repeat(np.arange(len(cells)), list(map(len, cells))),
            "row_count": np.concatenate(list(map(np.bincount, codes))),
        }
        database.register("distinct_cells", arrays)

    def load_columns(self, names: Sequence[str]) -> str:
        return "distinct_cells"

    def select_cells(self, names: Sequence[str]) -> str:
        index = f"list_position({[self._indices[name] for name in names]}, frame_index) - 1"
        fields = f"raw::VARCHAR AS raw, {index} AS column_index, row_count"
        return f"(SELECT {fields} FROM distinct_cells WHERE column_index >= 0)"

    def build_cell_error(self, name: str, mask: np.ndarray, message: str) -> WermError:
        codes, cells = self._columns[name]
        row = int(mask[codes].argmax())
        return WermError(
            f"In row {row}, the column {name} holds {cells[codes[row]][:60]!r}, {message}"
        )

    def parse_column(self, name: str, notation: str) -> np.ndarray:
        """Return float64 numbers, or dates in seconds, with NaN for a missing value."""
        codes, _ = self._columns[name]
        return self.parse_cells(self.select_cells([name]), notation)[codes]


@contextmanager
def open_frame(frame: pd.DataFrame, missing_values: tuple[str, ...] | None) -> Iterator[FrameCells]:
    """Open the text columns in `frame`, with `missing_values` as additional markers."""
    with _get_database(os.getpid()).cursor() as database:
        yield FrameCells(frame, ReadOptions(missing_values=missing_values), database)


@cache
def _get_database(process_id: int) -> duckdb.DuckDBPyConnection:
    """Connecting takes longer than parsing a few rows. A forked process gets its own database."""
    return connect_database(temp_directory="")


def _factorize_text(column: pd.Series) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's code, and each code's text."""
    codes, values = pd.factorize(column, use_na_sentinel=False)
    cells = zip(values.tolist(), pd.isna(values), strict=True)
    texts = ("" if is_null else str(cell) for cell, is_null in cells)
    # DuckDB rejects the lone surrogates that `surrogateescape` leaves in text.
    return codes, np.array([text.encode(errors="replace").decode() for text in texts], object)
