"""Read the key and time columns that `dataset.group` and `dataset.time` name in a user's files."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from werm.data.tables.schema import read_frame
from werm.data.tables.table import Table
from werm.errors import WermError
from werm.preprocessing.column_types import ColumnSpec
from werm.preprocessing.grouping import Grouping
from werm.preprocessing.keys import (
    MIN_ENTITY_COUNT,
    NO_GROUP,
    detect_grouping,
    group_by_columns,
    parse_times,
)
from werm.preprocessing.type_inference import infer_column_types, match_column_types

# A table, and the mask or slice of the rows to use.
TableSubset = tuple[Table, np.ndarray | slice]


def read_groupings(
    sample: Table,
    frame: pd.DataFrame,
    labels: np.ndarray,
    *,
    group: Sequence[str],
    time: Sequence[str],
    reserved: Sequence[str],
    positives: TableSubset | None,
    test: Table | None,
) -> tuple[Grouping, Grouping]:
    """Read or detect the entity and the time of each row.

    Args:
        sample: the training table.
        frame: the feature columns of the rows of `sample`, followed by those of `positives`.
        labels: the labels of the same rows, of shape (rows,).
        group: the key columns. An empty list detects the key, and ["none"] disables detection.
        time: the time column, or an empty list.
        reserved: columns that cannot be a key, such as the label and the strata.
        positives: the rows of a separate table of positives that are appended to `sample`.
        test: the test table.

    Returns:
        The groupings of the training rows and of the test rows.
    """
    subsets: list[TableSubset] = [(sample, slice(None)), *([positives] if positives else [])]
    reserved = [_get_header_name(sample, name) for name in reserved if sample.has_column(name)]
    if list(group) == [NO_GROUP]:
        grouping, key_names = Grouping(allows_detection=False), []
    elif group:
        key_names = [_get_header_name(sample, name) for name in group]
        grouping = group_by_columns(_read_text(subsets, key_names))
    else:
        ignored = _find_repeating_columns(sample, [*frame, *reserved])
        ignored_frame = _read_text(subsets, ignored).apply(_convert_numbers) if ignored else None
        candidates = frame.drop(columns=[name for name in reserved if name in frame])
        candidates = pd.concat([candidates.reset_index(drop=True), ignored_frame], axis=1)
        grouping, detected_names = detect_grouping(candidates, labels, ignored)
        key_names = list(map(str, detected_names[:1]))
    if time:
        grouping = replace(grouping, times=_read_times(subsets, time[0]))
    if not (test and key_names and all(map(test.has_column, key_names))):
        return grouping, Grouping()

    joint_ids = group_by_columns(_read_text([*subsets, (test, slice(None))], key_names)).group_ids
    assert joint_ids is not None
    train_ids, test_ids = np.split(joint_ids, [len(labels)])
    notes = []
    if overlap_count := np.count_nonzero(np.isin(test_ids, train_ids)):
        notes.append(
            f"{overlap_count:,} of the {test.row_count:,} test rows have a {key_names[0]!r} that "
            "occurs in training, so the test estimates are not those for new entities."
        )
    return grouping, Grouping(group_ids=test_ids, notes=tuple(notes))


def _get_header_name(table: Table, name: str) -> str:
    return table.header[table.get_column_index(name)]


def _find_repeating_columns(table: Table, excluded: Sequence[str]) -> list[str]:
    """Return the other columns that have enough distinct values to be a key, and some repeats."""
    names = [
        name
        for name, count in Counter(table.header).items()
        if name.strip() and count == 1 and name not in excluded
    ]
    if not names:
        return []
    fields = ", ".join(f"count(DISTINCT hash(c{table.get_column_index(name)}))" for name in names)
    distinct_counts = table.fetch_row(f"SELECT {fields} FROM {table.load_columns(names)}")
    return [
        name
        for name, count in zip(names, distinct_counts, strict=True)
        if MIN_ENTITY_COUNT <= count < table.row_count
    ]


def _read_text(subsets: Sequence[TableSubset], names: Sequence[str]) -> pd.DataFrame:
    """Concatenate the named columns of `subsets`. A column is blank in a table that lacks it."""
    frames = []
    for table, rows in subsets:
        specs = {name: ColumnSpec("category") for name in names if table.has_column(name)}
        frame = read_frame(table, specs) if specs else pd.DataFrame(index=range(table.row_count))
        frames.append(frame.reindex(columns=list(names), fill_value="").iloc[rows])
    return pd.concat(frames, ignore_index=True)


def _convert_numbers(column: pd.Series) -> pd.Series:
    """Return numbers if the column holds them, so that a measurement is not taken for a key."""
    codes, levels = pd.factorize(column)
    numbers = pd.to_numeric(np.asarray(levels, object), errors="coerce")
    is_numeric = np.isfinite(numbers).mean() > 0.9 and np.nanmax(np.abs(numbers)) < 2**53
    return pd.Series(numbers[codes]) if is_numeric else column


def _read_times(subsets: Sequence[TableSubset], name: str) -> np.ndarray:
    sample, _ = subsets[0]
    sample_specs = infer_column_types(sample, [_get_header_name(sample, name)], ())
    times = []
    for table, rows in subsets:
        if not table.has_column(name):
            raise WermError(f"dataset.time={name} is not a column of {table.path}. Add it there.")
        specs = sample_specs
        if table is not sample:
            specs = match_column_types(table, sample_specs, sample.separator)
        times.append(parse_times(read_frame(table, specs).iloc[rows, 0]))
    return np.concatenate(times)
