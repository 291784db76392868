"""Read a file of margins, or a joint table, and match a table's rows to it."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from werm.data.tables.reader import open_table
from werm.data.tables.table import Table
from werm.data.tables.targets import (
    MatchedStrata,
    Stratum,
    TargetRows,
    find_proportion_column,
    is_total_label,
    match_strata,
    match_target_rows,
)
from werm.errors import WermError
from werm.preprocessing.cell_source import CellSource, ReadOptions
from werm.preprocessing.cell_sql import unnest_cells
from werm.preprocessing.normalization import TRAILING_MARKS, normalize_text
from werm.preprocessing.type_inference import infer_number_notation
from werm.stats.design_matrix import MEAN_LEVEL, Margin
from werm.stats.proportions import require_consistent_totals
from werm.utils.messages import format_items, format_suggestion

MARGIN_COLUMNS = ("variable", "level")

# Between the columns of a joint margin, and then between the parts of each of its levels.
_JOINT_SEPARATOR = re.compile("[:/*×]")


class TableMargins(NamedTuple):
    """A target's variables, matched to a table's rows.

    Attributes:
        calibrated: the variables to weight on.
        others: the other variables that the table has, whose balance is only reported.
    """

    calibrated: list[Margin]
    others: list[Margin]


class Weighting(NamedTuple):
    """A table's weights, and the variables for their standard errors and their balance.

    Attributes:
        margins, target_margins: the arguments of `estimate_mean`.
        compared: the variables of the balance table.
    """

    weights: np.ndarray
    margins: list[Margin]
    compared: list[Margin]
    target_margins: list[Margin] | None = None


class _Variable(NamedTuple):
    """A variable of a margins file.

    Attributes:
        name: its first spelling in the file.
        columns: the sample's columns that it consists of. Empty if the sample lacks one.
        rows: its rows in the file.
    """

    name: str
    columns: list[str]
    rows: list[int]


class _RowSubset(CellSource):
    """Some rows of a table, so that their numbers can have another notation than the others."""

    is_file = True

    def __init__(self, table: Table, rows: list[int]) -> None:
        super().__init__(table.path, table.options, table.database)
        self.is_delimited, self.separator = table.is_delimited, table.separator
        self._table, self._rows = table, sorted(rows)

    def load_columns(self, names: Sequence[str]) -> str:
        return f"(FROM {self._table.load_columns(names)} WHERE list_contains({self._rows}, rowid))"

    def select_cells(self, names: Sequence[str]) -> str:
        indices = list(map(self._table.get_column_index, names))
        return unnest_cells(self.load_columns(names), indices)

    def build_cell_error(self, name: str, mask: np.ndarray, message: str) -> WermError:
        table_mask = np.zeros(self._table.row_count, bool)
        table_mask[self._rows] = mask
        return self._table.build_cell_error(name, table_mask, message)


def read_margins(
    table: Table, target_path: Path, columns: Sequence[str], options: ReadOptions, notes: list[str]
) -> TableMargins:
    """Match a table to a file of margins or to a joint table, whichever `target_path` is.

    Args:
        table: the sample.
        target_path: has the columns variable, level and share, or else `columns` and a share.
        columns: the columns to weight on. If empty, all variables of a margins file are used.
        options: how to read `target_path`.
        notes: gains messages for the user.
    """
    with open_table(target_path, (), options, header_hints=[*columns, *MARGIN_COLUMNS]) as target:
        notes += target.notes
        if is_margins_table(target, columns):
            return match_margin_rows(table, target, columns, notes)
        if not columns:
            raise WermError(
                f"{target_path} lacks the columns variable and level of a file of margins. If it "
                "is a joint table, name the columns of its strata with --by."
            )
        strata = match_strata(table, target, columns)
    notes += strata.notes
    return TableMargins([_build_margin(" / ".join(columns), strata)], [])


def is_margins_table(target: Table, columns: Sequence[str] = ()) -> bool:
    """Return whether `target` lists margins. A table that has all of `columns` is a joint table."""
    if columns and all(map(target.has_column, columns)):
        return False
    return any(map(target.has_column, MARGIN_COLUMNS))


def match_margin_rows(
    table: Table, target: Table, columns: Sequence[str], notes: list[str]
) -> TableMargins:
    """Match a table to an open table with the columns variable, level and share.

    A variable is weighted on if all of its columns are among `columns`, or if that is empty.
    """
    share_column = find_proportion_column(target, MARGIN_COLUMNS)
    cells, codes = target.read_categories("level")
    levels = [cells[code].strip() for code in codes]
    variables = _read_variables(table, target)
    shares = _read_shares(target, share_column, variables)
    selected = _select_variables(table, target, variables, columns)

    def match_variable(variable: _Variable) -> tuple[Margin, float | None]:
        """Return the margin, and the total of its proportions or counts."""
        name, rows = " / ".join(variable.columns), variable.rows
        if (
            len(rows) == 1 == len(variable.columns)
            and normalize_text(levels[rows[0]]) == MEAN_LEVEL
        ):
            return Margin(name, [MEAN_LEVEL], table.read_numbers(name), shares[rows]), None
        strata = [_split_level(target, variable, row, levels[row]) for row in rows]
        target_rows = TargetRows(target, share_column, rows, strata, shares[rows], name)
        matched = match_target_rows(table, target_rows, variable.columns)
        notes.extend(matched.notes)
        return _build_margin(name, matched), float(matched.proportions.sum())

    table.load_columns([column for variable in selected for column in variable.columns])
    matches = list(map(match_variable, selected))
    try:
        require_consistent_totals({m.name: total for m, total in matches if total is not None})
    except WermError as error:
        raise WermError(f"{target.path}: {error}") from None

    others = []
    for variable in (variable for variable in variables if variable not in selected):
        try:
            _require_columns(table, target, variable)
            others.append(match_variable(variable)[0])
        except WermError as error:
            notes.append(f"The balance of {variable.name} is not shown. {error}")
    return TableMargins([margin for margin, _ in matches], others)


def read_base_weights(table: Table, column: str) -> np.ndarray:
    """Return a column of given weights, which must be non-negative numbers and not all 0."""
    weights = table.read_numbers(column)
    if (is_negative := weights < 0).any():
        message = "but a weight must be at least 0. Correct or remove the row."
        raise table.build_cell_error(column, is_negative, message)
    if not weights.any():
        raise WermError(f"{table.path}: every weight in {column} is 0. Give some above 0.")
    return weights


def _build_margin(name: str, strata: MatchedStrata) -> Margin:
    codes = strata.codes.astype(np.min_scalar_type(len(strata.names)))
    return Margin(name, strata.names, codes, strata.proportions / strata.proportions.sum())


def _read_variables(table: Table, target: Table) -> list[_Variable]:
    """Group the rows by variable. A blank cell continues the variable above, as in a report."""
    cells, codes = target.read_categories("variable")
    variables: dict[object, _Variable] = {}
    variable = None
    for row, code in enumerate(codes):
        if name := cells[code].strip():
            name = name if table.has_column(name) else name.rstrip(TRAILING_MARKS)
            parts = [name] if table.has_column(name) else _split_cell(name, name)
            indices = [table.get_column_index(part) for part in parts if table.has_column(part)]
            columns = [table.header[i] for i in indices] if len(indices) == len(parts) else []
            key = tuple(columns) or normalize_text(name)
            variable = variables.setdefault(key, _Variable(name, columns, []))
        if variable is None:
            raise WermError(f"{target.locate_row(row)}: variable is blank. Name a column.")
        variable.rows.append(row)
    return list(variables.values())


def _read_shares(target: Table, column: str, variables: list[_Variable]) -> np.ndarray:
    """Parse the variables that have percentages apart from the others, such as a mean."""
    cells, codes = target.read_categories(column)
    rows_by_notation: dict[bool, list[int]] = {}
    for variable in variables:
        has_percentage = any("%" in cells[code] for code in codes[variable.rows])
        rows_by_notation.setdefault(has_percentage, []).extend(variable.rows)
    shares = np.empty(target.row_count)
    for rows in rows_by_notation.values():
        subset = _RowSubset(target, rows)
        notation = infer_number_notation(subset, column)
        shares[sorted(rows)] = subset.parse_cells(subset.select_cells([column]), notation)
    if (is_invalid := ~np.isfinite(shares)).any():
        raise target.build_cell_error(column, is_invalid, "which is not a number. Fill it in.")
    return shares


def _select_variables(
    table: Table, target: Table, variables: list[_Variable], columns: Sequence[str]
) -> list[_Variable]:
    if not columns:
        for variable in variables:
            _require_columns(table, target, variable)
        return variables
    names = [table.header[table.get_column_index(column)] for column in columns]
    selected = [each for each in variables if each.columns and set(each.columns) <= set(names)]
    covered = {column for variable in selected for column in variable.columns}
    if missing := [name for name in names if name not in covered]:
        hint = format_suggestion(missing[0], (variable.name for variable in variables))
        raise WermError(
            f"{target.path} has no margin for {format_items(map(repr, missing))}. {hint} A joint "
            "margin is used only if all of its columns are weighted on."
        )
    return selected


def _require_columns(table: Table, target: Table, variable: _Variable) -> None:
    if not variable.columns:
        raise WermError(
            f"{target.locate_row(variable.rows[0])}: {variable.name!r} is not a column of "
            f"{table.path}. {format_suggestion(variable.name, table.header)}"
        )


def _split_level(target: Table, variable: _Variable, row: int, level: str) -> Stratum:
    column_count = len(variable.columns)
    if column_count == 1:
        return (level,)
    parts = _split_cell(level, variable.name)
    if len(parts) == 1 and is_total_label(level):
        parts += [""] * (column_count - 1)
    if len(parts) != column_count:
        raise WermError(
            f"{target.locate_row(row)}: the level {level!r} must have one part for each of the "
            f"{column_count} columns of {variable.name}. Separate both with the same one of : / "
            "and *, which no value contains."
        )
    return tuple(parts)


def _split_cell(cell: str, variable_name: str) -> list[str]:
    """Split a cell at the separator that the variable's name uses."""
    match = _JOINT_SEPARATOR.search(variable_name)
    return [part.strip() for part in cell.split(match[0])] if match else [cell]
