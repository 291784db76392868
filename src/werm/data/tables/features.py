"""Selecting the feature columns of a user's training table, and fitting their preprocessor."""

from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from werm.data.tables.dialect import build_missing_column_error
from werm.data.tables.leakage import find_duplicate_rows
from werm.data.tables.schema import TableEncoder, read_frame
from werm.data.tables.table import Table
from werm.errors import WermError
from werm.preprocessing.column_types import ColumnSpec
from werm.preprocessing.encoder import TabularPreprocessor
from werm.preprocessing.normalization import normalize_text
from werm.preprocessing.samples import align_spellings, concatenate_frames
from werm.preprocessing.screening import ColumnIssue, find_weight_columns
from werm.preprocessing.type_inference import infer_column_types, match_column_types
from werm.utils.messages import format_items

_KEY_REASON = "is the key of the groups"


class TableFeatures:
    """The feature columns of the training rows.

    Args:
        sample: the table of `dataset.path`.
        names: the candidate columns, from `select_feature_names`.
        categories: the columns that are declared categorical.
        include: the columns to keep even if they look like identifiers or keys.
        keys: the columns of `dataset.group`, which are dropped without being parsed.
        text: the columns of free text, or None to detect them.
        for_regression: see `InputCoding`.

    Attributes:
        columns: the type and the format of each column that is kept.
        frame: their parsed cells, for the sample's rows and then any separate positives.
        preprocessor: fitted on `frame`, and refitted after every change to it.
        weight_columns: the columns that `drop_weight_columns` dropped.
    """

    def __init__(
        self,
        sample: Table,
        names: list[str],
        categories: Collection[str],
        include: Sequence[str],
        keys: set[str],
        text: Sequence[str] | None = None,
        for_regression: bool = False,
    ) -> None:
        self._sample, self._for_regression = sample, for_regression
        self.weight_columns: list[str] = []
        self._included = _resolve_names(sample, "include", include, names)
        self._categories = categories
        self._text = None if text is None else _resolve_names(sample, "text", text, names)
        if conflicts := sorted(set(categories).intersection(self._text or ())):
            raise WermError(
                f"dataset.text names {format_items(map(repr, conflicts))}, which is also in "
                "dataset.categories or dataset.strata. Remove it from one of the two keys."
            )
        self._dropped: dict[Hashable, str] = {
            name: _KEY_REASON for name in names if name in keys - self._included
        }
        if not (names := [name for name in names if name not in self._dropped]):
            raise WermError(f"{sample.path} has no feature column besides dataset.group.")
        self.columns = infer_column_types(sample, names, {*categories, *(self._text or ())})
        self.frame = read_frame(sample, self.columns)
        self._fit_preprocessor()

    def append_positives(self, positives: Table) -> np.ndarray:
        """Append the rows that the sample lacks. Return each row's index in the sample, or -1."""
        columns = match_column_types(positives, self.columns, self._sample.separator)
        rows = align_spellings(read_frame(positives, columns), self.frame, self.preprocessor.rules)
        indices = find_duplicate_rows(self.frame, rows)
        self.frame = concatenate_frames(self.frame, rows[indices < 0])
        self._fit_preprocessor()
        return indices

    def drop_keys(self, names: Collection[Hashable]) -> None:
        """Drop the columns that identify entities, except those in `dataset.include`."""
        if keys := [name for name in self.columns if name in names and name not in self._included]:
            self._drop_columns(dict.fromkeys(keys, _KEY_REASON))
            self._fit_preprocessor()

    def drop_weight_columns(self, weights: np.ndarray) -> None:
        """Drop the columns that the sample's `weights` derive from, except `dataset.include`."""
        names = find_weight_columns(self.frame, weights)
        self.weight_columns = [str(name) for name in names if name not in self._included]
        if self.weight_columns:
            self._drop_columns(dict.fromkeys(self.weight_columns, str(ColumnIssue.DESIGN_WEIGHTS)))
            self._fit_preprocessor()

    @property
    def weighting_columns(self) -> dict[str, ColumnSpec]:
        """The `columns` that can be weighted to a target sample: all but the free text."""
        texts = self.preprocessor.texts
        return {name: spec for name, spec in self.columns.items() if name not in texts}

    def build_encoder(self) -> TableEncoder:
        """Return the encoder that converts other tables in the same way."""
        return TableEncoder(self.columns, self._sample.separator, self.preprocessor)

    def read_test_rows(self, test: Table) -> pd.DataFrame:
        """Parse the feature columns of `test` with the training table's types and formats."""
        return concatenate_frames(*self.build_encoder().iterate_frames(test))

    def format_notes(self) -> list[str]:
        """Return the notes for the user on dropped and suspicious columns."""
        return replace(self.preprocessor, dropped=self._dropped).format_notes("dataset.include")

    def _fit_preprocessor(self) -> None:
        options, included = self._sample.options, self._included.intersection(self.columns)
        self.preprocessor = TabularPreprocessor.fit(
            self.frame,
            included,
            options.missing_values,
            options.case_sensitive,
            text=None if self._text is None else self._text.intersection(self.columns),
            categories=self._categories,
            for_regression=self._for_regression,
        )
        self._drop_columns(self.preprocessor.dropped)

    def _drop_columns(self, reasons: Mapping[Hashable, str]) -> None:
        """Drop columns from `columns` too, so that other tables need not have them."""
        self._dropped |= reasons
        self.columns = {name: spec for name, spec in self.columns.items() if name not in reasons}
        self.frame = self.frame[list(self.columns)]


def _resolve_names(table: Table, key: str, names: Sequence[str], features: list[str]) -> set[str]:
    """Return the `names` of `dataset.<key>` as the header spells them. All must be `features`."""
    resolved = {table.header[table.get_column_index(name)] for name in names}
    if excluded := resolved.difference(features):
        raise WermError(
            f"dataset.{key} names {format_items(map(repr, sorted(excluded)))}, which is "
            "the label or is in dataset.ignore. Remove it from one of the two keys."
        )
    return resolved


def select_feature_names(
    table: Table, label: list[str], strata: list[str], ignored: list[str]
) -> list[str]:
    """Return the named columns of `table` except the `label` and the `ignored` ones."""
    for name in ignored:
        if not table.has_column(name):
            raise build_missing_column_error(table.path, name, table.header)
    if match_header_names(table, label) & match_header_names(table, strata):
        raise WermError(
            "dataset.strata names the label. For class proportions, give dataset.target alone."
        )
    excluded = match_header_names(table, label + ignored)
    if unnamed := [i + 1 for i, name in enumerate(table.header) if not name.strip()]:
        table.notes.append(
            f"{table.path}: column {format_items(unnamed)} has no name, and is not used."
        )
    if names := [name for name in table.header if name.strip() and name not in excluded]:
        return names
    raise WermError(f"{table.path} has no feature column left. Add one, or shorten dataset.ignore.")


def match_header_names(table: Table, names: list[str]) -> set[str]:
    """Return the columns with these names, ignoring case and spaces if none matches exactly."""
    normalized = {normalize_text(name) for name in names if name not in table.header}
    return {name for name in table.header if name in names or normalize_text(name) in normalized}
