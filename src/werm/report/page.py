"""Rendering the HTML page, with the tables and plots that are saved beside it."""

import base64
import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from werm.explanation.storage import read_explanation
from werm.report import tables
from werm.report.aggregation import Experiment, ExperimentPart
from werm.report.balance import render_balance
from werm.report.comparison import build_comparison
from werm.report.comparison_tables import (
    build_comparison_table,
    build_selection_table,
    describe_unselected_keys,
)
from werm.report.explanations import Plot, build_explanation_content
from werm.report.findings import MIN_SEED_COUNT, check_findings
from werm.report.formatting import Table, format_latex, format_markdown, slugify
from werm.report.plots.chart import Chart
from werm.report.plots.curves import build_curve_charts
from werm.report.plots.render import render_chart, render_figure
from werm.report.plots.strata import build_strata_charts
from werm.report.plots.trends import build_trend_charts
from werm.report.summary import summarize_run
from werm.runs.selection import select_best_runs
from werm.runs.store import RunRecord, RunStore

_MAX_PLOTTED_PARTS = 4


def render_page(experiments: Sequence[Experiment], store: RunStore) -> tuple[str, dict[str, bytes]]:
    """Render the report of an output directory.

    Returns:
        The page's HTML, and the content of each table and plot by its path in the directory.
    """
    files = _ReportFiles()
    sections = [_build_section(experiment, store, files) for experiment in experiments]
    environment = Environment(
        loader=PackageLoader("werm.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    html = environment.get_template("page.html.jinja").render(
        sections=sections,
        render_balance=render_balance,
        min_seed_count=MIN_SEED_COUNT,
        constant_classifier_hint=tables.CONSTANT_CLASSIFIER_HINT,
    )
    return html, files.contents


def build_charts(part: ExperimentPart, store: RunStore) -> list[Chart]:
    """Build every chart that applies to the part's runs."""
    if not part.plotted_groups:
        return []
    return [*build_trend_charts(part), *build_curve_charts(part, store), *build_strata_charts(part)]


@dataclass
class _ReportFiles:
    """Collects file contents by path. The `add_*` methods return what the template needs."""

    contents: dict[str, bytes] = field(default_factory=dict)
    _stems: set[str] = field(default_factory=set)

    def reserve_stem(self, name: str) -> str:
        """Return an unused file stem, since different names can have the same slug."""
        slug = slugify(name)
        candidates = itertools.chain([slug], (f"{slug}-{n}" for n in itertools.count(2)))
        stem = next(candidate for candidate in candidates if candidate not in self._stems)
        self._stems.add(stem)
        return stem

    def add_table(self, stem: str, table: Table) -> dict[str, Any]:
        path = f"tables/{stem}"
        self.contents[f"{path}.md"] = format_markdown(table).encode()
        self.contents[f"{path}.tex"] = format_latex(table).encode()
        return {"table": table, "path": path}

    def add_plot(self, stem: str, chart: Chart | Plot) -> dict[str, Any]:
        images = render_chart(chart) if isinstance(chart, Chart) else render_figure(chart.draw)
        path = f"figures/{stem}-{chart.name}"
        self.contents |= {f"{path}.{suffix}": image for suffix, image in images.items()}
        png = base64.b64encode(images["png"]).decode()
        return {"caption": chart.caption, "path": path, "png": png}


def _build_comparison_section(
    experiment: Experiment, section_id: str, files: _ReportFiles
) -> dict[str, Any] | None:
    if not (comparison := build_comparison(experiment)):
        return None

    def add_table(suffix: str, table: Table) -> dict[str, Any]:
        return files.add_table(files.reserve_stem(f"{section_id[:45]}-{suffix}"), table)

    selection = build_selection_table(comparison)
    return {
        "results": add_table("comparison", build_comparison_table(comparison)),
        "selection": add_table("selection", selection) if selection.rows else None,
        "note": describe_unselected_keys(comparison),
    }


def _build_explanation_section(
    record: RunRecord, store: RunStore, section_id: str, files: _ReportFiles
) -> dict[str, Any] | None:
    if not (explanation := read_explanation(store.get_run_directory(record.run))):
        return None
    content = build_explanation_content(explanation, record)
    stem = files.reserve_stem(f"{section_id[:45]}-selected")
    return {
        "plots": {plot.name: files.add_plot(stem, plot) for plot in content.plots},
        "importance": files.add_table(files.reserve_stem(f"{stem}-importance"), content.table),
        "notes": content.notes,
    }


def _build_section(experiment: Experiment, store: RunStore, files: _ReportFiles) -> dict[str, Any]:
    section_id, parts = files.reserve_stem(experiment.name or "runs"), []
    for index, part in enumerate(experiment.parts):
        stem = section_id
        if len(experiment.parts) > 1:
            stem = files.reserve_stem(f"{section_id}-{part.dataset}-{part.supervision}")
        is_plotted = index < _MAX_PLOTTED_PARTS
        charts = build_charts(part, store) if is_plotted else []
        results = tables.build_results_table(part, part.config.columns)
        parts.append(
            {
                "name": part.name,
                "results": files.add_table(stem, results),
                "plots": [files.add_plot(stem, chart) for chart in charts],
                "is_plotted": is_plotted,
                "settings": tables.build_settings_table(part),
            }
        )
    findings = check_findings(experiment, store)
    return {
        "id": section_id,
        "title": experiment.config.title or experiment.name or "Runs without an experiment",
        "experiment": experiment,
        "comparison": _build_comparison_section(experiment, section_id, files),
        "summaries": [
            (
                summarize_run(each, store),
                _build_explanation_section(each.record, store, section_id, files)
                if index < _MAX_PLOTTED_PARTS
                else None,
            )
            for index, each in enumerate(select_best_runs(experiment.latest_records))
        ],
        "findings": [(result, tables.build_cases_table(result)) for result in findings],
        "published": tables.build_published_table(experiment),
        "parts": parts,
        "constant_runs": tables.describe_constant_runs(experiment),
        "unfinished": tables.build_unfinished_table(experiment),
        "environment": tables.build_environment_table(experiment),
    }
