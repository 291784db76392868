"""`dataset=table`: a data set from a user's table files."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
from pydantic import PositiveFloat
from scipy.sparse import csr_array

from werm.data.dataset import Dataset, Split, UserDataInfo
from werm.data.datasets.outcomes import NumericOutcome, Task, reject_class_options
from werm.data.datasets.population import (
    TargetOptions,
    is_margins_target,
)
from werm.data.datasets.table_inputs import ColumnRoles, InputTables
from werm.data.datasets.table_labels import (
    TableLabels,
    read_class_labels,
    read_numeric_labels,
    reject_label_copies,
)
from werm.data.datasets.table_target import read_class_target, read_given_weights, read_strata
from werm.data.datasets.target import Target
from werm.data.tables.features import TableFeatures, match_header_names, select_feature_names
from werm.data.tables.grouping import read_groupings
from werm.data.tables.leakage import find_duplicate_rows, find_leaking_columns
from werm.data.tables.margins import read_base_weights
from werm.data.tables.reader import open_table
from werm.data.tables.table import Table
from werm.data.tables.targets import reject_total_row
from werm.data.tables.writer import SourceFile, compute_digest
from werm.errors import WermError
from werm.preprocessing.cell_source import ReadOptions
from werm.preprocessing.encoder import EncodedRows
from werm.preprocessing.grouping import Grouping
from werm.preprocessing.keys import NO_GROUP
from werm.preprocessing.labels.column import ConfigValue, ConfigValues, LabelOptions
from werm.preprocessing.labels.meaning import POSITIVE, TestLabels
from werm.preprocessing.screening import has_entity_key_name
from werm.preprocessing.validation import parse_missing_values, to_string_list
from werm.stats.sampling import assign_quantile_bins
from werm.utils.io import compute_fingerprint

# Training holds all rows in memory.
MAX_CELL_COUNT = 200_000_000
MAX_INPUT_VALUE_COUNT = 2_000_000_000


def load_table(
    data_dir: Path,
    *,
    path: str | None = None,
    label: ConfigValue | None = None,
    task: Task = "classification",
    weight: ConfigValue | None = None,
    positive: ConfigValues = None,
    strata: ConfigValues = None,
    target: Target = None,
    target_path: str | None = None,
    target_columns: ConfigValues = None,
    bounds: tuple[float, float] | None = None,
    event: ConfigValue | None = None,
    horizon: PositiveFloat | None = None,
    ignore: ConfigValues = None,
    include: ConfigValues = None,
    categories: ConfigValues = None,
    text: ConfigValues = None,
    group: ConfigValues = None,
    time: ConfigValue | None = None,
    test_path: str | None = None,
    test_labels: TestLabels | None = None,
    positives_path: str | None = None,
    missing_values: ConfigValues = None,
    case_sensitive: bool | None = None,
    encoding: str | None = None,
    decimal: Literal["point", "comma"] | None = None,
) -> Dataset:
    """Read and encode a user's tables. configs/dataset/table.yaml documents each argument."""
    if not path:
        raise WermError("dataset=table needs a file. Give it as dataset.path=orders.csv.")
    if label is None and not positives_path:
        raise WermError(
            "dataset=table needs to know which column holds the labels. Name it as "
            "dataset.label=fraud, or give a separate file of positives as dataset.positives_path."
        )
    roles = ColumnRoles(
        *map(
            to_string_list, (label, strata, ignore, include, categories, group, time, weight, event)
        ),
        text=None if text is None else to_string_list(text),
    )
    if horizon is not None and event is None:
        raise WermError("dataset.horizon is for censored times. Name their flags as dataset.event.")
    outcome = None
    if task == "regression" or roles.event:
        reject_class_options(
            {"positive": positive, "positives_path": positives_path, "test_labels": test_labels},
            "dataset.event" if roles.event else "dataset.task=regression",
        )
        outcome = NumericOutcome(task, roles.label[0], next(iter(roles.event), None), horizon)
    markers = parse_missing_values(missing_values)
    read_options = ReadOptions(encoding, decimal, "dataset.", markers, case_sensitive)
    label_options = LabelOptions(
        positive=to_string_list(positive),
        missing_values=markers,
        case_sensitive=case_sensitive,
        test_labels=test_labels,
        has_separate_positives=bool(positives_path),
    )
    with ExitStack() as stack:
        tables, features = _open_tables(
            stack, path, positives_path, test_path, roles, read_options, task
        )
        notes: list[str] = []
        class_column = None if outcome else next(iter(roles.label), None)
        has_margins = is_margins_target(target, tables.sample, class_column, roles.strata)
        target_options = TargetOptions(
            target, has_margins, target_path, to_string_list(target_columns), bounds
        )
        if outcome:
            labels = read_numeric_labels(tables, outcome)
            if not outcome.classes:
                reject_label_copies(tables.sample, features, labels.train, roles)
        else:
            # A target of class proportions declares the labels to be classes.
            declares_classes = target is not None and not (roles.strata or has_margins)
            label_options = replace(label_options, checks_continuous=not declares_classes)
            labels = read_class_labels(tables, roles, label_options, notes)
        return _build_dataset(tables, features, roles, labels, target_options, notes)


def _open_tables(
    stack: ExitStack,
    path: str,
    positives_path: str | None,
    test_path: str | None,
    roles: ColumnRoles,
    options: ReadOptions,
    task: Task,
) -> tuple[InputTables, TableFeatures]:
    """Open the files in turn: the sample's features determine which columns the others need."""

    def open_input(file: str, header_names: Sequence[str]) -> Table:
        table = stack.enter_context(open_table(Path(file).expanduser(), header_names, options))
        _require_at_most(table, table.row_count * len(table.header), MAX_CELL_COUNT, "cells")
        reject_total_row(table)
        return table

    header_names = ([] if positives_path else roles.label) + roles.strata + roles.weight
    sample = open_input(path, header_names)
    features = _read_features(sample, roles, task)
    positives, test, sample_indices = None, None, np.zeros(0, int)
    if positives_path:
        positives = open_input(positives_path, [*features.columns, *roles.strata])
        sample_indices = features.append_positives(positives)
    if test_path:
        # The test rows need no key column.
        required = [name for name in features.columns if not has_entity_key_name(name)]
        test = open_input(test_path, [*required, *roles.strata])
    return InputTables(sample, positives, test, header_names, sample_indices), features


def _build_dataset(
    tables: InputTables,
    features: TableFeatures,
    roles: ColumnRoles,
    labels: TableLabels,
    target: TargetOptions,
    notes: list[str],
) -> Dataset:
    grouping, test_grouping = _read_groupings(tables, features, labels.train, roles)
    features.drop_keys(grouping.key_columns)
    value_count = len(labels.train) * features.preprocessor.width
    _require_at_most(tables.sample, value_count, MAX_INPUT_VALUE_COUNT, "inputs in all its rows")

    digests = [compute_digest(table.path) for table in tables.list_tables()]
    target.validate(has_strata=bool(roles.strata), has_separate_positives=bool(tables.positives))
    weight_columns = roles.weight + features.weight_columns
    populations = target.match_tables(
        tables.list_tables(), features.weighting_columns, weight_columns, notes
    )
    proportions = None if populations else target.target
    weights = read_given_weights(tables, roles.weight, notes)
    strata = read_strata(tables, roles.strata, proportions, weights[1], notes)
    class_proportions = read_class_target(
        tables.sample, roles, labels, None if roles.strata else proportions, notes
    )
    test_frame, test_inputs = _encode_test_rows(tables.test, features, notes)
    inputs, sparse = zip(
        features.preprocessor.encode_rows(features.frame), test_inputs, strict=True
    )
    train, test = map(
        Split,
        inputs,
        (labels.train, labels.test),
        strata.indices,
        weights,
        labels.follow_ups,
        (grouping, test_grouping),
        [*populations, None, None],
        sparse,
        (features.frame, test_frame),
    )
    return Dataset(
        train=train,
        test=test,
        classes=labels.class_names,
        strata=strata.names,
        class_shares=class_proportions,
        strata_shares=strata.proportions,
        fingerprint=compute_fingerprint(
            digests + target.compute_digests(), strata.names, class_proportions, strata.proportions
        ),
        user_data=_build_user_data(tables, features, labels, train.sparse, digests[0], notes),
    )


def _read_features(sample: Table, roles: ColumnRoles, task: Task) -> TableFeatures:
    weight = match_header_names(sample, roles.weight) - match_header_names(sample, roles.include)
    ignored = [*roles.ignore, *roles.event, *weight]
    names = select_feature_names(sample, roles.label, roles.strata, ignored)
    others = filter(sample.has_column, roles.label + roles.weight + roles.event)
    sample.load_columns([*names, *roles.strata, *others])
    categorical = roles.find_categorical_columns(sample)
    keys = set() if roles.group == [NO_GROUP] else match_header_names(sample, roles.group)
    features = TableFeatures(
        sample, names, categorical, roles.include, keys, roles.text, task == "regression"
    )
    if roles.weight:
        features.drop_weight_columns(read_base_weights(sample, roles.weight[0]))
    return features


def _read_groupings(
    tables: InputTables, features: TableFeatures, labels: np.ndarray, roles: ColumnRoles
) -> tuple[Grouping, Grouping]:
    return read_groupings(
        tables.sample,
        features.frame,
        assign_quantile_bins(labels) if labels.dtype.kind == "f" else labels,
        group=roles.group,
        time=roles.time,
        reserved=roles.label + roles.strata + roles.weight + roles.event,
        positives=(tables.positives, tables.is_appended) if tables.positives else None,
        test=tables.test,
    )


def _encode_test_rows(
    test: Table | None, features: TableFeatures, notes: list[str]
) -> tuple[pd.DataFrame | None, EncodedRows]:
    if test is None:
        return None, features.preprocessor.encode_rows(features.frame.iloc[:0])
    frame = features.read_test_rows(test)
    if count := np.count_nonzero(find_duplicate_rows(features.frame, frame) >= 0):
        notes.append(
            f"{count:,} test rows repeat training rows, which makes the test metrics optimistic."
        )
    return frame, features.preprocessor.encode_rows(frame)


def _build_user_data(
    tables: InputTables,
    features: TableFeatures,
    labels: TableLabels,
    sparse: csr_array | None,
    sample_digest: str,
    notes: list[str],
) -> UserDataInfo:
    sample = tables.sample
    reader_notes = [note for table in tables.list_tables() for note in table.notes]
    header_names = tuple(tables.header_names)
    source = SourceFile(sample.path.absolute(), header_names, sample.options, sample_digest)
    leaking = []
    if len(labels.class_names) == 2:
        sparse_indices = features.preprocessor.sparse_indices
        leaking = find_leaking_columns(
            features.frame, labels.train == POSITIVE, sparse, sparse_indices
        )
    return UserDataInfo(
        sample_size=sample.row_count,
        notes=(*reader_notes, *notes, *features.format_notes(), labels.summary),
        write_rows=source.write_rows,
        read_cells=source.read_cells,
        label_meaning=labels.meaning,
        encoder=features.build_encoder(),
        leaking_columns=tuple(map(str, leaking)),
    )


def _require_at_most(table: Table, count: int, max_count: int, unit: str) -> None:
    if count > max_count:
        raise WermError(
            f"{table.path} has {count:,} {unit}, and training takes at most {max_count:,}. Train "
            "on a subset of its rows or columns: werm predict takes the whole table."
        )
