"""Read a table of target proportions, and match another table's rows to its strata."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from werm.data.tables.table import MAX_CATEGORY_COUNT, Table
from werm.errors import WermError
from werm.preprocessing.cell_sql import quote_literal
from werm.preprocessing.normalization import (
    normalize_category,
    normalize_text,
    require_unambiguous_case,
)
from werm.stats.proportions import SUM_TOLERANCE
from werm.utils.messages import format_items, format_suggestion

# One cell for each column that defines the strata.
Stratum = tuple[str, ...]

_TOTAL_PATTERN = re.compile(r"((grand )?totals?|sum|all|overall):?")


class MatchedStrata(NamedTuple):
    """A table's rows, matched to the target's strata.

    Attributes:
        codes: each row's index into `names` and `proportions`, of shape (rows,).
        names: the target's strata.
        proportions: their proportions or counts, not normalized.
        notes: messages for the user.
    """

    codes: np.ndarray
    names: list[str]
    proportions: np.ndarray
    notes: list[str]


class TargetRows(NamedTuple):
    """The rows of a target table that give one distribution, before validation.

    Attributes:
        column: the column of proportions.
        indices: the rows' numbers in `table`.
        strata, proportions: their values.
        variable: their variable's name, if `table` is a file of margins.
    """

    table: Table
    column: str
    indices: list[int]
    strata: list[Stratum]
    proportions: np.ndarray
    variable: str = ""

    @property
    def message_suffix(self) -> str:
        """The words that identify the variable in a message."""
        return f" of {self.variable}" if self.variable else ""


def read_target_proportions(
    target: Table, columns: Sequence[str], observed_strata: list[Stratum], notes: list[str]
) -> tuple[list[Stratum], np.ndarray]:
    """Read a table that has one row for each stratum.

    Args:
        target: has `columns`, and either one other column or one named "share".
        columns: the columns that define the strata.
        observed_strata: the sample's strata. A last row of totals is skipped unless it is one.
        notes: gains messages for the user.

    Returns:
        The strata, and their proportions or counts, which are not normalized.
    """
    return _validate_target_rows(
        _read_target_rows(target, columns), columns, observed_strata, notes
    )


def read_strata(table: Table, columns: Sequence[str]) -> tuple[np.ndarray, list[Stratum]]:
    """Return each row's stratum code, and each code's cells in `columns`.

    Raises:
        WermError: if a cell is blank, or common values differ only in letter case.
    """
    codes, strata = _factorize_strata(table, columns)
    _reject_blank_strata(table, columns, codes, strata)
    _check_letter_case(table, columns, codes, strata, target_strata=[])
    return codes, strata


def match_strata(table: Table, target: Table, columns: Sequence[str]) -> MatchedStrata:
    """Match each row of a table to a stratum of the target, exactly or in another spelling.

    Args:
        table: the sample.
        target: the proportions, as for `read_target_proportions`.
        columns: the columns that define the strata in both tables.

    Raises:
        WermError: if a row's stratum is blank, ambiguous or not in the target.
    """
    return match_target_rows(table, _read_target_rows(target, columns), columns)


def match_target_rows(table: Table, target: TargetRows, columns: Sequence[str]) -> MatchedStrata:
    """Apply `match_strata` to some rows of a target table."""
    notes: list[str] = []
    codes, strata = _factorize_strata(table, columns)
    _reject_blank_strata(table, columns, codes, strata)
    target_strata, proportions = _validate_target_rows(target, columns, strata, notes)
    _check_letter_case(table, columns, codes, strata, target_strata)
    names = list(map(_format_stratum, target_strata))
    indices = _find_target_indices(strata, target_strata, bool(table.options.case_sensitive))
    if (is_unknown := indices < 0).any():
        unknown = (repr(_format_stratum(strata[index])) for index in np.flatnonzero(is_unknown))
        row = int(is_unknown[codes].argmax())
        suggestion = format_suggestion(repr(_format_stratum(strata[codes[row]])), map(repr, names))
        raise WermError(
            f"{table.locate_row(row)}: {target.table.path} gives no proportion for "
            f"{format_items(unknown)}{target.message_suffix}. {suggestion} Correct the spelling, "
            "or add a row with its proportion, which can be 0."
        )
    if respellings := [
        f"{_format_stratum(stratum)!r} as {names[index]!r}"
        for stratum, index in zip(strata, indices, strict=True)
        if stratum != target_strata[index]
    ]:
        notes.append(f"{table.path}: counted {format_items(respellings)}.")
    return MatchedStrata(indices.take(codes), names, proportions, notes)


def is_total_label(cell: str) -> bool:
    """Return whether a cell is blank, or is a word such as "Total"."""
    return not cell or bool(_TOTAL_PATTERN.fullmatch(normalize_text(cell)))


def reject_total_row(table: Table) -> None:
    """Raise if the last row is a spreadsheet's totals, which would be read as a large outlier."""
    if not table.is_delimited or table.row_count < 3:
        return
    last_row = table.row_count - 1
    cells = table.fetch_row(f"FROM cells OFFSET {last_row}")
    index, cell = next((index, cell) for index, cell in enumerate(cells) if cell and cell.strip())
    count_query = f"SELECT count(*) FROM cells WHERE c{index} = {quote_literal(cell)}"
    if _TOTAL_PATTERN.fullmatch(normalize_text(cell)) and table.fetch_row(count_query) == (1,):
        raise WermError(
            f"{table.locate_row(last_row)}: the last row begins with {cell!r}, as a row of totals "
            "does. Remove it, or move it up if it is a data row."
        )


def find_proportion_column(target: Table, columns: Sequence[str]) -> str:
    """Return the only column besides `columns`, or else the one named "share"."""
    strata_indices = set(map(target.get_column_index, columns))
    names = [
        name
        for index, name in enumerate(target.header)
        if index not in strata_indices and name.strip()
    ]
    if not names:
        raise WermError(f"{target.path} has no column of proportions. Add one named 'share'.")
    candidates = [name for name in names if normalize_text(name) == "share"] or names
    if len(candidates) > 1:
        raise WermError(
            f"{target.path} could have its proportions in any of "
            f"{format_items(map(repr, candidates))}. Rename the right column to 'share'."
        )
    return candidates[0]


def _read_target_rows(target: Table, columns: Sequence[str]) -> TargetRows:
    if target.row_count > MAX_CATEGORY_COUNT:
        raise WermError(
            f"{target.path} has {target.row_count:,} strata, and the limit is "
            f"{MAX_CATEGORY_COUNT:,}. Merge them into fewer."
        )
    column = find_proportion_column(target, columns)
    proportions = target.read_numbers(column)
    codes, distinct_strata = _factorize_strata(target, columns)
    strata = [distinct_strata[code] for code in codes]
    return TargetRows(target, column, list(range(len(strata))), strata, proportions)


def _validate_target_rows(
    rows: TargetRows, columns: Sequence[str], observed_strata: list[Stratum], notes: list[str]
) -> tuple[list[Stratum], np.ndarray]:
    target, column, indices, strata, proportions, _ = rows
    suffix = rows.message_suffix
    if (is_negative := proportions < 0).any():
        mask = np.isin(np.arange(target.row_count), np.compress(is_negative, indices))
        raise target.build_cell_error(column, mask, "but a proportion must be at least 0.")
    if not proportions.any():
        raise WermError(
            f"{target.path} has no proportion{suffix} above 0. Give fractions, percentages or "
            "counts."
        )
    if _ends_with_total(strata, proportions, observed_strata):
        notes.append(f"{target.path}: the last row{suffix} is a total, and is skipped.")
        strata, proportions = strata[:-1], proportions[:-1]
    seen_strata = set()
    for row, stratum in zip(indices, strata, strict=False):
        if "" in stratum:
            raise WermError(
                f"{target.locate_row(row)}: {columns[stratum.index('')]} is blank, so the row has "
                "no stratum. Fill it in or remove the row."
            )
        if stratum in seen_strata:
            raise WermError(
                f"{target.locate_row(row)}: {_format_stratum(stratum)!r}{suffix} is listed twice. "
                "Give one proportion for each stratum, and name every column that defines the "
                "strata."
            )
        seen_strata.add(stratum)
    total, largest_row = proportions.sum(), indices[proportions.argmax()]
    is_relative = proportions.max() < 1 or "%" in target.read_cell(column, largest_row)
    if is_relative and abs(total - 1) > SUM_TOLERANCE:
        notes.append(
            f"{target.path}: the proportions{suffix} add up to {total:.1%}, and are scaled to 100%."
        )
    return strata, proportions


def _factorize_strata(table: Table, columns: Sequence[str]) -> tuple[np.ndarray, list[Stratum]]:
    """Return each row's code, and each code's stripped cells."""
    table.load_columns(columns)
    codes = np.zeros(table.row_count, np.int64)
    strata: list[Stratum] = [()]
    for name in columns:
        categories = table.read_categories(name)
        cells = [cell.strip() for cell in categories.cells]
        if strata == [()]:
            codes, strata = categories.codes, [(cell,) for cell in cells]
            continue
        # A pair code combines the code of the preceding columns with that of this column.
        codes = codes.astype(np.int64) * len(cells) + categories.codes
        pair_codes = np.unique(codes)
        codes = pair_codes.searchsorted(codes)
        if len(pair_codes) > MAX_CATEGORY_COUNT:
            raise WermError(
                f"{table.path} has over {MAX_CATEGORY_COUNT:,} combinations of "
                f"{format_items(columns)}, which is the limit. Use fewer columns, or merge their "
                "values."
            )
        strata = [(*strata[pair // len(cells)], cells[pair % len(cells)]) for pair in pair_codes]
    return codes, strata


def _reject_blank_strata(
    table: Table, columns: Sequence[str], codes: np.ndarray, strata: list[Stratum]
) -> None:
    for index, name in enumerate(columns):
        if (is_blank := np.array([not stratum[index] for stratum in strata])).any():
            message = "so the row has no stratum. Fill it in or remove the row."
            raise table.build_cell_error(name, is_blank[codes], message)


def _check_letter_case(
    table: Table,
    columns: Sequence[str],
    codes: np.ndarray,
    strata: list[Stratum],
    target_strata: list[Stratum],
) -> None:
    """Reject common values that differ only in letter case, unless the target lists them apart."""
    if table.options.case_sensitive is not None:
        return
    option = table.options.format_option("case_sensitive")
    row_counts = np.bincount(codes, minlength=len(strata)).tolist()
    for index, name in enumerate(columns):
        target_cells = {stratum[index] for stratum in target_strata}
        spelling_counts = Counter(map(normalize_category, target_cells))
        counts = Counter[str]()
        for stratum, row_count in zip(strata, row_counts, strict=True):
            counts[stratum[index]] += row_count
        merged_counts = {
            cell: count
            for cell, count in counts.items()
            if spelling_counts[normalize_category(cell)] < 2
        }
        require_unambiguous_case(merged_counts, f"The column {name!r} of {table.path}", option)


def _find_target_indices(
    strata: list[Stratum], target_strata: list[Stratum], case_sensitive: bool
) -> np.ndarray:
    """Return each stratum's exact match, or else its only match after normalization, or else -1."""
    exact_indices = {stratum: index for index, stratum in enumerate(target_strata)}
    normalized_indices = defaultdict(list)
    for stratum, index in exact_indices.items():
        normalized_indices[_normalize_stratum(stratum, case_sensitive)].append(index)

    def find_index(stratum: Stratum) -> int:
        if stratum in exact_indices:
            return exact_indices[stratum]
        matches = normalized_indices[_normalize_stratum(stratum, case_sensitive)]
        return matches[0] if len(matches) == 1 else -1

    return np.array(list(map(find_index, strata)))


def _ends_with_total(
    strata: list[Stratum], proportions: np.ndarray, observed_strata: list[Stratum]
) -> bool:
    last_stratum, total = strata[-1], proportions[-1]
    return (
        all(map(is_total_label, last_stratum))
        and abs(proportions[:-1].sum() - total) <= SUM_TOLERANCE * total
        and _normalize_stratum(last_stratum) not in map(_normalize_stratum, observed_strata)
    )


def _normalize_stratum(stratum: Stratum, case_sensitive: bool = False) -> Stratum:
    return tuple(normalize_category(cell, case_sensitive=case_sensitive) for cell in stratum)


def _format_stratum(stratum: Stratum) -> str:
    return " / ".join(stratum)
