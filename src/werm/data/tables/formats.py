"""List a table's files, detect their format, and convert compressed files and workbooks."""

import bz2
import csv
import gzip
import lzma
import re
import zlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal

from werm.data.tables.dialect import BLOCK_SIZE, MAX_TITLE_LINES
from werm.errors import WermError
from werm.preprocessing.normalization import normalize_text
from werm.utils.messages import format_items

FileFormat = Literal["text", "parquet", "workbook", "json"]

# The keys of both tables are patterns for the start of a file.
_DECOMPRESSORS: dict[bytes, Callable[[Path], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY&SY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
}
_UNSUPPORTED_FORMATS = {
    rb"\x28\xb5\x2f\xfd": "compressed with Zstandard. Decompress it first",
    rb'(\xef\xbb\xbf)?\s*\[\s*\{\s*"': "a JSON array. Save it as JSON Lines, one object per line",
}
_SIGNATURE_BYTES = 64


def list_files(path: Path) -> list[Path]:
    """Return the file itself, or the Parquet files below a directory, with part-2 before part-10.

    Names that begin with an underscore or a dot hold metadata, and are skipped.
    """
    if path.is_file():
        return [path]
    if not path.is_dir():
        reason = "is a pipe or a device" if path.exists() else "does not exist"
        raise WermError(f"{path} {reason}. Give a CSV, TSV, Parquet, Excel or JSON Lines file.")
    files = []
    for file in path.rglob("*"):
        parts = file.relative_to(path).parts
        if parts[0] == "_delta_log":
            raise WermError(
                f"{path} is a Delta table, whose files include deleted rows. Export it as Parquet."
            )
        if file.is_file() and not any(re.match(r"[._][^=]*$", part) for part in parts):
            if detect_format(file, file) != "parquet":
                raise WermError(
                    f"{path} is a directory, and {file} in it is not Parquet. Give one table's "
                    "file, or a directory of Parquet files."
                )
            files.append(file)
    if not files:
        raise WermError(f"{path} is a directory without Parquet files. Give a table's file.")
    return sorted(files, key=lambda file: re.sub(r"\d+", lambda n: n[0].zfill(20), str(file)))


def decompress_file(path: Path, destination: Path, max_bytes: int) -> Path:
    """Decompress a gzip, bzip2 or xz file.

    Args:
        path: a file, compressed or not.
        destination: the file to write.
        max_bytes: writing stops at the first block that exceeds this size.

    Returns:
        `destination`, or `path` if it is not compressed.
    """
    signature = _read_signature(path)
    for pattern, open_compressed in _DECOMPRESSORS.items():
        if re.match(pattern, signature):
            with destination.open("wb") as output:
                for block in _iterate_decompressed_blocks(path, open_compressed):
                    output.write(block)
                    if output.tell() > max_bytes:
                        break
            return destination
    return path


def detect_format(path: Path, source: Path) -> FileFormat:
    """Return the format of `path`, whose decompressed content is in `source`."""
    signature = _read_signature(source)
    for pattern, description in _UNSUPPORTED_FORMATS.items():
        if re.match(pattern, signature):
            raise WermError(f"{path} is {description}.")
    if signature.startswith(b"PAR1") and not signature[4:8].decode("latin-1").isprintable():
        return "parquet"
    if signature.startswith((b"PK\x03\x04", b"\xd0\xcf\x11\xe0")):
        return "workbook"
    has_json_suffix = {".jsonl", ".ndjson"}.intersection(map(str.lower, path.suffixes))
    starts_with_object = re.match(rb'(\xef\xbb\xbf)?\s*\{\s*"', signature)
    return "json" if has_json_suffix or starts_with_object else "text"


def convert_workbook(
    path: Path, source: Path, required_columns: Sequence[str], destination: Path
) -> list[str]:
    """Write one visible sheet of a workbook as UTF-8 CSV.

    Args:
        path: the user's file, for messages.
        source: the file to read.
        required_columns: names that identify the sheet.
        destination: the file to write. Its line numbers are the sheet's row numbers.

    Returns:
        Notes for the user.
    """
    sheets = _read_visible_sheets(path, source)
    sheet = _select_sheet(path, sheets, required_columns) if len(sheets) > 1 else sheets[0]
    cells = sheet.to_python(skip_empty_area=False)
    # A value that is merged down a column applies to each of its rows.
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or ():
        for row in cells[top + 1 : bottom + 1]:
            row[column : column + 1] = cells[top][column : column + 1]
    first_column = sheet.start[1] if sheet.start else 0
    with destination.open("w", encoding="utf-8-sig", newline="") as output:
        csv.writer(output).writerows(map(_format_cell, row[first_column:]) for row in cells)
    return [f"{path}: read the sheet {sheet.name!r}."] if len(sheets) > 1 else []


def _read_visible_sheets(path: Path, source: Path) -> list[Any]:
    """Return the visible sheets that are not empty, of which there must be one."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        with source.open("rb") as file:
            workbook = CalamineWorkbook.from_filelike(file)
        sheets = [
            workbook.get_sheet_by_name(sheet.name, load_merged_cells=True)
            for sheet in workbook.sheets_metadata
            if sheet.visible == SheetVisibleEnum.Visible
        ]
    except CalamineError as error:
        raise WermError(
            f"{path} is a zip archive, or a damaged or encrypted workbook ({error}). Extract it, "
            "or save the sheet again without a password."
        ) from None
    if not (sheets := [sheet for sheet in sheets if sheet.height]):
        raise WermError(f"{path} is empty. Give a table with a header and rows.")
    return sheets


def _select_sheet(path: Path, sheets: list[Any], required_columns: Sequence[str]) -> Any:
    """Return the only sheet that has the most of `required_columns` in one row."""
    names = set(map(normalize_text, required_columns))

    def count_matches(sheet: Any) -> int:
        rows = sheet.to_python(nrows=MAX_TITLE_LINES + 1)
        return max(
            len(names & {normalize_text(_format_cell(cell)) for cell in row}) for row in rows
        )

    counts = list(map(count_matches, sheets))
    candidates = [
        sheet for sheet, count in zip(sheets, counts, strict=True) if count == max(counts)
    ]
    if len(candidates) > 1:
        columns = f" with {format_items(map(repr, required_columns))}" if required_columns else ""
        raise WermError(
            f"{path} could have the table{columns} in any of the sheets "
            f"{format_items(repr(sheet.name) for sheet in candidates)}. Hide the other sheets, or "
            "save the right one as a separate file."
        )
    return candidates[0]


def _format_cell(value: object) -> str:
    # A workbook stores integers as floats.
    return f"{value:.0f}" if isinstance(value, float) and value.is_integer() else str(value)


def _read_signature(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(_SIGNATURE_BYTES)


def _iterate_decompressed_blocks(
    path: Path, open_compressed: Callable[[Path], Any]
) -> Iterator[bytes]:
    try:
        with open_compressed(path) as file:
            yield from iter(lambda: file.read(BLOCK_SIZE), b"")
    except (EOFError, OSError, lzma.LZMAError, zlib.error) as error:
        raise WermError(f"{path} is truncated or damaged ({error}). Copy it again.") from None
