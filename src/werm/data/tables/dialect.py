"""Detect the encoding, separator and header of a CSV or TSV file, and read its lines."""

import csv
import io
import math
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import charset_normalizer

from werm.errors import WermError
from werm.preprocessing.normalization import normalize_text
from werm.utils.messages import format_suggestion

MAX_ROW_BYTES = 2_000_000
MAX_TITLE_LINES = 1_000
BLOCK_SIZE = 1 << 20

# In order of preference.
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_DECIMAL_COMMA_PATTERN = re.compile(r"[-−]?[\d.]+,\d+\s*%?")


@dataclass(frozen=True)
class CsvDialect:
    """How a text file stores its table.

    Attributes:
        path: the user's file, for messages.
        source: the file to read: `path`, or its decompressed or converted copy.
        title_line_count: the lines above the header.
        skipped_line_count: the lines above the first data row.
        needs_bom: whether a UTF-8 copy needs a byte-order mark, because the file came from a
            spreadsheet that would otherwise assume another encoding.
        has_decimal_comma: whether the separator is ";" and the first rows hold numbers like 12,5.
        line_terminator: that of the header.
    """

    path: Path
    source: Path
    encoding: str
    separator: str
    header: list[str]
    title_line_count: int
    skipped_line_count: int
    needs_bom: bool
    has_decimal_comma: bool
    line_terminator: str

    def iterate_blocks(self) -> Iterator[str]:
        """Yield the text below the header, unchanged."""
        with self._open_body() as file:
            yield from iter(lambda: file.read(BLOCK_SIZE), "")

    def iterate_rows(self) -> Iterator[tuple[int, list[str]]]:
        """Yield the line number and the cells of each non-empty row.

        This is slower than DuckDB, which counts records and not the lines that an editor shows.

        Raises:
            WermError: at the first malformed row.
        """
        column_count, line_number = len(self.header), self.skipped_line_count + 1
        with self._open_body() as file:
            reader = csv.reader(file, delimiter=self.separator, strict=True)
            try:
                for cells in reader:
                    if "".join(cells).strip():
                        if len(cells) < column_count or any(cells[column_count:]):
                            raise self._build_ragged_row_error(line_number, cells)
                        yield line_number, cells[:column_count]
                    line_number = self.skipped_line_count + reader.line_num + 1
            except csv.Error as error:
                raise WermError(
                    f"{self.path}, line {line_number}: a quoted cell is not closed, or a cell has "
                    f"over {MAX_ROW_BYTES:,} characters ({error}). End a quoted cell at its "
                    'closing quote, and write a quote inside it as "".'
                ) from None

    def _build_ragged_row_error(self, line_number: int, cells: list[str]) -> WermError:
        return WermError(
            f"{self.path}, line {line_number}: the header has {len(self.header)} cells and this "
            f"row has {len(cells)}: {self.separator.join(cells)[:80]!r}. Give it a cell for each "
            f"column, with quotes around any that contains {self.separator!r}, or remove it."
        )

    @contextmanager
    def _open_body(self) -> Iterator[TextIO]:
        with self.source.open(encoding=self.encoding, newline="") as file:
            for _ in range(self.skipped_line_count):
                file.readline()
            yield file


class _Row(NamedTuple):
    """The lines `start:end` of a file, split at `separator`."""

    separator: str
    start: int
    end: int
    cells: list[str]


def detect_dialect(
    path: Path,
    source: Path,
    required_columns: Sequence[str],
    encoding: str | None,
    separators: str = ",;\t|",
) -> CsvDialect:
    """Find the header and the separator that splits it.

    Args:
        path: the user's file, for messages and for its suffix.
        source: the file to read.
        required_columns: names that identify the header among any title rows.
        encoding: the text encoding, or None to detect it.
        separators: the candidates, in order of preference.

    Raises:
        UnicodeError: if the file is not text in that encoding.
    """
    csv.field_size_limit(max(csv.field_size_limit(), MAX_ROW_BYTES))
    encoding = encoding or detect_encoding(source)
    with source.open(encoding=encoding, newline="") as file:
        text = file.read(MAX_ROW_BYTES)
    if "\0" in text[:100]:
        raise UnicodeError("it has zero bytes, as binary files and UTF-16 do")
    lines = list(islice(io.StringIO(text.lstrip("\ufeff"), newline=""), MAX_TITLE_LINES + 1))

    if "\t" in separators and ".tsv" in map(str.lower, path.suffixes):
        separators = "\t" + separators
    if not (rows := [row for separator in separators for row in _split_rows(lines, separator)]):
        raise WermError(f"{path} is empty. Give a table with a header and rows.")
    header = _select_header(rows, required_columns)
    has_decimal_comma = header.separator == ";" and any(
        _DECIMAL_COMMA_PATTERN.fullmatch(cell.strip())
        for row in _split_rows(lines[header.end :], ";")
        for cell in row.cells
    )
    header_line = lines[header.end - 1]
    return CsvDialect(
        path,
        source,
        encoding,
        header.separator,
        header.cells,
        title_line_count=header.start,
        skipped_line_count=header.end,
        needs_bom=text.startswith("\ufeff") or encoding != "utf_8",
        has_decimal_comma=has_decimal_comma,
        line_terminator=header_line.removeprefix(header_line.rstrip("\r\n")),
    )


def detect_encoding(path: Path) -> str:
    """Return "utf_8", "utf_16" or "cp1252", or raise `UnicodeError` if none decodes the file."""
    with path.open("rb") as file:
        # The first non-ASCII character can come after millions of rows.
        blocks = iter(lambda: file.read(BLOCK_SIZE), b"")
        sample = next((block for block in blocks if not block.isascii()), b"")
        # Extend the sample to a character boundary.
        for _ in range(1000):
            if sample[-2:].isascii():
                break
            sample += file.read(2)
    # Identifiers and codes score as noise, which must not exclude an encoding.
    matches = charset_normalizer.from_bytes(
        sample, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False
    )
    if not (encodings := [name for match in matches for name in match.could_be_from_charset]):
        raise UnicodeError("it is not UTF-8, UTF-16 or Windows-1252")
    return min(encodings, key=_ENCODINGS.index)


def build_missing_column_error(path: Path, name: str, header: Sequence[str]) -> WermError:
    """Return an error that suggests the names in `header` closest to `name`, in any letter case."""
    names = {normalize_text(cell): cell.strip() for cell in header if cell.strip()}
    if matches := get_close_matches(normalize_text(name), names, cutoff=0.7):
        hint = f"Did you mean {' or '.join(names[match] for match in matches)}?"
    else:
        hint = format_suggestion(name, names.values())
    return WermError(f"{path} has no column {name!r}. {hint}")


def _split_rows(lines: list[str], separator: str) -> Iterator[_Row]:
    """Yield the non-empty rows."""
    reader, start = csv.reader(lines, delimiter=separator), 0
    for cells in reader:
        if "".join(cells).strip():
            # Allow a space before a quote, as DuckDB does in the data rows.
            cells = [
                cell.strip()[1:-1] if re.fullmatch(r' ".*" *', cell) else cell for cell in cells
            ]
            yield _Row(separator, start, reader.line_num, cells)
        start = reader.line_num


def _select_header(rows: list[_Row], required_columns: Sequence[str]) -> _Row:
    required_names = set(map(normalize_text, required_columns))

    def score_row(row: _Row) -> tuple[int, bool, int]:
        cells = list(map(normalize_text, row.cells))
        if match_count := len(required_names.intersection(cells)):
            # A title can repeat a column's name, but is the only cell in its row.
            return match_count, sum(map(bool, cells)) > 1, len(cells)
        # Without a match, the row with the most words supplies the names to suggest.
        return 0, False, sum(cell[:1].isalpha() for cell in cells)

    best = max(rows, key=score_row)
    if required_names:
        return best
    # A data row can have more words than the header, which is the first mostly filled row.
    column_count = len(best.cells)
    filled_rows = (
        row
        for row in rows
        if (row.separator, len(row.cells)) == (best.separator, column_count)
        and 2 * sum(map(bool, row.cells)) > column_count
    )
    return next(filled_rows, best)
