"""The labels of a user's table that are numbers: regression targets, and censored times."""

from dataclasses import dataclass
from typing import Literal

import numpy as np
import pandas as pd

from werm.data.tables.schema import read_frame
from werm.data.tables.table import Table
from werm.errors import WermError
from werm.preprocessing.labels.meaning import UNLABELLED
from werm.preprocessing.type_inference import infer_column_types
from werm.stats.censoring import FollowUp, parse_follow_up, truncate_at_horizon

Task = Literal["classification", "regression"]


@dataclass(frozen=True)
class NumericOutcome:
    """The keys that make `dataset.label` a number. configs/dataset/table.yaml documents each."""

    task: Task
    label: str
    event: str | None
    horizon: float | None

    def __post_init__(self) -> None:
        if self.task == "classification" and self.horizon is None:
            raise WermError(
                "With dataset.event, dataset.label is the duration of follow-up. Give "
                "dataset.horizon to predict whether the event occurs by then, or set "
                "dataset.task=regression to predict its time."
            )

    @property
    def classes(self) -> tuple[str, ...]:
        """The class names, of which regression has none."""
        return () if self.task == "regression" else ("no event", "event")

    def read_labels(self, table: Table) -> tuple[np.ndarray, FollowUp | None]:
        """Return each row's label, which is NaN if it is missing, and its censored time if any."""
        if self.event is None:
            return _read_optional_numbers(table, self.label), None
        follow_up = self._read_follow_up(table, self.event)
        times, _ = truncate_at_horizon(follow_up)
        if self.task == "regression":
            return times, follow_up
        return (follow_up.events & (follow_up.times == times)).astype(np.int64), follow_up

    def read_test_labels(self, table: Table | None) -> tuple[np.ndarray, FollowUp | None]:
        """Like `read_labels`, but the table or its label column may be absent."""
        if table and table.has_column(self.label):
            return self.read_labels(table)
        return np.full(
            table.row_count if table else 0, UNLABELLED if self.classes else np.nan
        ), None

    def format_summary(self, labels: np.ndarray, follow_up: FollowUp | None) -> str:
        """Describe the training labels, from which the user can notice a misread column."""
        if follow_up:
            censored_count = np.count_nonzero(~truncate_at_horizon(follow_up)[1])
            limit = "" if self.horizon is None else f" up to {self.horizon:g}"
            outcome = "whether the event occurs in the time" if self.classes else "the event's time"
            return (
                f"Training rows: {len(labels):,}, of which {censored_count:,} are censored. The "
                f"model predicts {outcome}{limit}."
            )
        known = labels[~np.isnan(labels)]
        summary = (
            f"Training rows: {len(known):,}, with {self.label} from {known.min():,.6g} to "
            f"{known.max():,.6g}."
        )
        if missing_count := len(labels) - len(known):
            summary += (
                f" The {missing_count:,} rows without it are left out, and assumed to be missing "
                "at random."
            )
        return summary

    def _read_follow_up(self, table: Table, event: str) -> FollowUp:
        times = table.read_numbers(self.label)
        if (is_negative := times < 0).any():
            raise table.build_cell_error(self.label, is_negative, "but a duration is at least 0.")
        cells, codes = table.read_categories(event)
        events = pd.Series([cell.strip() or None for cell in cells], dtype=object).iloc[codes]
        try:
            return parse_follow_up(times, events, self.horizon)
        except WermError as error:
            raise WermError(f"{table.path}, dataset.event={event}: {error}") from None


def reject_class_options(options: dict[str, object], reason: str) -> None:
    """Raise if any of the `dataset.*` keys in `options` is set, which `reason` excludes."""
    if names := [name for name, value in options.items() if value is not None]:
        raise WermError(f"dataset.{names[0]} is for classes, and does not apply with {reason}.")


def _read_optional_numbers(table: Table, name: str) -> np.ndarray:
    name = table.header[table.get_column_index(name)]
    specs = infer_column_types(table, [name], ())
    if specs[name].column_type != "number":
        return table.read_numbers(name)  # reads codes such as 007, and quotes any other cell
    return read_frame(table, specs)[name].to_numpy()
