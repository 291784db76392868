"""The summary that is printed at the end of a sweep."""

import shutil
import textwrap
from collections import Counter

from tabulate import tabulate

from werm.report.aggregation import Experiment
from werm.report.comparison import build_comparison
from werm.report.comparison_tables import build_comparison_table, build_selection_table
from werm.report.config import ReportConfig
from werm.report.findings import FindingResult, check_findings
from werm.report.formatting import Table, to_single_line
from werm.report.settings import shorten_keys
from werm.report.summary import RunSummary, summarize_run
from werm.report.tables import (
    CONSTANT_CLASSIFIER_HINT,
    build_results_table,
    build_unfinished_table,
    describe_constant_runs,
)
from werm.runs.selection import select_best_runs
from werm.runs.store import RunRecord, RunStore, SweepManifest
from werm.utils.messages import format_suggestion

_MAX_TABLE_ROWS = 60
_MAX_LIST_ITEMS = 10
_MAX_RUN_SUMMARIES = 3


def format_sweep_summary(store: RunStore, manifest: SweepManifest) -> str:
    """Format the results, findings and failures of one sweep, wrapped to the terminal's width."""
    records = [record for run in manifest.runs if (record := store.find_record(run))]
    experiment = Experiment.from_records(manifest.experiment, [manifest], records)
    blocks, selections = [], select_best_runs(records)
    comparison = _format_comparison(experiment)
    # The summary of a single run makes the table of means redundant.
    if len(manifest.runs) > 1 or not selections:
        title = f"{experiment.name or 'Sweep'}: {experiment.format_progress()}"
        blocks.append(_wrap_text(f"{title}. Mean ± 95% interval over seeds."))
        # A config that names its methods has too many settings for a row for each group of runs.
        for part in [] if experiment.config.methods and comparison else experiment.parts:
            blocks.append(_wrap_text(part.name) + _format_table(build_results_table(part, [])))
    blocks += comparison
    for selection in selections[:_MAX_RUN_SUMMARIES]:
        blocks += _format_run_summary(summarize_run(selection, store), store)
    blocks += [
        _format_constant_runs(experiment),
        _format_findings(check_findings(experiment, store)),
        _format_unfinished_runs(experiment),
        _format_unknown_names(experiment.config, records),
    ]
    return "\n\n".join("\n".join(lines) for lines in blocks if lines) + "\n"


def _format_comparison(experiment: Experiment) -> list[list[str]]:
    """Format a comparison of several entries, if some are tuned or `report.methods` is set."""
    comparison = build_comparison(experiment)
    if not comparison or len(comparison.entries) < 2:
        return []
    if not (selection := build_selection_table(comparison)).rows and not experiment.config.methods:
        return []
    tables = [build_comparison_table(comparison, marks_best=False), selection]
    return [_wrap_text(table.caption) + _format_table(table) for table in tables if table.rows]


def _format_run_summary(summary: RunSummary, store: RunStore) -> list[list[str]]:
    notes = [line for note in summary.notes for line in _wrap_text(note, "- ")]
    tables = [_wrap_text(table.caption) + _format_table(table) for table in summary.tables]
    files = [f"{description}: {store.root / path}" for description, path in summary.files.items()]
    balance = []
    if summary.balance:
        balance = summary.balance.format_lines() + _wrap_text(summary.balance.format_warning())
    return [_wrap_text(summary.title) + notes, balance, *tables, files]


def _format_table(table: Table) -> list[str]:
    """If the table is wider than the terminal, put each row's settings above its numbers."""
    key_count = table.numeric_columns.start
    keys = shorten_keys(table.header[:key_count])
    header, groups, *rows = (
        [to_single_line(cell) for cell in row]
        for row in [
            keys + table.header[key_count:],
            table.column_groups,
            *table.rows[:_MAX_TABLE_ROWS],
        ]
    )
    headings = [f"{group}\n{name}" for group, name in zip(groups, header, strict=False)] or header

    def align_columns(start: int, indent: str) -> list[str]:
        text = tabulate(
            [row[start:] for row in rows],
            headings[start:],
            tablefmt="plain",
            disable_numparse=True,
            colalign=["left" if i < key_count else "right" for i in range(start, len(header))],
        )
        return [indent + line for line in text.split("\n")]

    lines = align_columns(0, "  ")
    if max(map(len, lines)) > _get_terminal_width():
        lines, header_line_count = align_columns(key_count, "    "), 2 if groups else 1
        lines, number_lines = lines[:header_line_count], lines[header_line_count:]
        for row, number_line in zip(rows, number_lines, strict=True):
            settings = zip(header[:key_count], row, strict=False)
            lines += _wrap_text(" ".join(f"{key}={cell}" for key, cell in settings if cell), "  ")
            lines.append(number_line)
    return lines + _format_omitted_count(len(table.rows) - _MAX_TABLE_ROWS, "rows")


def _format_findings(results: list[FindingResult]) -> list[str]:
    lines = []
    for result in results:
        claim, case_count = result.finding.claim, result.format_case_count()
        text = f"{claim} ({case_count})" if case_count else claim
        lines += _wrap_text(text, f"{result.verdict:<15}")
    return lines


def _format_constant_runs(experiment: Experiment) -> list[str]:
    if not (sentences := describe_constant_runs(experiment)):
        return []
    lines = _format_list(sentences, "constant  ", "constant settings")
    return lines + _wrap_text(CONSTANT_CLASSIFIER_HINT)


def _format_unfinished_runs(experiment: Experiment) -> list[str]:
    failures, other_counts = [], Counter[str]()
    for status, label, seed, run, reason in build_unfinished_table(experiment).rows:
        if status == "failed":
            failures.append(f"{label}, seed={seed} ({run}). {reason}")
        else:
            other_counts[status] += 1
    lines = _format_list(failures, "failed  ", "failed runs")
    if other_counts:
        counts = " and ".join(f"{count} {status}" for status, count in other_counts.items())
        lines += _wrap_text(f"{counts}: the same command trains them.")
    return lines


def _format_unknown_names(config: ReportConfig, records: list[RunRecord]) -> list[str]:
    """Report the metrics and keys in `config` that no finished run has."""
    finished = [record for record in records if record.status == "finished"]
    metrics = {name for record in finished for name in record.metrics}
    keys = {key for record in finished for key in record.settings}
    references = [
        ("metric", config.metric, metrics),
        ("x", config.x, keys),
        *(("methods", key, keys) for key in config.methods),
        *(("conditions", key, keys) for key in config.conditions),
        ("beside", config.beside, metrics),
        *(("curves", name, metrics) for name in config.curves or []),
    ]
    lines = []
    for key, name, known in references:
        if finished and name and name not in known:
            suggestion = format_suggestion(name, known)
            lines += _wrap_text(f"report.{key}: no run has {name}. {suggestion}")
    return lines


def _format_list(items: list[str], prefix: str, noun: str) -> list[str]:
    lines = [line for item in items[:_MAX_LIST_ITEMS] for line in _wrap_text(item, prefix)]
    return lines + _format_omitted_count(len(items) - _MAX_LIST_ITEMS, noun)


def _format_omitted_count(count: int, noun: str) -> list[str]:
    return [f"  {count} more {noun} are in the report."] if count > 0 else []


def _wrap_text(text: str, prefix: str = "") -> list[str]:
    width, indent = _get_terminal_width(), " " * len(prefix)
    return textwrap.wrap(
        to_single_line(text), width, initial_indent=prefix, subsequent_indent=indent
    )


def _get_terminal_width() -> int:
    return max(shutil.get_terminal_size((100, 24)).columns, 40)
