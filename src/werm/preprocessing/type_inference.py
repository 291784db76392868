"""Infer whether each text column holds numbers, dates or categories, and in which notation.

Types are inferred once, on the training rows. Other rows must have the same types, but can have
another decimal mark or date order.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from werm.errors import WermError
from werm.preprocessing.cell_source import CellSource
from werm.preprocessing.cell_sql import (
    CURRENCY_PATTERN,
    DATE_ORDERS,
    DECIMAL_MARKS,
    extract_unit,
    match_number,
    match_pattern,
    normalize_cells,
    parse_value,
    quote_literal,
)
from werm.preprocessing.coding import get_min_level_count
from werm.preprocessing.column_types import ColumnSpec
from werm.preprocessing.screening import has_entity_key_name, has_row_id_name
from werm.utils.messages import format_items

_MAX_CODE_COUNT = 30
_MIN_ALPHANUMERIC_CODE_COUNT = 10
# Amounts in these currencies have a decimal point and at most two decimals.
_POINT_CURRENCIES = {"$", "£", "usd", "gbp"}

_NOTATION_FIELDS = f"""
    {match_number("point")} AS fits_point, {match_number("comma")} AS fits_comma,
    {extract_unit()} AS unit
"""
# A quantity is a number with a unit other than a currency, such as 12 kg.
_TYPE_FIELDS = f"""
    fits_point OR fits_comma AS is_numeric,
    if(unit = '', false, is_numeric AND NOT {match_pattern("unit", CURRENCY_PATTERN)})
        AS is_quantity,
    is_numeric AND NOT is_quantity AS is_number,
    if(is_numeric, NULL, {parse_value("day first")}) AS day_first,
    if(is_numeric, NULL, {parse_value("month first")}) AS month_first,
    is_numeric AND contains(numeral, '%') AS is_percentage
"""
# The aggregate that computes each field of `_ColumnProfile`.
_PROFILE_AGGREGATES = {
    "value_count": "sum(row_count)",
    "number_count": "sum(is_number::INT * row_count)",
    "quantity_count": "sum(is_quantity::INT * row_count)",
    "date_count": "sum((coalesce(day_first, month_first) NOTNULL)::INT * row_count)",
    "parsed_counts": """{
        'point': sum(fits_point::INT * row_count), 'comma': sum(fits_comma::INT * row_count),
        'day first': sum((day_first NOTNULL)::INT * row_count),
        'month first': sum((month_first NOTNULL)::INT * row_count)}""",
    "ambiguous_counts": """{
        '.': count_if(fits_point AND fits_comma AND contains(numeral, '.')),
        ',': count_if(fits_point AND fits_comma AND contains(numeral, ',')),
        'date': coalesce(count_if(day_first != month_first), 0)}""",
    "units": """list_sort(list_distinct([
        min(if(is_numeric AND unit != '', lower(unit), NULL)),
        max(if(is_numeric AND unit != '', lower(unit), NULL))]))""",
    "has_one_non_number": """
        min(if(is_number, NULL, lower(cell))) = max(if(is_number, NULL, lower(cell)))
        AND min(if(is_number, cell, NULL)) != max(if(is_number, cell, NULL))""",
    "has_digit_codes": r"""
        bool_and(is_plain AND fits_point AND fits_comma) AND min(strlen(cell)) = max(strlen(cell))
        AND regexp_full_match(min(cell), '0\d+|\d{16,}')""",
    "percentage_count": "count_if(is_percentage)",
    "non_percentage_count": "count_if(is_numeric AND NOT is_percentage AND numeral != '0')",
    "has_dotted_dates": "count_if(day_first != month_first AND contains(cell[:3], '.')) > 0",
}


class _ColumnProfile(NamedTuple):
    """Statistics of a column's non-missing cells.

    Attributes:
        parsed_counts: the cells that parse with each decimal mark and each date order.
        ambiguous_counts: for "." and ",", the numbers that contain it and parse with both decimal
            marks. For "date", the dates whose value depends on the order.
        units: the first and the last unit in sorted order, or none.
        has_one_non_number: whether there are several distinct numbers and one other value.
        has_digit_codes: whether all cells are digits of one length, with leading zeros or with more
            digits than a float holds.
        non_percentage_count: the numbers other than 0 that have no % sign.
        has_dotted_dates: whether ambiguous dates are written as 01.02.2024.
    """

    value_count: int
    number_count: int
    quantity_count: int
    date_count: int
    parsed_counts: dict[str, int]
    ambiguous_counts: dict[str, int]
    units: list[str]
    has_one_non_number: bool
    has_digit_codes: bool
    percentage_count: int
    non_percentage_count: int
    has_dotted_dates: bool


_EMPTY_PROFILE = _ColumnProfile(0, 0, 0, 0, {}, {}, [], False, False, 0, 0, False)


def infer_column_types(
    source: CellSource, names: Sequence[str], categories: Collection[str]
) -> dict[str, ColumnSpec]:
    """Infer the type and notation of training columns.

    Args:
        source: the training rows. Its notes gain the numeric-looking columns that stay text.
        names: the columns to infer.
        categories: the columns that are categories regardless of their cells.

    Returns:
        The specification of each of `names`.

    Raises:
        WermError: if a cell of a number or date column is invalid or ambiguous.
    """
    profiles = _profile_columns(source, [name for name in names if name not in categories])
    specs = dict.fromkeys(names, ColumnSpec("category"))
    specs |= {name: _infer_type(source, name, profile) for name, profile in profiles.items()}

    code_names, mixed_names = [], []
    for name, profile in profiles.items():
        if specs[name].column_type != "category":
            continue
        if profile.has_digit_codes:
            code_names.append(repr(name))
        elif profile.number_count + profile.quantity_count > profile.value_count / 10:
            mixed_names.append(repr(name))
    for text_names, reason in (
        (code_names, "they are codes with leading zeros or over 15 digits"),
        (mixed_names, "only some cells are numbers"),
    ):
        if text_names:
            source.notes.append(
                f"{source.path}: {format_items(text_names)} read as text, since {reason}."
            )

    if not source.is_file:
        fix = "Replace it, with NaN if it is unknown, or give the column the dtype category."
    elif source.options.prefix.startswith("-"):
        fix = "Correct the cell, or leave it blank if the value is unknown."
    else:
        fix = (
            "Correct the cell, list it in dataset.missing_values, or name the column in "
            "dataset.categories or dataset.ignore."
        )
    return _resolve_notations(source, specs, profiles, fix)


def match_column_types(
    source: CellSource, training_specs: Mapping[str, ColumnSpec], training_separator: str
) -> dict[str, ColumnSpec]:
    """Check new rows against the training types, and infer their notation.

    Args:
        source: the new rows.
        training_specs: the result of `infer_column_types`.
        training_separator: the training file's field separator. Ambiguous numbers take the
            training decimal mark only if `source` has the same separator.

    Returns:
        The specification of each column in `source`.

    Raises:
        WermError: if a cell is invalid or ambiguous, or has another unit than in training.
    """
    source.load_columns(list(training_specs))
    names = [name for name, spec in training_specs.items() if spec.column_type != "category"]
    profiles = _profile_columns(source, names)
    has_same_separator = training_separator == source.separator
    priors = {
        name: spec if has_same_separator or spec.column_type == "date" else spec._replace(format="")
        for name, spec in training_specs.items()
    }
    specs = _resolve_notations(source, priors, profiles, "Correct the cell or leave it blank.")
    for name, profile in profiles.items():
        training_unit, unit = training_specs[name].unit, specs[name].unit
        # A spreadsheet drops a unit and keeps the value, but 12 can mean 12% or 1200%.
        changes_scale = "%" in (training_unit, unit) and (profile.non_percentage_count or unit)
        if training_unit != unit and (changes_scale or (training_unit and unit)):
            expected = f"with {training_unit}" if training_unit else "without %"
            message = f"but in training it was written {expected}. Write it the same way."
            raise _build_error(source, name, "numeral != '0'", message)
    return specs


def infer_number_notation(source: CellSource, name: str) -> str:
    """Return the decimal mark, "point" or "comma", of a column that must hold numbers."""
    specs, profiles = {name: ColumnSpec("number")}, _profile_columns(source, [name])
    return _resolve_notations(source, specs, profiles, "Correct or remove the row.")[name].notation


def _classify_cells(source: CellSource, names: Sequence[str]) -> str:
    """Return a relation of normalized cells with `_NOTATION_FIELDS` and `_TYPE_FIELDS`."""
    cells = normalize_cells(source.select_cells(names), source.options.missing_values)
    return f"(SELECT *, {_TYPE_FIELDS} FROM (SELECT *, {_NOTATION_FIELDS} FROM {cells}))"


def _profile_columns(source: CellSource, names: Sequence[str]) -> dict[str, _ColumnProfile]:
    """Profile any number of columns with one query."""
    if not names:
        return {}
    aggregates = ", ".join(_PROFILE_AGGREGATES[field] for field in _ColumnProfile._fields)
    rows = source.fetch_rows(
        f"SELECT column_index, {aggregates} FROM {_classify_cells(source, names)} "
        "WHERE cell NOTNULL GROUP BY column_index"
    )
    profiles = {index: _ColumnProfile(*values) for index, *values in rows}
    return {name: profiles.get(index, _EMPTY_PROFILE) for index, name in enumerate(names)}


def _build_error(source: CellSource, name: str, condition: str, message: str) -> WermError:
    """Return an error about the first cell that meets an SQL condition on `_classify_cells`."""
    cells = _classify_cells(source, [name])
    query = f"SELECT coalesce(cell NOTNULL AND ({condition}), false) FROM {cells}"
    return source.build_cell_error(name, source.fetch_array(query), message)


def _infer_type(source: CellSource, name: str, profile: _ColumnProfile) -> ColumnSpec:
    value_count, half_count = profile.value_count, profile.value_count / 2
    if profile.date_count > half_count:
        # Of the seasons 2011-12 and 2012-13, only the first parses as a month.
        is_category = _holds_codes(source, name, value_count, value_count - profile.date_count)
        return ColumnSpec("category" if is_category else "date")
    has_key_name = has_row_id_name(name) or has_entity_key_name(name)
    if profile.has_digit_codes or (has_key_name and profile.number_count < value_count):
        return ColumnSpec("category")
    has_unit = profile.quantity_count > half_count and len(profile.units) == 1
    is_numeric = has_unit or profile.number_count >= half_count or profile.has_one_non_number
    unparsed_count = value_count - profile.number_count - profile.quantity_count * has_unit
    if is_numeric and not _holds_codes(source, name, value_count, unparsed_count):
        return ColumnSpec("number", unit=profile.units[0] if has_unit else "")
    return ColumnSpec("category")


def _holds_codes(source: CellSource, name: str, value_count: int, unparsed_count: int) -> bool:
    """Return whether the cells that do not parse are category codes rather than errors.

    They are if they recur among a few values (0, 1, 2, 3+), or are many and alphanumeric (PC 175).
    """
    if unparsed_count < max(2, get_min_level_count(value_count)):
        return False
    is_alphanumeric = match_pattern("cell", r"\pL.*\d.*") + " AND NOT is_numeric"
    distinct_count, alphanumeric_count = source.fetch_row(
        f"SELECT count(DISTINCT cell), count(DISTINCT if({is_alphanumeric}, cell, NULL)) "
        f"FROM {_classify_cells(source, [name])}"
    )
    is_discrete = distinct_count <= min(_MAX_CODE_COUNT, value_count / 3)
    min_alphanumeric_count = max(_MIN_ALPHANUMERIC_CODE_COUNT, distinct_count / 10)
    return is_discrete or alphanumeric_count >= min_alphanumeric_count


def _resolve_notations(
    source: CellSource, specs: dict[str, ColumnSpec], profiles: dict[str, _ColumnProfile], fix: str
) -> dict[str, ColumnSpec]:
    """Validate every cell, and return `specs` with each column's format and unit.

    An ambiguous column takes its format in `specs`, unless an unambiguous column contradicts its
    own. Otherwise it takes the format on which the unambiguous columns agree.
    """
    profiles = {name: profile for name, profile in profiles.items() if profile.value_count}
    date_orders = {
        name: _list_date_orders(source, name, profile, fix)
        for name, profile in profiles.items()
        if specs[name].column_type == "date"
    }
    decimal_marks = {
        name: _list_decimal_marks(source, name, profile, specs[name].unit, fix)
        for name, profile in profiles.items()
        if specs[name].column_type == "number"
    }
    resolved = dict(specs)
    for candidates, choose in ((date_orders, _choose_order), (decimal_marks, _choose_mark)):
        certain = {name: formats[0] for name, formats in candidates.items() if len(formats) == 1}
        consensus = min(certain.values()) if len(set(certain.values())) == 1 else ""
        follows_specs = all(specs[name].format in ("", certain[name]) for name in certain)
        for name in candidates:
            profile, spec = profiles[name], specs[name]
            default = spec.format if spec.format and follows_specs else consensus
            resolved[name] = ColumnSpec(
                spec.column_type,
                certain.get(name) or choose(source, name, profile, default),
                "%" if profile.percentage_count else "".join(profile.units),
            )
    return resolved


def _list_date_orders(
    source: CellSource, name: str, profile: _ColumnProfile, fix: str
) -> list[str]:
    """Return the orders that parse every cell, or raise if there is none."""
    if profile.date_count < profile.value_count:
        message = f"which is not a date such as 2024-12-31. {fix}"
        raise _build_error(source, name, "coalesce(day_first, month_first) ISNULL", message)
    counts = profile.parsed_counts
    if orders := [order for order in DATE_ORDERS if counts[order] == profile.value_count]:
        return orders
    majority_order = max(DATE_ORDERS, key=lambda order: counts[order])
    message = f"but other rows have the {majority_order}. Write all as year-month-day."
    raise _build_error(source, name, f"{majority_order.replace(' ', '_')} ISNULL", message)


def _choose_order(source: CellSource, name: str, profile: _ColumnProfile, default: str) -> str:
    if default or not profile.ambiguous_counts["date"]:
        return default
    if profile.has_dotted_dates:
        return "day first"
    message = "which could have the day or the month first. Write the dates as year-month-day."
    raise _build_error(source, name, "day_first != month_first", message)


def _list_decimal_marks(
    source: CellSource, name: str, profile: _ColumnProfile, unit: str, fix: str
) -> list[str]:
    """Return the decimal marks that parse every cell, or raise if there is none."""
    if profile.number_count + profile.quantity_count * bool(unit) < profile.value_count:
        condition = "NOT is_numeric" if unit else "NOT is_number"
        raise _build_error(source, name, condition, f"which is not a number. {fix}")
    if len(profile.units) > 1:
        message = f"but other rows are in {profile.units[0]}. Use one unit throughout."
        condition = f"lower(unit) = {quote_literal(profile.units[1])}"
        raise _build_error(source, name, condition, message)
    if profile.percentage_count and profile.non_percentage_count:
        message = "but others are percentages. Write all with % or none."
        raise _build_error(source, name, "NOT is_percentage AND numeral != '0'", message)

    counts = profile.parsed_counts
    marks = [mark for mark in DECIMAL_MARKS if counts[mark] == profile.value_count]
    if not marks:
        majority_mark = max(DECIMAL_MARKS, key=lambda mark: counts[mark])
        message = "but other rows have another decimal mark. Use a point or a comma throughout."
        raise _build_error(source, name, f"NOT fits_{majority_mark}", message)
    decimal = source.options.decimal
    if decimal and (source.is_delimited or profile.ambiguous_counts[","]):
        if decimal not in marks:
            option = source.options.format_option("decimal")
            message = f"which is not a number with {option}={decimal}. Change either."
            raise _build_error(source, name, f"NOT fits_{decimal}", message)
        return [decimal]
    # A single 12,5 must not turn every 1.234 of a comma-separated file into 1234.
    conventional_mark = "comma" if source.separator == ";" else "point"
    if (
        conventional_mark not in marks
        and profile.ambiguous_counts[DECIMAL_MARKS[conventional_mark]]
    ):
        raise _build_ambiguous_mark_error(source, name)
    return marks


def _choose_mark(source: CellSource, name: str, profile: _ColumnProfile, default: str) -> str:
    has_ambiguous_point, has_ambiguous_comma = (profile.ambiguous_counts[mark] for mark in ".,")
    if not (has_ambiguous_point or has_ambiguous_comma):
        return default
    if default and (source.is_delimited or not source.is_file):
        return default
    # In a semicolon-separated file, 1.234 can mean 1234.
    has_semicolons = source.separator == ";"
    if not (has_ambiguous_point or has_semicolons) and set(profile.units) & _POINT_CURRENCIES:
        return "point"
    if has_ambiguous_comma or has_semicolons:
        raise _build_ambiguous_mark_error(source, name)
    return "point"


def _build_ambiguous_mark_error(source: CellSource, name: str) -> WermError:
    option = source.options.format_option("decimal")
    message = "whose mark could be a decimal mark or a thousands separator. " + (
        f"Set the decimal mark with {option}=point or {option}=comma."
        if source.is_file
        else "Convert the column to numbers."
    )
    condition = "fits_point AND fits_comma AND regexp_matches(numeral, '[.,]')"
    return _build_error(source, name, condition, message)
