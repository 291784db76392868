"""Open a user's table in any supported format as a DuckDB view, without parsing its cells."""

import csv
import glob
import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from urllib.parse import unquote

import duckdb

from werm.data.tables.dialect import MAX_ROW_BYTES, CsvDialect, detect_dialect, detect_encoding
from werm.data.tables.formats import convert_workbook, decompress_file, detect_format, list_files
from werm.data.tables.table import Table
from werm.errors import WermError
from werm.preprocessing.cell_source import ReadOptions, connect_database
from werm.preprocessing.cell_sql import quote_literal
from werm.utils.resources import OUT_OF_MEMORY_HINT

MAX_BYTE_COUNT = 20 * 10**9
MAX_ROW_COUNT = 50_000_000
MAX_COLUMN_COUNT = 5_000

_MEMORY_LIMIT_MEGABYTES = 600
_NULL_PARTITIONS = ("__HIVE_DEFAULT_PARTITION__", "NULL")


@contextmanager
def open_table(
    path: Path,
    required_columns: Sequence[str],
    options: ReadOptions | None = None,
    load: bool = False,
    header_hints: Sequence[str] = (),
) -> Iterator[Table]:
    """Validate a table's shape, and keep it open.

    Args:
        path: a CSV, TSV, Excel, JSON Lines or Parquet file, optionally compressed, or a directory
            of Parquet files.
        required_columns: columns that the table must have. They identify its header and sheet.
        options: the user's settings for this file.
        load: whether to load `required_columns` in the pass that counts the rows.
        header_hints: columns that the table may have, which also identify its header and sheet.

    Raises:
        WermError: if the table is malformed, empty or too large, or if a query on it fails.
    """
    files = list_files(path)
    _check_limit(path, sum(file.stat().st_size for file in files), MAX_BYTE_COUNT, "bytes")
    with (
        tempfile.TemporaryDirectory(prefix="werm-") as temp_directory,
        connect_database(temp_directory) as database,
    ):
        table = Table(path, options or ReadOptions(), database, Path(temp_directory))
        try:
            with _report_decoding_errors(table):
                _open_files(
                    table, files, required_columns, load, [*required_columns, *header_hints]
                )
            if not table.row_count:
                raise WermError(f"{path} has a header and no rows. Give a table with rows.")
            yield table
        except duckdb.OutOfMemoryException as error:
            raise WermError(
                f"{path} does not fit in memory and in {tempfile.gettempdir()} (TMPDIR). "
                + OUT_OF_MEMORY_HINT
            ) from error
        except duckdb.Error as error:
            raise WermError(
                f"{path} could not be processed: {str(error).splitlines()[0][:300]}. Check that "
                f"the file is complete and that {tempfile.gettempdir()} (TMPDIR) has free space."
            ) from error


@contextmanager
def open_rows(title: str, header: Sequence[str], rows: Iterable[Sequence[str]]) -> Iterator[Table]:
    """Open in-memory rows of text as a table, which messages call `title`."""
    with tempfile.TemporaryDirectory(prefix="werm-") as temp_directory:
        path = Path(temp_directory, "rows.csv")
        with path.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file:
            csv.writer(file, quoting=csv.QUOTE_ALL).writerows(chain([header], rows))
        with open_table(path, header, ReadOptions("utf_8", "point")) as table:
            table.path = Path(title)
            table.set_dialect(None)
            yield table


@contextmanager
def _report_decoding_errors(table: Table) -> Iterator[None]:
    option, encoding = table.options.format_option("encoding"), table.options.encoding
    try:
        "".encode(encoding or "utf-8")
    except LookupError:
        raise WermError(
            f"{option}={encoding} is an unknown encoding. Give one such as utf-8 or cp1250."
        ) from None
    try:
        yield
    except UnicodeError as error:
        reason = str(error)
        if isinstance(error, UnicodeDecodeError):
            # Its own text gives a position within a buffer, not within the file.
            reason = f"the byte {error.object[error.start]:#04x} is not valid in its encoding"
        raise WermError(
            f"{table.path} cannot be read as text: {reason}. Save it in UTF-8, or name its "
            f"encoding, such as {option}=cp1250."
        ) from None


def _open_files(
    table: Table,
    files: list[Path],
    required_columns: Sequence[str],
    load: bool,
    header_names: Sequence[str],
) -> None:
    path, encoding = table.path, table.options.encoding
    if not path.is_dir():
        files = [decompress_file(path, table.temp_directory / "decompressed", MAX_BYTE_COUNT)]
        _check_limit(path, files[0].stat().st_size, MAX_BYTE_COUNT, "bytes when decompressed")
    source = files[0]
    file_format = detect_format(path, source)
    if encoding and file_format in ("parquet", "workbook"):
        option = table.options.format_option("encoding")
        raise WermError(f"{path} is not a text file. Omit {option}.")

    if file_format == "text":
        dialect = detect_dialect(path, source, header_names, encoding)
        _open_csv(table, dialect, required_columns, load)
    elif file_format == "workbook":
        sheet_path = table.temp_directory / "sheet.csv"
        table.notes += convert_workbook(path, source, header_names, sheet_path)
        dialect = detect_dialect(path, sheet_path, header_names, "utf_8", separators=",")
        _open_csv(table, dialect, required_columns, load)
    else:
        is_json = file_format == "json"
        query, header = _select_json(table, source) if is_json else _select_parquet(table, files)
        columns = _set_header(table, header, required_columns)
        table.execute(f"CREATE VIEW cells ({', '.join(columns)}) AS {query}")
        (table.row_count,) = table.fetch_row("SELECT count(*) FROM cells")
        _check_limit(path, table.row_count, MAX_ROW_COUNT, "rows")
        if load:
            table.load_columns(required_columns)


def _check_limit(path: Path, count: int, max_count: int, unit: str) -> None:
    if count > max_count:
        raise WermError(
            f"{path} has over {max_count:,} {unit}, which is the limit. Use a part of it."
        )


def _set_header(table: Table, header: list[str], required_columns: Sequence[str]) -> list[str]:
    """Validate and store the header, and return the columns' names in the database."""
    _check_limit(table.path, len(header), MAX_COLUMN_COUNT, "columns")
    table.header = header
    table.limit_memory(_MEMORY_LIMIT_MEGABYTES)
    for name in required_columns:
        table.get_column_index(name)
    return [f"c{index}" for index in range(len(header))]


def _quote_path(path: Path) -> str:
    """Return a path as an SQL literal in which DuckDB expands no wildcard or leading tilde."""
    return quote_literal(glob.escape(str(path.absolute())))


def _open_csv(
    table: Table, dialect: CsvDialect, required_columns: Sequence[str], load: bool
) -> None:
    table.set_dialect(dialect)
    columns = _set_header(table, dialect.header, required_columns)
    body_path = table.temp_directory / "rows.csv"
    line_count = _transcode_body(dialect, body_path)

    # Every option is explicit, because DuckDB's sniffer can drop rows.
    rows = f"""read_csv(
        {_quote_path(body_path)}, auto_detect = false, header = false, skip = 0, comment = '',
        delim = {quote_literal(dialect.separator)}, quote = '"', escape = '"', strict_mode = true,
        columns = {dict.fromkeys(columns, "VARCHAR")}, hive_partitioning = false,
        max_line_size = {MAX_ROW_BYTES})"""
    has_content = f"regexp_matches(concat({', '.join(columns)}), '[^\\s\\pZ]')"
    table.execute(f"CREATE VIEW cells AS FROM {rows} WHERE {has_content}")

    def count_rows() -> int:
        relation = table.load_columns(required_columns) if load else "cells"
        return table.fetch_row(f"SELECT count(*) FROM {relation}")[0]

    try:
        table.row_count = count_rows()
    except duckdb.InvalidInputException:
        # Strict mode also rejects mixed line ends and lines of spaces, but without it DuckDB drops
        # extra cells and accepts unclosed quotes. The csv module reads the former and reports the
        # line of the latter.
        with body_path.open("w", encoding="utf-8", newline="") as file:
            file.write("\r\n")
            writer = csv.writer(file, delimiter=dialect.separator)
            writer.writerows(cells for _, cells in dialect.iterate_rows())
        table.row_count = count_rows()

    notes = []
    if dialect.encoding == "cp1252" and not table.options.encoding:
        option = table.options.format_option("encoding")
        notes.append(f"read as Windows-1252. If accents look wrong, set {option}.")
    if dialect.title_line_count:
        notes.append(
            f"the header is line {dialect.title_line_count + 1}. The lines above it are skipped."
        )
    if line_count > table.row_count:
        notes.append(
            f"{table.row_count:,} rows on {line_count:,} lines. The other lines are empty and "
            "skipped, or continue a quoted cell."
        )
    table.notes += [f"{table.path}: {note}" for note in notes]


def _transcode_body(dialect: CsvDialect, destination: Path) -> int:
    """Copy the lines below the header as UTF-8, and return their number.

    DuckDB would download an extension to read Windows-1252.
    """
    lf_count = cr_count = 0
    block = "\n"
    with destination.open("w", encoding="utf-8", newline="") as file:
        # DuckDB takes the first line break as the terminator, even one in a quoted cell.
        file.write(dialect.line_terminator)
        for block in dialect.iterate_blocks():
            lf_count, cr_count = lf_count + block.count("\n"), cr_count + block.count("\r")
            _check_limit(dialect.path, max(lf_count, cr_count), MAX_ROW_COUNT, "lines of rows")
            file.write(block)
    return max(lf_count, cr_count) + (block[-1] not in "\r\n")


def _select_parquet(table: Table, files: list[Path]) -> tuple[str, list[str]]:
    """Return a query for the files' columns and partition keys, and those columns' names."""
    paths = ", ".join(map(_quote_path, files))
    # DuckDB's hive partitioning also takes keys from the directories above the table's.
    rows = f"read_parquet([{paths}], hive_partitioning = false, union_by_name = {len(files) > 1})"
    header = [name for name, *_ in table.fetch_rows(f"DESCRIBE FROM {rows}")]
    # DuckDB renames columns whose names differ only in letter case.
    _, *nodes = table.fetch_rows(
        f"SELECT name, num_children FROM parquet_schema({_quote_path(files[0])})"
    )
    exact_names = list(_iterate_top_level_names(nodes))
    header[: len(exact_names)] = exact_names

    directories = [file.relative_to(table.path).parts[:-1] for file in files if table.path.is_dir()]
    partitions = [
        dict(part.split("=", 1) for part in parts if "=" in part) for parts in directories
    ]
    fields = ["*"]
    for key in dict.fromkeys(chain.from_iterable(partitions)):
        if unquote(key) not in header:
            values = (partition.get(key, "NULL") for partition in partitions)
            literals = ", ".join(
                "NULL" if value in _NULL_PARTITIONS else quote_literal(unquote(value))
                for value in values
            )
            fields.append(f"([{literals}]::VARCHAR[])[file_index::BIGINT + 1]")
            header.append(unquote(key))
    return f"SELECT {', '.join(fields)} FROM {rows}", header


def _iterate_top_level_names(nodes: list[tuple[str, int | None]]) -> Iterator[str]:
    """`nodes` are a Parquet schema's names and child counts, in depth-first order."""
    pending_count = 0
    for name, child_count in nodes:
        if pending_count:
            pending_count -= 1
        else:
            yield name
        pending_count += child_count or 0


def _select_json(table: Table, source: Path) -> tuple[str, list[str]]:
    """Return a query for each key of a JSON Lines file as text, and the keys.

    Text lets the types be inferred as for CSV.
    """
    # DuckDB reads JSON only in UTF-8, and without a byte-order mark.
    utf8_path = table.temp_directory / "rows.jsonl"
    with (
        source.open(encoding=table.options.encoding or detect_encoding(source)) as file,
        utf8_path.open("w", encoding="utf-8") as output,
    ):
        output.write(file.read(1).removeprefix("\ufeff"))
        shutil.copyfileobj(file, output)

    options = "format = 'newline_delimited', hive_partitioning = false"
    objects = f"read_json_objects({_quote_path(utf8_path)}, {options})"
    validated = "if(json_type(json) = 'OBJECT', json, error('a line is not an object'))"
    keys = f"SELECT unnest(json_keys({validated})) AS key FROM {objects}"
    numbered_keys = f"SELECT key, row_number() OVER () AS position FROM ({keys})"
    query = f"SELECT key FROM ({numbered_keys}) GROUP BY key ORDER BY min(position)"
    try:
        header = [key for (key,) in table.fetch_rows(f"{query} LIMIT {MAX_COLUMN_COUNT + 1}")]
    except duckdb.InvalidInputException:
        _validate_json_lines(table.path, utf8_path)
        raise
    if not header:
        raise WermError(f"{table.path} is empty. Give a JSON object on each line.")
    pointers = (quote_literal("/" + key.replace("~", "~0").replace("/", "~1")) for key in header)
    cells = f"SELECT json_extract_string(json, [{', '.join(pointers)}]) AS cells FROM {objects}"
    fields = ", ".join(f"cells[{index + 1}]" for index in range(len(header)))
    return f"SELECT {fields} FROM ({cells})", header


def _validate_json_lines(path: Path, source: Path) -> None:
    """Raise at the first invalid line. DuckDB's line numbers differ from an editor's."""
    with source.open(encoding="utf-8") as file:
        for line_number, line in enumerate(file, 1):
            try:
                is_valid = not line.strip() or isinstance(json.loads(line), dict)
            except ValueError:
                is_valid = False
            if not is_valid:
                raise WermError(
                    f"{path}, line {line_number}: {line.strip()[:60]!r} is not a JSON object. "
                    "JSON Lines has one complete object on each line."
                ) from None
