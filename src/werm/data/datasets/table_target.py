"""Read the given weights, the strata and the target proportions of `dataset=table`."""

import numpy as np

from werm.data.datasets.population import (
    read_optional_weights,
)
from werm.data.datasets.table_inputs import ColumnRoles, InputTables
from werm.data.datasets.table_labels import TableLabels
from werm.data.datasets.target import Strata, Target, read_class_proportions, read_table_strata
from werm.data.tables.margins import read_base_weights
from werm.data.tables.table import Table
from werm.errors import WermError


def read_given_weights(
    tables: InputTables, columns: list[str], notes: list[str]
) -> tuple[np.ndarray | None, np.ndarray | None]:
    """Return the given weights of the training rows and of the test rows."""
    if not columns:
        return None, None
    weights = read_base_weights(tables.sample, columns[0])
    positive_weights = read_optional_weights(tables.positives, columns[0], notes)
    if positive_weights is None:
        positive_weights = np.full(len(tables.is_appended), weights.mean())
    train_weights = np.concatenate([weights, positive_weights[tables.is_appended]])
    return train_weights, read_optional_weights(tables.test, columns[0], notes)


def read_class_target(
    sample: Table, roles: ColumnRoles, labels: TableLabels, target: Target, notes: list[str]
) -> np.ndarray:
    """Return the target's class proportions, which are NaN if unknown."""
    if labels.classes is not None:
        column = roles.label[0] if roles.label else "class"
        return read_class_proportions(target, column, labels.classes, sample.options, notes)
    if target is not None:
        raise WermError(
            "dataset.target has no margins, and a numeric or censored label has no class "
            "proportions. Give a table with the columns variable, level and share, or name the "
            "column of its strata as dataset.strata."
        )
    return np.full(len(labels.class_names), np.nan)


def read_strata(
    tables: InputTables,
    columns: list[str],
    target: Target,
    test_weights: np.ndarray | None,
    notes: list[str],
) -> Strata:
    """Return the strata, with two arrays of indices: for the training and for the test rows."""
    indices, names, proportions = read_table_strata(tables.list_tables(), columns, target, notes)
    train_indices = indices[0]
    if tables.positives:
        train_indices = np.concatenate([train_indices, indices[1][tables.is_appended]])
    test_indices = indices[-1] if tables.test else np.zeros(0, np.int64)
    if tables.test and columns and target is None:
        counts = np.bincount(test_indices, test_weights, len(names))
        proportions = counts / counts.sum()
        notes.append(f"The target proportions of the strata are those of {tables.test.path}.")
    return Strata([train_indices, test_indices], names, proportions)
