"""`dataset.target`: the population's proportions of a user's strata or classes."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from werm.data.dataset import SINGLE_STRATUM
from werm.data.tables.reader import open_rows, open_table
from werm.data.tables.table import Table
from werm.data.tables.targets import match_strata, read_strata, read_target_proportions
from werm.errors import WermError
from werm.preprocessing.cell_source import ReadOptions
from werm.preprocessing.labels.classes import ClassIndex
from werm.preprocessing.normalization import normalize_category
from werm.utils.messages import format_items, format_suggestion

# A mapping from names to proportions or counts, or the path of a table of them.
Target = dict[Any, Any] | str | None


class Strata(NamedTuple):
    """The strata of several tables.

    Attributes:
        indices: for each table, each row's index into `names`.
        proportions: of each stratum in the target population, NaN if unknown.
    """

    indices: list[np.ndarray]
    names: tuple[str, ...]
    proportions: np.ndarray


def read_class_proportions(
    target: Target, column: str, classes: ClassIndex, options: ReadOptions, notes: list[str]
) -> np.ndarray:
    """Return each class's proportion in the target population, or NaN if `target` is None.

    Args:
        column: the column of a target file that has the class names.
        notes: receives any notes for the user.
    """
    if target is None:
        return np.full(len(classes.names), np.nan)
    with _open_target(target, [column], options, notes) as table:
        observed: list[tuple[str, ...]] = [(name,) for name in classes.names]
        listed, proportions = read_target_proportions(table, [column], observed, notes)
        labels = [classes.find_class(name) for (name,) in listed]
        if None in labels:
            (name,) = listed[row := labels.index(None)]
            raise WermError(
                f"{table.locate_row(row)}: {name!r} is not a class. "
                f"{format_suggestion(name, classes.names)} For the proportions of strata, name "
                "their column as dataset.strata."
            )
        if missing := [name for label, name in enumerate(classes.names) if label not in labels]:
            raise WermError(
                f"{table.path} gives no proportion for the class "
                f"{format_items(map(repr, missing))}. Give one for each class."
            )
    return np.bincount(np.array(labels), proportions) / proportions.sum()


def read_table_strata(
    tables: Sequence[Table], columns: Sequence[str], target: Target, notes: list[str]
) -> Strata:
    """Read the strata, which are the distinct combinations of values in `columns`.

    With a `target`, the strata are those that it lists. Otherwise they are those that occur in any
    of the `tables`. Notes for the user are appended to `notes`.
    """
    if not columns:
        indices = [np.zeros(table.row_count, np.int64) for table in tables]
        return Strata(indices, SINGLE_STRATUM, np.ones(1))
    if target is None:
        return _collect_strata(tables, columns)
    with _open_target(target, columns, tables[0].options, notes) as target_table:
        matches = [match_strata(table, target_table, columns) for table in tables]
    notes += dict.fromkeys(note for match in matches for note in match.notes)
    names, proportions = tuple(matches[0].names), matches[0].proportions
    return Strata([match.codes for match in matches], names, proportions / proportions.sum())


def _collect_strata(tables: Sequence[Table], columns: Sequence[str]) -> Strata:
    """Return the sorted union of the tables' strata, each named by its first spelling."""
    table_strata = [read_strata(table, columns) for table in tables]
    normalize = partial(normalize_category, case_sensitive=bool(tables[0].options.case_sensitive))
    name_by_key: dict[tuple[str, ...], str] = {}
    for cells in (cells for _, distinct in table_strata for cells in distinct):
        name_by_key.setdefault(tuple(map(normalize, cells)), " / ".join(cells))
    index_by_key = {key: index for index, key in enumerate(sorted(name_by_key))}
    indices = [
        np.array([index_by_key[tuple(map(normalize, cells))] for cells in distinct])[codes]
        for codes, distinct in table_strata
    ]
    names = tuple(name_by_key[key] for key in index_by_key)
    return Strata(indices, names, np.full(len(names), np.nan))


@contextmanager
def _open_target(
    target: dict[Any, Any] | str, columns: Sequence[str], options: ReadOptions, notes: list[str]
) -> Iterator[Table]:
    """Open a target file, or a mapping as an equivalent table."""
    if isinstance(target, str):
        with open_table(Path(target).expanduser(), columns, options) as table:
            notes += table.notes
            yield table
        return
    rows = [[*str(key).rsplit("/", len(columns) - 1), str(value)] for key, value in target.items()]
    if not rows or any(len(row) <= len(columns) for row in rows):
        raise WermError(
            f"dataset.target must give a proportion for each {'/'.join(columns)}, with a slash "
            "between the values of several columns, or be the path of a file of proportions."
        )
    with open_rows("dataset.target", [*columns, "its proportion"], rows) as table:
        yield table
