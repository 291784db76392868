"""The interface through which type inference reads text cells, from a file or a data frame."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import duckdb
import numpy as np

from werm.errors import WermError
from werm.preprocessing.cell_sql import normalize_cells, parse_value


@dataclass(frozen=True)
class ReadOptions:
    """The user's settings for reading a table.

    Attributes:
        encoding: the text encoding. UTF-8, UTF-16 and Windows-1252 are detected.
        decimal: "point" or "comma". Required only for a column that is ambiguous.
        prefix: what precedes these names where the user sets them, such as "--" or "dataset.".
        missing_values: markers that replace the default ones in categories and labels, and extend
            them in numbers and dates.
        case_sensitive: whether values that differ in letter case are distinct. None infers it.
    """

    encoding: str | None = None
    decimal: str | None = None
    prefix: str = "--"
    missing_values: tuple[str, ...] | None = None
    case_sensitive: bool | None = None

    def format_option(self, name: str) -> str:
        """Return the command-line option or config key that sets the attribute `name`."""
        return self.prefix + (name.replace("_", "-") if self.prefix.startswith("-") else name)


class CellSource(ABC):
    """Named columns of text cells in a DuckDB database.

    Attributes:
        path: the source's name in messages.
        notes: messages for the user about what was skipped or assumed.
        is_file: False for a data frame, whose error messages suggest other fixes.
        is_delimited: whether the cells come from CSV or TSV text, or from a workbook.
        separator: the field separator. Sources without one use a decimal point, as CSV does.
    """

    is_file = False
    is_delimited = False
    separator = ","

    def __init__(
        self, path: Path, options: ReadOptions, database: duckdb.DuckDBPyConnection
    ) -> None:
        self.path, self.options, self.database = path, options, database
        self.notes: list[str] = []

    @abstractmethod
    def load_columns(self, names: Sequence[str]) -> str:
        """Load the columns in one pass, and return the name of the SQL table that holds them."""

    @abstractmethod
    def select_cells(self, names: Sequence[str]) -> str:
        """Return the columns' cells as an SQL relation with the fields of `unnest_cells`."""

    @abstractmethod
    def build_cell_error(self, name: str, mask: np.ndarray, message: str) -> WermError:
        """Return an error that quotes and locates the first cell of a column where `mask` is true.

        Args:
            name: the column.
            mask: a boolean for each row of `select_cells([name])`.
            message: the end of the sentence, which states the problem and the fix.
        """

    def parse_cells(self, cells: str, notation: str) -> np.ndarray:
        """Parse validated cells.

        Args:
            cells: an SQL relation with the fields of `unnest_cells`.
            notation: a decimal mark or a date order, as in `ColumnSpec.notation`.

        Returns:
            A float64 for each cell: a number, a date in seconds, or NaN for a missing value.
        """
        cells = normalize_cells(cells, self.options.missing_values)
        return self.fetch_array(f"SELECT coalesce({parse_value(notation)}, 'nan') FROM {cells}")

    def execute(self, statement: str) -> None:
        """Run an SQL statement."""
        with _restore_interrupt():
            self.database.execute(statement)

    def fetch_rows(self, query: str) -> list[tuple]:
        """Return all rows of a query's result."""
        with _restore_interrupt():
            return self.database.execute(query).fetchall()

    def fetch_row(self, query: str) -> tuple:
        """Return the first row of a query's result."""
        return self.fetch_rows(query)[0]

    def fetch_array(self, query: str) -> np.ndarray:
        """Return the only column of a query's result."""
        with _restore_interrupt():
            (values,) = self.database.execute(query).fetchnumpy().values()
        return np.asarray(values)


def connect_database(temp_directory: str) -> duckdb.DuckDBPyConnection:
    """Open an in-memory database that spills to `temp_directory`, or not at all if that is ""."""
    database = duckdb.connect(
        config={
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            # Each additional thread would buffer rows to preserve their order.
            "threads": 1,
            "temp_directory": temp_directory,
        }
    )
    database.execute("SET enable_progress_bar = false; SET GLOBAL TimeZone = 'UTC'")
    return database


@contextmanager
def _restore_interrupt() -> Iterator[None]:
    """DuckDB replaces a signal handler's exception with RuntimeError; its own are duckdb.Error."""
    try:
        yield
    except RuntimeError as error:
        raise KeyboardInterrupt from error
