"""Write a copy of a table, with its cells unchanged and new columns appended."""

import csv
import io
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from hashlib import file_digest
from itertools import chain, count
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

from werm.data.tables.csv_injection import escape_formula
from werm.data.tables.dialect import BLOCK_SIZE
from werm.data.tables.formats import list_files
from werm.data.tables.reader import open_table
from werm.data.tables.table import Table
from werm.errors import WermError
from werm.preprocessing.cell_source import ReadOptions
from werm.preprocessing.cell_sql import quote_literal
from werm.utils.io import compute_fingerprint, write_atomic
from werm.utils.messages import format_items

_OUTPUT_SUFFIXES = (".csv", ".tsv", ".txt", ".parquet")


@dataclass(frozen=True)
class SourceFile:
    """A training file, which is reopened to copy its rows as they were written.

    Attributes:
        path, required_columns, options: the arguments of `open_table`.
        digest: the result of `compute_digest` when the file was read for training.
    """

    path: Path
    required_columns: tuple[str, ...]
    options: ReadOptions
    digest: str

    def write_rows(self, rows: np.ndarray, added: Mapping[str, np.ndarray], output: Path) -> None:
        """Call `write_table` on the file, unless it has changed."""
        validate_output_path(output, [self.path])
        with self._open_table() as table:
            write_table(table, added, output, rows)

    def read_cells(self, rows: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Call `Table.read_cells` on the file, unless it has changed."""
        with self._open_table() as table:
            return table.read_cells(rows)

    def _open_table(self) -> AbstractContextManager[Table]:
        if compute_digest(self.path) != self.digest:
            raise WermError(f"{self.path} changed while it was in use. Run the command again.")
        return open_table(self.path, self.required_columns, self.options)


def compute_digest(path: Path) -> str:
    """Hash a file, or a directory's Parquet files and their paths, which hold partition values."""
    if path.is_dir():
        files = list_files(path)
        return compute_fingerprint(
            {file.relative_to(path).as_posix(): compute_digest(file) for file in files}
        )
    with path.open("rb") as file:
        return file_digest(file, xxhash.xxh3_64).hexdigest()


def validate_output_path(
    output: Path, inputs: Iterable[Path], suffixes: Sequence[str] = _OUTPUT_SUFFIXES
) -> None:
    """Raise if `output` has no supported suffix, is not a file, or would change one of `inputs`."""
    for path in inputs:
        if output.exists() and path.exists() and output.samefile(path):
            raise WermError(f"Writing {output} would overwrite the input {path}. Choose another.")
        if output.suffix.lower() == ".parquet" and path.resolve() in output.resolve().parents:
            raise WermError(
                f"{output} would become a part of the input {path}. Write it elsewhere."
            )
    if output.exists() and not output.is_file():
        raise WermError(
            f"{output} is a directory or a device. Give a file, such as out{suffixes[0]}."
        )
    if output.suffix.lower() not in suffixes:
        raise WermError(f"{output} has an unsupported suffix. Use one of {format_items(suffixes)}.")


def find_unused_name(table: Table, name: str) -> str:
    """Return the first of `name`, `name_2`, `name_3` and so on that is not a column of `table`."""
    candidates = chain([name], (f"{name}_{number}" for number in count(2)))
    return next(candidate for candidate in candidates if not table.has_column(candidate))


def write_table(
    table: Table, added: Mapping[str, Any], output: Path, rows: np.ndarray | None = None
) -> None:
    """Atomically write a table with additional columns.

    Args:
        table: the columns to copy.
        added: a numeric array or a `pandas.Categorical` of text for each new column, with one value
            per written row. A name that the table already has gets a suffix such as `_2`.
        output: the file to write. Its suffix selects the format.
        rows: the indices of the rows to write, in order. The default is all rows.
    """
    row_count = table.row_count if rows is None else len(rows)
    if any(len(values) != row_count for values in added.values()):
        raise ValueError(f"Each column in added must have {row_count} values.")
    arrays = {f"added{i}": _to_array(values, output) for i, values in enumerate(added.values())}
    relation = _join_added_columns(table, arrays, rows)
    fields = [f"c{index}" for index in range(len(table.header))] + list(arrays)
    names = [*table.header, *(find_unused_name(table, name) for name in added)]

    if output.suffix.lower() == ".parquet":
        fields = _alias_parquet_fields(fields, names, output)
        # A row group is held in memory, so a wide table needs shorter ones.
        row_group_size = min(max(4_000_000 // len(fields), 2048), 122_880)
        header, options = "", f"FORMAT parquet, ROW_GROUP_SIZE {row_group_size}"
    else:
        separator = _choose_separator(table, output)
        if separator != "," and _has_decimal_comma(table):
            float_fields = {field for field, values in arrays.items() if values.dtype.kind == "f"}
            fields = [
                f"replace({field}::VARCHAR, '.', ',')" if field in float_fields else field
                for field in fields
            ]
        header = _format_csv_header(table, names, separator)
        options = f"FORMAT csv, HEADER false, DELIMITER {quote_literal(separator)}"

    body_path = table.temp_directory / "output"
    query = f"SELECT {', '.join(fields)} FROM {relation}"
    table.execute(f"COPY ({query}) TO {quote_literal(body_path)} ({options})")
    with body_path.open("rb") as file:
        write_atomic(output, chain([header.encode()], iter(lambda: file.read(BLOCK_SIZE), b"")))


def _to_array(values: Any, output: Path) -> np.ndarray:
    if values.dtype.kind in "biuf":
        return np.ascontiguousarray(values)
    categories = [escape_formula(text, output) for text in values.categories]
    return np.array(categories, object)[values.codes]


def _join_added_columns(
    table: Table, arrays: dict[str, np.ndarray], rows: np.ndarray | None
) -> str:
    """Return the FROM clause that pairs the selected rows with `arrays`."""
    if rows is None:
        table.database.register("added", arrays)
        return "cells POSITIONAL JOIN added"
    if len(rows) and not 0 <= rows.min() <= rows.max() < table.row_count:
        raise ValueError(f"rows must be indices from 0 to {table.row_count - 1}.")
    order = {"input_row": rows + 1, "output_row": np.arange(len(rows))}
    table.database.register("added", arrays | order)
    numbered = "(SELECT *, row_number() OVER () AS input_row FROM cells)"
    return f"{numbered} JOIN added USING (input_row) ORDER BY output_row"


def _alias_parquet_fields(fields: list[str], names: list[str], output: Path) -> list[str]:
    names = [name or f"column{index + 1}" for index, name in enumerate(names)]
    # DuckDB ignores ASCII letter case in names, and would silently rename a duplicate.
    counts = Counter(name.encode().lower() for name in names)
    if duplicates := [repr(name) for name in names if counts[name.encode().lower()] > 1]:
        raise WermError(
            f"The columns {format_items(duplicates)} cannot be written to {output}: Parquet output "
            "needs names that differ in more than letter case. Rename them, or write a .csv file."
        )
    escaped_names = (name.replace('"', '""') for name in names)
    return [f'{field} AS "{name}"' for field, name in zip(fields, escaped_names, strict=True)]


def _format_csv_header(table: Table, names: list[str], separator: str) -> str:
    """DuckDB's own header would rename blank and duplicate names."""
    line = io.StringIO()
    # The default terminator makes the writer quote names that contain either \r or \n.
    csv.writer(line, delimiter=separator).writerow(names)
    bom = "\ufeff" if table.dialect and table.dialect.needs_bom else ""
    return bom + line.getvalue().removesuffix("\r\n") + "\n"


def _choose_separator(table: Table, output: Path) -> str:
    """Keep the input's separator, which the user's spreadsheet expects, if the suffix allows it."""
    suffix = output.suffix.lower()
    if suffix == ".tsv":
        return "\t"
    return "," if table.separator == "\t" and suffix == ".csv" else table.separator


def _has_decimal_comma(table: Table) -> bool:
    if table.options.decimal:
        return table.options.decimal == "comma"
    return bool(table.dialect and table.dialect.has_decimal_comma)
