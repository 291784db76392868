"""The balance of a weighted sample in HTML, as a part of a run's report or as a page."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup

from werm.report.formatting import Table
from werm.report.plots.chart import Chart, Panel, Series
from werm.report.plots.render import render_chart
from werm.stats.balance import BALANCE_HEADER, MAX_BALANCED_DIFFERENCE, Balance

_MAX_PLOTTED_ROWS, _MAX_TABLE_ROWS = 40, 1000


def render_balance(balance: Balance) -> Markup:
    """Return an HTML fragment with the weights' summary, the embedded plots and the table."""
    return Markup(_load_macros().render_balance(**_build_context(balance)))


def render_balance_page(title: str, balance: Balance, tables: Sequence[Table] = ()) -> str:
    """Return a self-contained page with `tables`, followed by `render_balance`'s fragment."""
    return str(_load_macros().render_page(title, tables, render_balance(balance)))


def build_balance_charts(balance: Balance) -> list[Chart]:
    """Build the charts of the standardised differences and of the weights' distribution."""
    rows = balance.select_rows(_MAX_PLOTTED_ROWS)
    differences = np.abs([(row.difference_before, row.difference_after) for row in rows]).T
    differences[np.isinf(differences)] = np.nan
    x, no_interval = np.arange(len(rows)), np.zeros(len(rows))
    bars = [
        Series("before weighting", "uniform", x, differences[0], no_interval),
        Series("after weighting", "class", x, differences[1], no_interval),
    ]
    names = [f"{row.variable}: {row.level}" for row in rows]
    bar_panel = Panel("", "absolute standardised difference from the target", "", bars, names)
    caption = f"A difference below {MAX_BALANCED_DIFFERENCE} is usually negligible."
    if len(rows) < len(balance.rows):
        caption += f" These are the largest {len(rows)} of {len(balance.rows):,} differences."

    counts = np.repeat(balance.weight_histogram, 2)
    edges = np.linspace(0, balance.weight_quantiles["max"], len(balance.weight_histogram) + 1)
    steps = Series("weights", "class", edges.repeat(2), np.pad(counts, 1), np.zeros(2 * len(edges)))
    histogram = Panel("", "weight", "rows", [steps])
    return [
        Chart("balance", caption, [bar_panel], 1),
        Chart("weights", "The distribution of the weights, scaled to mean 1.", [histogram], 1),
    ]


def _build_context(balance: Balance) -> dict[str, object]:
    rows = balance.select_rows(_MAX_TABLE_ROWS)
    caption = "Proportions and means. SMD is the difference from the target in standard deviations."
    if len(rows) < len(balance.rows):
        caption += f" {len(balance.rows) - len(rows):,} levels with smaller ones are not shown."
    cells = [row.format_cells() for row in rows]
    return {
        "lines": balance.format_weight_lines(),
        "warning": balance.format_warning(),
        "plots": [
            (chart.caption, base64.b64encode(render_chart(chart)["png"]).decode())
            for chart in build_balance_charts(balance)
        ],
        "table": Table(list(BALANCE_HEADER), cells, range(2, len(BALANCE_HEADER)), caption),
    }


def _load_macros() -> Any:
    loader = PackageLoader("werm.report", ".")
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined)
    return environment.get_template("balance.html.jinja").module
