"""Read a table's columns as typed data frames, and store the schema that a run was trained on."""

import json
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from werm.data.tables.table import Table
from werm.errors import RESTORE_RUN_HINT, WermError
from werm.preprocessing.cell_sql import unnest_cells
from werm.preprocessing.column_types import ColumnSpec
from werm.preprocessing.encoder import TabularPreprocessor
from werm.preprocessing.type_inference import match_column_types
from werm.utils.io import write_atomic
from werm.utils.resources import require_memory

SCHEMA_FILE = "columns.json"

_BLOCK_CELL_COUNT = 2_000_000
# One float64 each in the query's result, the data frame and the encoded array.
_PEAK_BYTES_PER_CELL = 24


@dataclass(frozen=True)
class TableEncoder:
    """The conversion from a file's cells to a model's inputs, as fitted on the training file.

    Attributes:
        columns: the columns that a file must have, with their types and training notations.
        separator: the training file's field separator.
        preprocessor: encodes the typed columns.
    """

    columns: dict[str, ColumnSpec]
    separator: str
    preprocessor: TabularPreprocessor

    def iterate_frames(self, table: Table) -> Iterator[pd.DataFrame]:
        """Validate every cell of `table`, then iterate over blocks of rows for `preprocessor`."""
        return iterate_frames(table, match_column_types(table, self.columns, self.separator))

    def save(self, directory: Path) -> None:
        """Write the schema and the preprocessor to a run's directory."""
        self.preprocessor.save(directory)
        content = {"separator": self.separator, "columns": self.columns}
        write_atomic(directory / SCHEMA_FILE, json.dumps(content, indent=1) + "\n")

    @classmethod
    def load(cls, directory: Path) -> "TableEncoder":
        """Read what `save` wrote."""
        path = directory / SCHEMA_FILE
        try:
            content = json.loads(path.read_bytes())
            columns = {name: ColumnSpec(*spec) for name, spec in content["columns"].items()}
            separator = content["separator"]
        except (FileNotFoundError, ValueError, AttributeError, KeyError, TypeError) as error:
            raise WermError(f"{path} is missing or damaged ({error}). {RESTORE_RUN_HINT}") from None
        return cls(columns, separator, TabularPreprocessor.load(directory))


def read_frame(table: Table, columns: Mapping[str, ColumnSpec]) -> pd.DataFrame:
    """Return all rows as one data frame, if they fit in memory. See `iterate_frames`."""
    action = f"Reading {table.row_count:,} rows and {len(columns):,} columns of {table.path}"
    require_memory(_PEAK_BYTES_PER_CELL * table.row_count * len(columns), action)
    return next(iterate_frames(table, columns, table.row_count))


def iterate_frames(
    table: Table, columns: Mapping[str, ColumnSpec], block_size: int | None = None
) -> Iterator[pd.DataFrame]:
    """Parse a table's columns, a block of rows at a time.

    Args:
        table: the rows.
        columns: the result of `infer_column_types` or `match_column_types`, which validate cells.
        block_size: the rows per frame. The default gives about two million cells.

    Yields:
        Frames with float64, datetime64[us] and categorical columns.
    """
    relation = table.load_columns(list(columns))
    block_size = block_size or max(1, _BLOCK_CELL_COUNT // len(columns))
    indices_by_notation: dict[str, dict[str, int]] = defaultdict(dict)
    for name, spec in columns.items():
        indices_by_notation[spec.notation][name] = table.get_column_index(name)

    for start in range(0, table.row_count, block_size):
        block = f"(FROM {relation} WHERE rowid >= {start} AND rowid < {start + block_size})"
        arrays: dict[str, Any] = {}
        for notation, indices in indices_by_notation.items():
            values = _read_columns(table, block, list(indices.values()), notation)
            arrays.update(zip(indices, values, strict=True))
        for name, spec in columns.items():
            if spec.column_type == "date":
                arrays[name] = (arrays[name] * 1e6).round().astype("datetime64[us]")
        yield pd.DataFrame({name: arrays[name] for name in columns}, copy=False)


def _read_columns(table: Table, relation: str, indices: list[int], notation: str) -> list[Any]:
    """Read columns that share a notation with one query. Categories have an empty notation."""
    if notation:
        values = table.parse_cells(unnest_cells(relation, indices), notation)
        return list(values.reshape(-1, len(indices)).T)
    fields = ", ".join(f"c{index}" for index in indices)
    cells = table.fetch_array(f"SELECT unnest([{fields}]) FROM {relation}")
    columns = cells.reshape(-1, len(indices)).T
    return [pd.Categorical.from_codes(*pd.factorize(column)) for column in columns]
