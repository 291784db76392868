"""An open table: look up its columns, read their unparsed cells and locate rows for messages."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import duckdb
import numpy as np

from werm.data.tables.dialect import CsvDialect, build_missing_column_error
from werm.errors import WermError
from werm.preprocessing.cell_source import CellSource, ReadOptions
from werm.preprocessing.cell_sql import unnest_cells
from werm.preprocessing.normalization import normalize_text
from werm.preprocessing.type_inference import infer_number_notation

MAX_CATEGORY_COUNT = 100_000


class Categories(NamedTuple):
    """A column's distinct cells in order of first occurrence, and each row's index into them."""

    cells: list[str]
    codes: np.ndarray


class Table(CellSource):
    """A table file, as `open_table` yields it.

    The database holds the rows as the view `cells`, with the columns c0, c1 and so on. Rows are
    numbered from 0 in the file's order, without the empty ones.

    Attributes:
        header: the column names as written, which can be blank or repeated.
        dialect: None for Parquet and JSON Lines.
        temp_directory: holds intermediate files until the table is closed.
    """

    is_file = True

    def __init__(
        self,
        path: Path,
        options: ReadOptions,
        database: duckdb.DuckDBPyConnection,
        temp_directory: Path,
    ) -> None:
        super().__init__(path, options, database)
        self.temp_directory = temp_directory
        self.header: list[str] = []
        self.dialect: CsvDialect | None = None
        self.row_count = 0
        self._loaded_indices: dict[str, set[int]] = {}

    def set_dialect(self, dialect: CsvDialect | None) -> None:
        """Set `dialect`, and the attributes of `CellSource` that follow from it."""
        self.dialect, self.is_delimited = dialect, dialect is not None
        self.separator = dialect.separator if dialect else ","

    def limit_memory(self, megabytes: int) -> None:
        """Spill loaded columns to disk beyond `megabytes`, plus a scan buffer for each column."""
        self.execute(f"SET memory_limit = '{megabytes + len(self.header) // 2}MB'")

    def has_column(self, name: str) -> bool:
        """Return whether a column has this name, ignoring letter case and extra spaces."""
        return normalize_text(name) in self._indices_by_name

    def get_column_index(self, name: str) -> int:
        """Return the only column named `name`: exactly, or else as in `has_column`."""
        candidates = self._indices_by_name.get(normalize_text(name), [])
        indices = [index for index in candidates if self.header[index] == name] or candidates
        if not indices:
            raise build_missing_column_error(self.path, name, self.header)
        if len(indices) > 1:
            raise WermError(f"{self.path} has {len(indices)} columns named {name!r}. Rename one.")
        return indices[0]

    def locate_row(self, row: int) -> str:
        """Return a row's file and line number, for a message. This reads the file up to the row."""
        if self.dialect and (match := next(islice(self.dialect.iterate_rows(), row, None), None)):
            return f"{self.path}, line {match[0]}"
        return f"{self.path}, row {row + 1}"

    def load_columns(self, names: Sequence[str]) -> str:
        indices = set(map(self.get_column_index, names))
        for relation, loaded_indices in self._loaded_indices.items():
            if indices <= loaded_indices:
                return relation
        fields = ", ".join(f"coalesce(c{i}::VARCHAR, '') AS c{i}" for i in sorted(indices))
        relation = f"loaded{len(self._loaded_indices)}"
        self.execute(f"CREATE TABLE {relation} AS SELECT {fields} FROM cells")
        self._loaded_indices[relation] = indices
        return relation

    def select_cells(self, names: Sequence[str]) -> str:
        return unnest_cells(self.load_columns(names), list(map(self.get_column_index, names)))

    def read_cell(self, name: str, row: int) -> str:
        """Return one cell as written."""
        query = f"SELECT cell FROM {self._select_column(name)} LIMIT 1 OFFSET {row}"
        return self.fetch_row(query)[0]

    def read_cells(self, rows: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Return the cells as written, given the indices of the rows to read for each column."""
        self.load_columns(list(rows))
        return {
            name: self.fetch_array(f"SELECT cell FROM {self._select_column(name)}")[indices]
            for name, indices in rows.items()
        }

    def read_categories(self, name: str) -> Categories:
        """Factorize a column's cells as written. A null value is the empty string."""
        column, enum = self._select_column(name), f"categories{self.get_column_index(name)}"
        distinct = f"SELECT cell FROM {column} GROUP BY cell ORDER BY min(rowid)"
        self.execute(
            f"CREATE TYPE IF NOT EXISTS {enum} AS ENUM ({distinct} LIMIT {MAX_CATEGORY_COUNT + 1})"
        )
        (cells,) = self.fetch_row(f"SELECT enum_range(NULL::{enum})")
        if len(cells) > MAX_CATEGORY_COUNT:
            (count,) = self.fetch_row(f"SELECT count(DISTINCT cell) FROM {column}")
            raise WermError(
                f"{self.path}: {name!r} has {count:,} different values, and the limit is "
                f"{MAX_CATEGORY_COUNT:,}. Choose a column of categories, or merge them into fewer."
            )
        return Categories(cells, self.fetch_array(f"SELECT enum_code(cell::{enum}) FROM {column}"))

    def read_numbers(self, name: str) -> np.ndarray:
        """Return a column that must have a finite number in every row. 12% is 0.12."""
        notation = infer_number_notation(self, name)
        values = self.parse_cells(self.select_cells([name]), notation)
        if (is_invalid := ~np.isfinite(values)).any():
            message = "which is not a number. Correct or remove the row."
            raise self.build_cell_error(name, is_invalid, message)
        return values

    def build_cell_error(self, name: str, mask: np.ndarray, message: str) -> WermError:
        row, count = int(mask.argmax()), np.count_nonzero(mask)
        cell = self.read_cell(name, row)
        suffix = f" (the first of {count:,} such rows)" if count > 1 else ""
        value = repr(cell[:60]) if cell.strip() else "blank"
        return WermError(f"{self.locate_row(row)}{suffix}: {name} is {value}, {message}")

    @cached_property
    def _indices_by_name(self) -> dict[str, list[int]]:
        indices: dict[str, list[int]] = {}
        for index, name in enumerate(self.header):
            indices.setdefault(normalize_text(name), []).append(index)
        return indices

    def _select_column(self, name: str) -> str:
        index = self.get_column_index(name)
        return f"(SELECT rowid, c{index} AS cell FROM {self.load_columns([name])})"
