"""Read the labels of `dataset=table`: classes, flags, numbers or censored times."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from werm.data.datasets.outcomes import NumericOutcome
from werm.data.datasets.table_inputs import ColumnRoles, InputTables
from werm.data.tables.dialect import build_missing_column_error
from werm.data.tables.features import TableFeatures, match_header_names
from werm.data.tables.leakage import find_label_copies
from werm.data.tables.table import Table
from werm.errors import WermError
from werm.preprocessing.labels.classes import ClassIndex
from werm.preprocessing.labels.column import LabelColumn, LabelOptions
from werm.preprocessing.labels.meaning import POSITIVE, LabelMeaning
from werm.preprocessing.labels.parser import parse_labels
from werm.stats.censoring import FollowUp
from werm.utils.messages import format_items


class TableLabels(NamedTuple):
    """The labels of the training rows and of the test rows.

    Attributes:
        classes: None if the label column holds numbers or times.
        summary: a sentence for the user.
    """

    train: np.ndarray
    test: np.ndarray
    class_names: tuple[str, ...]
    summary: str
    classes: ClassIndex | None = None
    meaning: LabelMeaning = LabelMeaning()
    follow_ups: tuple[FollowUp | None, FollowUp | None] = (None, None)


def read_numeric_labels(tables: InputTables, outcome: NumericOutcome) -> TableLabels:
    """Read a label column of numbers or of censored times."""
    train, follow_up = outcome.read_labels(tables.sample)
    if not outcome.classes and len(np.unique(train[~np.isnan(train)])) < 2:
        raise WermError(
            f"The column {outcome.label!r} of {tables.sample.path} has fewer than two distinct "
            "values, so there is nothing to predict. Check dataset.label."
        )
    test, test_follow_up = outcome.read_test_labels(tables.test)
    summary = outcome.format_summary(train, follow_up)
    return TableLabels(
        train, test, outcome.classes, summary, follow_ups=(follow_up, test_follow_up)
    )


def reject_label_copies(
    sample: Table, features: TableFeatures, labels: np.ndarray, roles: ColumnRoles
) -> None:
    """Raise `WermError` if a feature column orders the rows as the numeric `labels` do."""
    included = match_header_names(sample, roles.include + roles.time)
    if names := [
        name for name in find_label_copies(features.frame, labels) if name not in included
    ]:
        raise WermError(
            f"The column {format_items(map(repr, names))} leaks the label: it orders the rows as "
            f"{roles.label[0]!r} does, so the estimated errors would be far too low. Name it in "
            "dataset.ignore, or in dataset.include if it is known before the label."
        )


def read_class_labels(
    tables: InputTables, roles: ColumnRoles, options: LabelOptions, notes: list[str]
) -> TableLabels:
    """Read a label column of classes or flags, and label any separate positives."""
    sample, test = tables.sample, tables.test
    name = roles.label[0] if roles.label else None
    if name is not None and not any(table and table.has_column(name) for table in (sample, test)):
        raise build_missing_column_error(sample.path, name, sample.header)
    if match_header_names(sample, roles.label) & roles.find_categorical_columns(sample):
        options = replace(options, checks_continuous=False, checks_flag_typos=False)
    test_column = _read_label_column(test, name) if test else None
    parsed = parse_labels(_read_label_column(sample, name), options, test_column)
    notes += parsed.warnings
    if test and name is not None and not test.has_column(name):
        notes.append(f"{test.path} has no column {name!r}, so its rows are unlabelled.")
    train = _label_separate_positives(tables, parsed.train, notes)
    summary, classes = parsed.format_summary(train, "Training rows"), parsed.classes
    return TableLabels(train, parsed.test, classes.names, summary, classes, parsed.meaning)


def _read_label_column(table: Table, name: str | None) -> LabelColumn:
    """All rows are blank if the table has no such column."""
    if name is None or not table.has_column(name):
        return LabelColumn([""], np.zeros(table.row_count, int), str(table.path))
    description = f"The column {name!r} of {table.path}"
    locate_error = partial(table.build_cell_error, name)
    return LabelColumn(*table.read_categories(name), description, locate_error)


def _label_separate_positives(
    tables: InputTables, sample_labels: np.ndarray, notes: list[str]
) -> np.ndarray:
    """Return the labels of all training rows, given those of the sample."""
    labels = np.r_[sample_labels, np.full(tables.is_appended.sum(), POSITIVE)]
    if tables.positives and len(duplicates := tables.sample_indices[~tables.is_appended]):
        labels[duplicates] = POSITIVE
        notes.append(
            f"{len(duplicates):,} of the {tables.positives.row_count:,} rows of "
            f"{tables.positives.path} are rows of {tables.sample.path} too. They count once, as "
            "its labelled positives."
        )
    return labels
