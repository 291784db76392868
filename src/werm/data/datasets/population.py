"""Read a table's given weights, and match it to a target that is given as margins or as rows."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from werm.data.datasets.target import Target
from werm.data.tables.margins import (
    MARGIN_COLUMNS,
    is_margins_table,
    match_margin_rows,
    read_base_weights,
)
from werm.data.tables.reader import open_rows, open_table
from werm.data.tables.schema import read_frame
from werm.data.tables.table import Table
from werm.data.tables.target_sample import validate_target_table
from werm.data.tables.writer import compute_digest
from werm.errors import WermError
from werm.preprocessing.cell_source import ReadOptions
from werm.preprocessing.column_types import ColumnSpec
from werm.preprocessing.labels.column import normalize_label
from werm.preprocessing.type_inference import infer_column_types, match_column_types
from werm.stats.design_matrix import MEAN_LEVEL
from werm.stats.population import Bounds, MarginPopulation, Population, SampledPopulation
from werm.utils.messages import format_items


@dataclass(frozen=True)
class TargetOptions:
    """The keys `dataset.target`, `target_path`, `target_columns` and `bounds`.

    Attributes:
        has_margins: whether `target` holds margins, and not the proportions of strata or classes.
    """

    target: Target
    has_margins: bool
    path: str | None
    columns: list[str]
    bounds: Bounds

    def validate(self, has_strata: bool, has_separate_positives: bool) -> None:
        """Raise `WermError` if these keys conflict with each other or with the table's."""
        if not (self.has_margins or self.path):
            if self.columns or self.bounds:
                raise WermError(
                    f"dataset.{'target_columns' if self.columns else 'bounds'} needs margins as "
                    "dataset.target, or a sample of the population as dataset.target_path."
                )
            return
        if self.path and self.target is not None:
            raise WermError("dataset.target and dataset.target_path are both set. Give only one.")
        source = "dataset.target_path" if self.path else "margins"
        if has_strata:
            raise WermError(
                f"dataset.strata does not apply with {source}. To choose the columns to weight on, "
                "use dataset.target_columns."
            )
        if has_separate_positives:
            raise WermError(
                f"dataset.positives_path cannot be combined with {source}, because the separate "
                "positives are not part of the sample that is calibrated. Use dataset.strata."
            )

    def match_tables(
        self,
        tables: Sequence[Table],
        features: Mapping[str, ColumnSpec],
        weight_columns: Sequence[str],
        notes: list[str],
    ) -> list[Population]:
        """Match each table to the margins or the target sample. The result is empty without any.

        Args:
            tables: the training table, and then any test table.
            features: the training table's feature columns.
            weight_columns: the training table's columns of given weights.
            notes: gains messages for the user.
        """
        if self.path:
            path, options = Path(self.path).expanduser(), tables[0].options
            with open_table(path, self.columns, options, header_hints=list(features)) as target:
                validate_target_table(target, tables[0], weight_columns)
                *frames, target_frame = _read_shared_columns(
                    [*tables, target], features, self.columns, notes
                )
            return [SampledPopulation(frame, target_frame, self.bounds) for frame in frames]
        if not (self.has_margins and self.target):
            return []
        with _open_margins(self.target, tables[0].options) as margins:
            notes += margins.notes
            matches = [match_margin_rows(table, margins, self.columns, notes) for table in tables]
        return [MarginPopulation(calibrated, self.bounds, others) for calibrated, others in matches]

    def compute_digests(self) -> list[str]:
        """Return the digest of the file of margins or of target rows, if there is one."""
        file = self.target if self.has_margins else self.path
        return [compute_digest(Path(file).expanduser())] if isinstance(file, str) else []


def read_optional_weights(
    table: Table | None, column: str | None, notes: list[str]
) -> np.ndarray | None:
    """Return the weights of a table of test rows or positives, which need not have `column`."""
    if table is None or column is None:
        return None
    if table.has_column(column):
        return read_base_weights(table, column)
    notes.append(f"{table.path} has no column {column!r}, so its rows have equal weights.")
    return None


def is_margins_target(
    target: Target, sample: Table, label: str | None, strata: Sequence[str]
) -> bool:
    """Return whether `dataset.target` holds margins, and not the proportions of classes or strata.

    A mapping to numbers holds means if there are no strata, and its keys are columns of `sample`.
    """
    if isinstance(target, str):
        path, columns = Path(target).expanduser(), strata or ([label] if label else [])
        with open_table(
            path, (), sample.options, header_hints=[*columns, *MARGIN_COLUMNS]
        ) as table:
            return is_margins_table(table, columns)
    if not target:
        return False
    if any(isinstance(value, Mapping) for value in target.values()):
        return True
    if strata or not all(sample.has_column(str(name)) for name in target):
        return False
    if label is None or not sample.has_column(label):
        return True
    # The columns may be named like the classes, such as 0 and 1.
    cells = read_frame(sample, {label: ColumnSpec("category")})[label].cat.categories
    return not {normalize_label(str(name)) for name in target} & set(map(normalize_label, cells))


def _read_shared_columns(
    tables: Sequence[Table],
    features: Mapping[str, ColumnSpec],
    columns: Sequence[str],
    notes: list[str],
) -> list[pd.DataFrame]:
    """Read `columns`, or else the `features` that the last table has, as the first types them."""
    sample, target = tables[0], tables[-1]
    names = [sample.header[sample.get_column_index(name)] for name in columns]
    if not (names or features):
        raise WermError(
            f"All feature columns are free text, which cannot be weighted to {target.path}. Name "
            "other columns as dataset.target_columns."
        )
    if not (names := names or list(filter(target.has_column, features))):
        raise WermError(
            f"{target.path} has none of the feature columns {format_items(map(repr, features))}. "
            "Give both tables the same column names, or name others as dataset.target_columns."
        )
    specs = {name: features[name] for name in names if name in features}
    if other_names := [name for name in names if name not in features]:
        specs |= infer_column_types(sample, other_names, ())
    frames = [read_frame(sample, specs)]
    frames += [
        read_frame(table, match_column_types(table, specs, sample.separator))
        for table in tables[1:]
    ]
    notes += target.notes
    notes.append(
        f"The target is the {target.row_count:,} rows of {target.path}, equally weighted, in the "
        f"columns {format_items(map(repr, specs), len(specs))}."
    )
    return frames


@contextmanager
def _open_margins(target: dict[Any, Any] | str, options: ReadOptions) -> Iterator[Table]:
    """Open a margins file, or `{column: {level: share}, column: mean}` as an equivalent table."""
    if isinstance(target, str):
        with open_table(Path(target).expanduser(), MARGIN_COLUMNS, options) as table:
            yield table
        return
    rows = [
        [str(variable), str(level), str(share)]
        for variable, margin in target.items()
        for level, share in (
            margin if isinstance(margin, Mapping) else {MEAN_LEVEL: margin}
        ).items()
    ]
    with open_rows("dataset.target", [*MARGIN_COLUMNS, "share"], rows) as table:
        yield table
