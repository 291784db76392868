"""The table of methods by conditions, and the table of the settings that validation selected."""

import math

from werm.report.comparison import Comparison, Entry
from werm.report.config import PublishedResult, matches_selector
from werm.report.formatting import Table, format_estimate, format_metric_name, is_higher_better
from werm.report.labels import join_labels, list_labels
from werm.report.statistics import Estimate
from werm.report.tables import format_seed_count
from werm.runs.selection import CRITERION_DESCRIPTIONS, get_rule
from werm.utils.messages import format_items

_EMPTY_CELL = "–"


def build_comparison_table(comparison: Comparison, marks_best: bool = True) -> Table:
    """Build the table with a row for each method, and a column for each condition.

    A condition with published results gets a second column for them. With `marks_best`, each
    column's best mean is bold.
    """
    methods, conditions = comparison.methods, comparison.conditions
    has_common_metric = len({condition.metric for condition in conditions}) == 1
    headings, columns = [("", "Method")], [[method.label for method in methods]]
    bold_cells, sources = set(), []
    for index, condition in enumerate(conditions):
        metric, entries = condition.metric, [method.entries.get(index) for method in methods]
        labels = condition.labels + [format_metric_name(metric)] * (not has_common_metric)
        if marks_best:
            bold_cells |= {(row, len(columns)) for row in _find_best_rows(comparison, index)}
        columns.append([_format_entry(entry, metric) for entry in entries])
        published = [_match_published(comparison, entry, metric) for entry in entries]
        if any(published):
            headings += [(join_labels(labels), name) for name in ("Measured", "Published")]
            columns.append(["; ".join(p.value for p in each) or _EMPTY_CELL for each in published])
            sources += [result.source for results in published for result in results]
        else:
            headings.append((join_labels(labels[:-1]), join_labels(labels[-1:]) or "Default"))
    column_groups, header = map(list, zip(*headings, strict=True))
    caption = _build_caption(comparison, bool(bold_cells))
    caption += f" Published: {' '.join(dict.fromkeys(sources))}" if sources else ""
    return Table(
        header,
        [list(row) for row in zip(*columns, strict=True)],
        range(1, len(columns)),
        caption,
        column_groups=column_groups if any(column_groups) else [],
        bold_cells=frozenset(bold_cells),
        footer_row_count=sum(method.is_reference for method in methods),
    )


def build_selection_table(comparison: Comparison) -> Table:
    """Build the table with a row for each entry whose settings validation selected."""
    rows = []
    for method in comparison.methods:
        for index, entry in sorted(method.entries.items()):
            if len(entry.candidates) > 1 and entry.group.finished:
                settings = entry.group.settings
                labels = list_labels(settings, entry.tuned_keys, comparison.config.labels)
                condition = join_labels(comparison.conditions[index].labels)
                count = _count_candidates(entry)
                rows.append([method.label, condition, ", ".join(labels) or "default", count])
    caption = "The settings that validation selected, by the mean criterion over seeds."
    return Table(["Method", "Condition", "Settings", "Candidates"], rows, range(3, 4), caption)


def _find_best_rows(comparison: Comparison, index: int) -> list[int]:
    """Return the rows with the best mean in a column, as displayed, if at least two compete."""
    metric, means = comparison.conditions[index].metric, {}
    for row, method in enumerate(comparison.methods):
        entry = method.entries.get(index)
        # A mean that omits the diverged seeds is too good.
        if entry and not (
            method.is_reference or entry.group.failure_count or _is_bounded(entry, metric)
        ):
            means[row] = entry.group.estimate_mean(metric).mean
    means = {row: mean for row, mean in means.items() if math.isfinite(mean)}
    if len(means) < 2:
        return []
    maximise = comparison.config.maximise
    maximise = is_higher_better(metric) if maximise is None else maximise
    best = (max if maximise else min)(means, key=means.__getitem__)
    texts = {row: format_estimate(Estimate(mean, 0, 1), metric) for row, mean in means.items()}
    return [row for row, text in texts.items() if text == texts[best]]


def _format_entry(entry: Entry | None, metric: str) -> str:
    if entry is None:
        return _EMPTY_CELL
    group = entry.group
    if not group.finished:
        return "failed" if group.failure_count else "unfinished"
    text = format_estimate(group.estimate_mean(metric), metric) or _EMPTY_CELL
    if _is_bounded(entry, metric):
        limits = (group.estimate_mean(f"{metric}_{side}").mean for side in ("low", "high"))
        text = "–".join(format_estimate(Estimate(limit, math.nan, 1), metric) for limit in limits)
    is_complete = len(group.finished) == group.run_count
    return text if is_complete else f"{text} ({format_seed_count(group)})"


def _is_bounded(entry: Entry, metric: str) -> bool:
    """Return whether a run rejected SCAR, so that it has only bounds on `metric`."""
    group = entry.group
    is_rejected = any(group.get_values_by_seed("scar_rejected").values())
    has_limits = bool(group.get_values_by_seed(f"{metric}_low"))
    return is_rejected and has_limits and metric.startswith("validation_")


def _count_candidates(entry: Entry) -> str:
    count, total = sum(bool(group.finished) for group in entry.candidates), len(entry.candidates)
    return str(count) if count == total else f"{count} of {total}"


def _match_published(
    comparison: Comparison, entry: Entry | None, metric: str
) -> list[PublishedResult]:
    return [
        result
        for result in comparison.config.published
        if entry
        and (result.metric or comparison.config.metric) == metric
        and matches_selector(result.of, entry.group.settings)
    ]


def _build_caption(comparison: Comparison, has_bold_cells: bool) -> str:
    entries = [entry for entry in comparison.entries if entry.group.finished]
    metrics = list(dict.fromkeys(condition.metric for condition in comparison.conditions))
    name = join_labels(map(format_metric_name, metrics))
    low, high = (f(len(entry.group.finished) for entry in entries) for f in (min, max))
    seed_range = f"{low} to {high}" if low < high else str(high)
    sentences = [
        f"{name}, mean ± 95% t-interval over {seed_range} seeds."
        if high > 1
        else f"{name}, for one seed."
    ]
    if has_bold_cells:
        sentences.append("The best mean in each column is bold, which is not a significance test.")
    if any(method.is_reference for method in comparison.methods):
        kinds = {
            "a size-matched sample" if entry.group.is_size_matched else "all labels"
            for method in comparison.methods
            for entry in method.entries.values()
            if method.is_reference
        }
        sentences.append(f"Rows with {' or '.join(sorted(kinds))} do not compete.")
    if any(len(entry.group.finished) < entry.group.run_count for entry in entries):
        sentences.append("Parentheses count the finished seeds. Entries with failures cannot win.")
    if tuned := [entry for entry in entries if len(entry.candidates) > 1]:
        rules = {get_rule(next(iter(entry.group.finished.values()))) for entry in tuned}
        criteria = " or ".join(sorted(CRITERION_DESCRIPTIONS[rule] for rule in rules))
        keys = dict.fromkeys(key for entry in tuned for key in entry.tuned_keys)
        sentences.append(f"Each entry has the settings with {criteria} ({format_items(keys)}).")
        if any(metric.startswith("validation_") for metric in metrics):
            sentences.append("That makes held-out metrics slightly optimistic.")
    if any(_is_bounded(entry, metric) for entry in entries for metric in metrics):
        sentences.append("A range gives the mean bounds of runs that rejected SCAR.")
    return " ".join(sentences)


def describe_unselected_keys(comparison: Comparison) -> str:
    """Return a note on the settings that got their own rows, or an empty string."""
    if not comparison.unselected_keys:
        return ""
    return (
        f"Each value of {format_items(comparison.unselected_keys)} has its own row, because the "
        "runs have no validation to select one. Train with validation=folds to select it, or list "
        "the key in report.methods or report.conditions."
    )
