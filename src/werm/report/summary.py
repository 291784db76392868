"""The summary of a run that validation selected: its assumptions and its estimated metrics."""

import json
import math
from dataclasses import dataclass
from typing import Any

from werm.explanation.storage import read_explanation
from werm.report.formatting import Table
from werm.runs.selection import CRITERION_DESCRIPTIONS, Selection, get_rule
from werm.runs.store import BALANCE_FILE, RANKING_FILE, RunRecord, RunStore
from werm.stats.balance import Balance

_MAX_NAMED_COLUMNS = 5
_METRIC_NAMES = {
    "error": "error",
    "auc": "AUC",
    "pu_auc": "AUC of labelled against unlabelled rows",
    "precision": "precision",
    "recall": "recall",
    "f1": "F1",
}


@dataclass(frozen=True)
class RunSummary:
    """The content of a run's summary, for both the console and the page.

    Attributes:
        notes: the run's assumptions and warnings, as sentences.
        files: paths relative to the output directory, by their description.
        balance: of a run that reweights, the sample against the target.
    """

    title: str
    notes: list[str]
    tables: list[Table]
    files: dict[str, str]
    balance: Balance | None


def summarize_run(selection: Selection, store: RunStore) -> RunSummary:
    """Summarise the selected run of an output directory."""
    record, run_directory = selection.record, f"runs/{selection.record.run}"
    title = f"Run {record.run}, with estimator={record.settings['estimator']}."
    if selection.candidate_count > 1:
        criterion = CRITERION_DESCRIPTIONS[get_rule(record)]
        title += (
            f" Of {selection.candidate_count} settings it has {criterion} "
            "(validation.rule), so its held-out metrics are slightly optimistic."
        )
    is_regression = "validation_rmse" in record.metrics
    tables = [_build_regression_table(record) if is_regression else _build_metrics_table(record)]
    tables += [_build_top_k_table(record)] if record.finds else []
    tables += [_build_sensitivity_table(record)] if record.sensitivity else []
    notes, files = list(record.notes), {"Model": run_directory}
    ranking_path = f"{run_directory}/{RANKING_FILE}"
    if (store.root / ranking_path).exists():
        key = "score" if record.is_prior_unknown else "probability"
        files[f"Unlabelled rows, ranked by {key}"] = ranking_path
    elif record.has_ranking and record.settings["dataset"] in ("table", "folder"):
        notes.append(
            f"{ranking_path} is gone. For a new one, delete run.json in that directory and train "
            "again with the same command."
        )
    if explanation := read_explanation(store.get_run_directory(record.run)):
        notes += _describe_importance(explanation["importance"])
    balance, balance_path = None, f"{run_directory}/{BALANCE_FILE}"
    if (store.root / balance_path).exists():
        balance = Balance.from_dict(json.loads((store.root / balance_path).read_bytes()))
        files["Balance"] = balance_path
    return RunSummary(title, notes, tables, files, balance)


def _describe_importance(importance: dict[str, list[Any]]) -> list[str]:
    """Name the leading columns whose importance is significantly above 0, if there are any."""
    pairs = zip(importance["column"], importance["low"], strict=True)
    names = [repr(name) for name, low in pairs if low > 0][:_MAX_NAMED_COLUMNS]
    return [f"Columns that matter, the most important first: {', '.join(names)}."] if names else []


def _build_metrics_table(record: RunRecord) -> Table:
    splits = _list_splits(record, *_METRIC_NAMES)
    rows = []
    for metric, name in _METRIC_NAMES.items():
        cells = [_format_metric(record, split, metric) for split in splits]
        rows += [[name, *cells]] if any(cells) else []
    header = ["estimate", *splits.values()]
    caption = f"In per cent, {_describe_intervals(record)}."
    if len(record.classes) == 2 and not record.is_prior_unknown:
        caption += f" The threshold for predicting {record.classes[1]!r} is a probability of ½."
        if "validation_precision" not in record.metrics:
            caption += " No held-out row reaches it, so rank the rows by probability instead."
    return Table(header, rows, range(1, len(header)), caption)


def _build_regression_table(record: RunRecord) -> Table:
    splits = _list_splits(record, "rmse")
    # Three significant digits of the error.
    decimals = max(0, 2 - math.floor(math.log10(record.metrics["validation_rmse"] or 1)))
    rows = [
        [metric.upper()]
        + [
            _format_interval(_get_interval(record, f"{split}_{metric}"), f",.{decimals}f", True)
            for split in splits
        ]
        for metric in ("rmse", "mae")
    ]
    caption = "In the label's unit, with 95% intervals."
    return Table(["estimate", *splits.values()], rows, range(1, len(splits) + 1), caption)


def _list_splits(record: RunRecord, *metrics: str) -> dict[str, str]:
    """Return the heading of each split on which the run has estimated one of `metrics`."""
    headings = {"validation": "held-out rows", "test": "test rows"}
    return {
        split: name
        for split, name in headings.items()
        if any(f"{split}_{metric}" in record.metrics for metric in metrics)
    }


def _get_interval(record: RunRecord, key: str) -> list[float]:
    return [record.metrics[key + suffix] for suffix in ("", "_low", "_high")]


def _build_top_k_table(record: RunRecord) -> Table:
    is_identified = _is_prior_identified(record) and not _is_scar_rejected(record)
    rows = [
        [f"top {k:,}", _format_interval(counts, ",.0f", is_identified)]
        for k, *counts in zip(*record.finds.values(), strict=True)
    ]
    rows[-1][0] = rows[-1][0].replace("top", "all")
    caption = f"Positives to expect among the unlabelled rows, {_describe_intervals(record)}."
    return Table(["rows", "true positives"], rows, range(1, 2), caption)


def _build_sensitivity_table(record: RunRecord) -> Table:
    sensitivity = record.sensitivity
    columns = {
        f"{name} (%)": [f"{100 * value:.1f}" for value in sensitivity[key]]
        for key, name in ({"prior": "prior"} | _METRIC_NAMES).items()
        if key in sensitivity
    }
    count_names = {"hidden": "unlabelled positives", "finds": f"in top {record.sensitivity_k:,}"}
    for key, name in count_names.items():
        columns[name] = [f"{value:,.0f}" for value in sensitivity[key]]
    rows = [list(row) for row in zip(*columns.values(), strict=True)]
    caption = "The same model, if the true prior lay at either end of its interval."
    return Table(list(columns), rows, range(len(columns)), caption)


def _format_metric(record: RunRecord, split: str, metric: str) -> str:
    if (key := f"{split}_{metric}") not in record.metrics:
        return ""
    percentages = [100 * value for value in _get_interval(record, key)]
    is_identified = _is_prior_identified(record) or metric == "recall" or split == "test"
    is_identified &= split == "test" or not _is_scar_rejected(record)
    return _format_interval(percentages, ".1f", is_identified)


def _format_interval(numbers: list[float], number_format: str, is_identified: bool) -> str:
    """Format (value, low, high). A value that the data do not identify is omitted."""
    value, low, high = (format(number, number_format) for number in numbers)
    if low == high:
        return value
    return f"{value} ({low} to {high})" if is_identified else f"{low} to {high}"


def _describe_intervals(record: RunRecord) -> str:
    if _is_scar_rejected(record):
        return "with 95% bounds that allow for biased labelling"
    if record.sensitivity:
        return "with 95% intervals that allow for the unknown prior, but not for biased labelling"
    return "with 95% intervals"


def _is_scar_rejected(record: RunRecord) -> bool:
    return bool(record.metrics.get("scar_rejected"))


def _is_prior_identified(record: RunRecord) -> bool:
    return not record.metrics.get("prior_is_upper_bound")
