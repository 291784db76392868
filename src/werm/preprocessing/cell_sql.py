"""DuckDB SQL expressions that parse text cells: missing values, numbers, units and dates.

Numbers include 1234.5, 1.234,5, 1 234, −3, 1e3, 12%, $1,200, (3.00) and 12 kg. Every function
returns SQL text, and a parameter named `cell` is an SQL expression.
"""

from collections.abc import Sequence
from functools import reduce

from werm.preprocessing.normalization import DEFAULT_MISSING_VALUES

DECIMAL_MARKS = {"point": ".", "comma": ","}
DATE_ORDERS = {"day first": "%d %m", "month first": "%m %d"}
CURRENCY_PATTERN = r"[A-Z]{0,2}\p{Sc}|USD|EUR|GBP|CHF"

# In lower case. "None" or "-" can be a category or a class, but not a number or a date.
_MISSING_MARKERS = (
    *("", *DEFAULT_MISSING_VALUES),
    *("-nan", "none", "missing", "-", "--", "–", "—", "."),
)
_SPACES = " \t\u00a0\u202f"
# Spaces of three widths and the Swiss apostrophes. The point or the comma is added to them.
_THOUSANDS_SEPARATORS = " \u00a0\u202f'’"

_PLAIN_NUMBER_PATTERN = r"-?\d+([.,]\d+)?"
_UNIT_PATTERN = rf"[{_SPACES}]*(?:({CURRENCY_PATTERN})[{_SPACES}]*|([\pL°][\pL/²³]{{0,7}}\.?)$)"
_AFFIXED_NUMBER_PATTERN = rf".*({CURRENCY_PATTERN}).*|[-+−(]?[.,]?\d.*[^\d%]"
# Only English months are parsed, and matching \pL here would take 30 times as long.
_DAY_OR_MONTH_PATTERN = r"(\d\d?|[A-Za-z]{3,9})"

_TIME_FORMATS = ("", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p")
_MONTH_NAME_FORMATS = ("%d %b", "%d %B", "%b %d", "%B %d")


def quote_literal(text: object) -> str:
    """Return `text` as an SQL string literal."""
    return "'" + str(text).replace("'", "''") + "'"


def match_pattern(cell: str, pattern: str) -> str:
    """Return the condition that the whole of `cell` matches a regular expression."""
    return f"regexp_full_match({cell}, {quote_literal(pattern)})"


def unnest_cells(source: str, column_indices: Sequence[int]) -> str:
    """Return a relation with one row per cell, in row-major order, so one query serves any width.

    Args:
        source: a relation with the columns c0, c1 and so on.
        column_indices: the columns to select.

    Returns:
        A relation with the fields `raw` (the cell), `column_index` (an index into
        `column_indices`) and `row_count` (the rows that the cell represents, here 1).
    """
    cells = ", ".join(f"c{index}" for index in column_indices)
    indices = f"unnest(range({len(column_indices)})) AS column_index"
    return f"(SELECT unnest([{cells}]) AS raw, {indices}, 1 AS row_count FROM {source})"


def normalize_cells(cells: str, missing_values: Sequence[str] | None) -> str:
    """Prepare cells for `match_number`, `extract_unit` and `parse_value`.

    Args:
        cells: a relation with the fields of `unnest_cells`.
        missing_values: markers in addition to the default ones.

    Returns:
        A relation in which `raw` is replaced by four fields. `cell` is the trimmed text, or NULL
        for a missing value. `numeral` is that without a currency sign or a unit, and with a minus
        sign for accounting parentheses. `has_affix` marks cells that can have those, and
        `is_plain` marks cells such as -12.5.
    """
    is_present = f"is_plain OR NOT {_match_any('trimmed', _MISSING_MARKERS)}"
    if missing_values:
        markers = [marker.strip().lower() for marker in missing_values]
        is_present = f"({is_present}) AND NOT {_match_any('trimmed', markers)}"
    has_affix = match_pattern("cell", _AFFIXED_NUMBER_PATTERN)
    kept_fields = "column_index, row_count, is_plain"
    # Each projection lets the most common cells skip the slow functions.
    projections = [
        f"*, {match_pattern('raw', _PLAIN_NUMBER_PATTERN)} AS is_plain",
        f"{kept_fields}, if(is_plain, raw, {_trim_spaces(_convert_full_width('raw'))}) AS trimmed",
        f"{kept_fields}, CASE WHEN {is_present} THEN trimmed END AS cell",
        f"*, CASE WHEN is_plain THEN false ELSE {has_affix} END AS has_affix",
        f"*, if(has_affix, {_strip_affixes('cell')}, cell) AS numeral",
    ]
    return reduce(lambda inner, fields: f"(SELECT {fields} FROM {inner})", projections, cells)


def match_number(decimal: str) -> str:
    """Return the condition that a normalized cell is a number with this key of `DECIMAL_MARKS`."""
    return match_pattern("numeral", _build_number_pattern(decimal))


def extract_unit() -> str:
    """Return a normalized cell's currency sign or unit, or the empty string."""
    unit = _trim_spaces(f"regexp_extract(cell, {quote_literal(_UNIT_PATTERN)})")
    return f"if(has_affix, {unit}, '')"


def parse_value(notation: str) -> str:
    """Return a normalized cell's value as a DOUBLE, or NULL if it does not parse.

    Args:
        notation: a key of `DECIMAL_MARKS` for a number, or of `DATE_ORDERS` for a date. A date
            gives seconds since 1970 in UTC, and a time alone gives seconds since midnight.
    """
    return _parse_date(notation) if notation in DATE_ORDERS else _parse_number("numeral", notation)


def _match_any(cell: str, words: Sequence[str]) -> str:
    return f"list_contains([{', '.join(map(quote_literal, words))}], lower({cell}))"


def _trim_spaces(cell: str) -> str:
    return f"trim({cell}, {quote_literal(_SPACES)})"


def _convert_full_width(cell: str) -> str:
    """Replace East Asian full-width digits and marks with their ASCII forms."""
    converted = f"translate({cell}, '０１２３４５６７８９．，％－', '0123456789.,%-')"
    return f"if(strlen({cell}) = length({cell}), {cell}, {converted})"


def _strip_affixes(cell: str) -> str:
    without_unit = f"regexp_replace({cell}, {quote_literal(_UNIT_PATTERN)}, '')"
    return rf"regexp_replace({without_unit}, '^\((.*)\)$', '-\1')"


def _get_thousands_separators(decimal_mark: str) -> str:
    return _THOUSANDS_SEPARATORS + ".,".replace(decimal_mark, "")


def _build_number_pattern(decimal: str) -> str:
    mark = DECIMAL_MARKS[decimal]
    integer = rf"(\d+|[1-9]\d{{0,2}}([{_get_thousands_separators(mark)}]\d{{3}})+)"
    return rf"[-+−]?({integer}([{mark}]\d*)?|[{mark}]\d+)([eE][-+]?\d+)?[{_SPACES}]*%?"


def _parse_number(cell: str, decimal: str) -> str:
    mark, converted = DECIMAL_MARKS[decimal], _convert_full_width(cell)
    # `translate` deletes the characters for which it has no replacement.
    characters = quote_literal(f"{mark}−%{_get_thousands_separators(mark)}{_SPACES}")
    canonical = f"translate({converted}, {characters}, '.-')"
    # The first case is a fast path for plain numbers.
    return f"""CASE
        WHEN regexp_full_match({cell}, '-?\\d+([{mark}]\\d+)?')
        THEN replace({cell}, ',', '.')::DOUBLE
        WHEN {match_pattern(_trim_spaces(converted), _build_number_pattern(decimal))}
        THEN TRY_CAST({canonical} AS DOUBLE) / if(contains({converted}, '%'), 100, 1)
    END"""


def _parse_date(order: str) -> str:
    def parse_formats(cell: str, date_formats: Sequence[str]) -> str:
        formats = (quote_literal(date + time) for time in _TIME_FORMATS for date in date_formats)
        spaced = f"regexp_replace({cell}, '[-/., ]+', ' ', 'g')"
        return f"epoch(try_strptime({spaced}, [{', '.join(formats)}]))"

    # %y comes first, because %Y would read 24 as the year 24.
    day_formats = (DATE_ORDERS[order], *_MONTH_NAME_FORMATS)
    year_last_formats = [f"{day} {year}" for day in day_formats for year in ("%y", "%Y")]
    year_last_pattern = rf"{_DAY_OR_MONTH_PATTERN}[-/. ]+{_DAY_OR_MONTH_PATTERN}[-/., ]+\d\d.*"
    parsers = {
        r"\d{4}-\d\d-\d\d( [\d:.]+)?": "epoch(TRY_CAST(cell AS TIMESTAMP))",
        r"\d{4}-\d\d?-\d\d?([ T]\d[^PpAa]*)?": "epoch(TRY_CAST(cell AS TIMESTAMPTZ))",
        r"\d{4}[-/.]\d\d?[-/.]\d.*": parse_formats("cell", ["%Y %m %d"]),
        r"\d{4}-\d\d": parse_formats("cell", ["%Y %m"]),
        r"\d+:\d\d(:\d\d(\.\d+)?)?": "epoch(TRY_CAST(cell AS INTERVAL))",
        r"\d\d?:[\d:]+ [AaPp][Mm]": parse_formats("'1970 ' || cell", ["%Y"]),
        year_last_pattern: parse_formats("cell", year_last_formats),
    }
    cases = " ".join(
        f"WHEN {match_pattern('cell', pattern)} THEN {parser}"
        for pattern, parser in parsers.items()
    )
    return f"CASE WHEN NOT regexp_matches(cell, '[-/.: ].*\\d') THEN NULL {cases} END"
