"""Drawing a `Chart` with Matplotlib, as PNG and PDF."""

import io
import itertools
import math
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Callable
from typing import Any

import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.ticker import LogLocator, MaxNLocator, NullLocator

from werm.report.formatting import to_single_line
from werm.report.plots.chart import Chart, Panel, Series

_DPI = 130
# Based on Okabe and Ito's palette, which is safe for colour-blind readers.
# Each colour has its own marker, so that lines remain distinct in greyscale.
MARKERS = {
    "#0072B2": "o",
    "#D55E00": "s",
    "#009E73": "^",
    "#CC79A7": "D",
    "#E69F00": "v",
    "#56B4E9": "P",
    "#555555": "X",
    "#882255": "*",
    "#999933": "<",
    "#332288": ">",
}
_FIXED_COLORS = {
    "uniform": "#D55E00",
    "class": "#0072B2",
    "strata": "#009E73",
    "pn": "#555555",
    "upu": "#D55E00",
    "nnpu": "#0072B2",
    "target": "#AAAAAA",
    "no bias": "#000000",
}
_LINE_STYLES = {"line": "-", "control": "--", "reference": ":", "secondary": "-."}
_RC_PARAMS = {
    "text.parse_math": False,
    # Both come with Matplotlib. Embedding DejaVu in a PDF takes longer than drawing a small plot,
    # because of its OpenType layout tables, so it only supplies the glyphs that STIX lacks.
    "font.family": ["STIXGeneral", "DejaVu Sans"],
    "font.size": 10.5,
    "axes.titlesize": 10.5,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.edgecolor": "#777777",
    "axes.axisbelow": True,
    "axes.titley": 1.0,
    "grid.color": "#E8E8E8",
    "xtick.labelsize": 9.5,
    "ytick.labelsize": 9.5,
    "lines.linewidth": 1.5,
    "legend.frameon": False,
    # Many journals reject Type 3 fonts.
    "pdf.fonttype": 42,
}
# The approximate width of a character, in inches.
_CHARACTER_WIDTH = 0.07
_MAX_LABEL_LENGTH = 36
_MAX_MARKERS = 25
_MARKERS_PER_CURVE = 5


def render_chart(chart: Chart) -> dict[str, bytes]:
    """Return the file content by suffix, `png` and `pdf`. Equal charts give equal bytes."""
    return render_figure(lambda: draw_figure(chart))


def render_figure(draw: Callable[[], Figure]) -> dict[str, bytes]:
    """Call `draw` under the report's style, and return its figure as `render_chart` does."""
    with matplotlib.style.context(["default", _RC_PARAMS]), warnings.catch_warnings():
        # A character that the font lacks is drawn as a box, which makes the warning redundant.
        warnings.filterwarnings("ignore", "Glyph .* missing from")
        figure = draw()
        figure.set_dpi(_DPI)
        # An engine that is attached to the figure would repeat the layout for each file.
        ConstrainedLayoutEngine(w_pad=0.08, h_pad=0.08).execute(figure)
        png, pdf = io.BytesIO(), io.BytesIO()
        figure.savefig(png, format="png")
        figure.savefig(pdf, format="pdf", metadata={"CreationDate": None})
    return {"png": png.getvalue(), "pdf": pdf.getvalue()}


def draw_figure(chart: Chart) -> Figure:
    """Draw the panels and the legend, without laying them out."""
    panels, column_count = chart.panels, chart.column_count
    row_count = math.ceil(len(panels) / column_count)
    all_series = [series for panel in panels for series in panel.series]
    colors = _assign_colors(all_series)
    has_common_categories = all(panel.categories == panels[0].categories for panel in panels)
    has_common_ylabel = len({panel.ylabel for panel in panels[:column_count]}) == 1

    panel_width = {1: 5.0, 2: 3.9, 3: 2.7}.get(column_count, 2.05)
    width, height = _compute_grid_size(chart, panel_width, has_common_categories)
    labels = list(dict.fromkeys(series.label for series in all_series))
    legend_columns = _choose_legend_columns(labels, width)
    legend_height = 0.15 + 0.2 * math.ceil(len(labels) / legend_columns)
    figure = Figure(figsize=(width, height + legend_height))
    grid = figure.add_gridspec(row_count, column_count)

    handles: dict[str, Artist] = {}
    panels_by_ylabel = defaultdict(list)
    for index, panel in enumerate(panels):
        if not panel.series:
            continue
        axes, is_leftmost = figure.add_subplot(grid[index]), index % column_count == 0
        axes.set_title(_wrap_title(panel.title, panel_width))
        axes.set_xlabel(truncate_label(panel.xlabel, 50))
        if panel.categories:
            handles |= _draw_bars(axes, panel, colors, is_leftmost or not has_common_categories)
        else:
            axes.set_ylabel(
                truncate_label(panel.ylabel) if is_leftmost or not has_common_ylabel else ""
            )
            handles |= _draw_lines(axes, panel, colors)
        panels_by_ylabel[panel.ylabel].append((axes, panel))
    for subplots in panels_by_ylabel.values():
        _set_common_limits(subplots)
    figure.legend(
        list(handles.values()),
        [truncate_label(label) for label in handles],
        loc="outside upper center",
        ncols=legend_columns,
    )
    return figure


def _compute_grid_size(
    chart: Chart, panel_width: float, has_common_categories: bool
) -> tuple[float, float]:
    """Return the width and the height in inches of the panels, including room for their labels."""
    panels, column_count = chart.panels, chart.column_count
    bars_height = max(len(each.categories) * (0.07 + 0.06 * len(each.series)) for each in panels)
    panel_height = max(bars_height, 0.62 * panel_width, 1.7)
    name_length = max(
        (len(truncate_label(n)) for each in panels for n in each.categories), default=0
    )
    names_width = _CHARACTER_WIDTH * name_length * (1 if has_common_categories else column_count)
    width = column_count * (panel_width + 0.55) + 0.3 + names_width
    return width, math.ceil(len(panels) / column_count) * (panel_height + 0.85)


def _choose_legend_columns(labels: list[str], figure_width: float) -> int:
    widths = [0.65 + _CHARACTER_WIDTH * len(truncate_label(label)) for label in labels]
    return len(labels) if sum(widths) < figure_width else int(figure_width / max(widths))


def _draw_lines(axes: Axes, panel: Panel, colors: dict[str, str]) -> dict[str, Artist]:
    """Draw a panel's series as lines, and return their legend handles by label."""
    handles: dict[str, Artist] = {}
    # Many overlapping bands would hide the lines.
    band_alpha = min(0.16, 0.5 / len(panel.series))
    for index, series in enumerate(panel.series):
        color = colors[series.color_key]
        low, high = series.y - series.half_width, series.y + series.half_width
        style: dict[str, Any] = {"color": color, "linestyle": _LINE_STYLES[series.style]}
        if panel.has_decreasing_widths:
            style["linewidth"] = min(1.3 * (len(panel.series) - index), 4)
        if series.style == "reference":
            handles[series.label] = axes.axhline(series.y[0], **style)
            if np.isfinite(series.half_width[0]):
                axes.axhspan(low[0], high[0], color=color, alpha=0.1, linewidth=0)
            continue
        marker = MARKERS.get(color, "h")
        style |= {
            "marker": marker,
            "markersize": 6.5 if marker == "*" else 4.5,
            "markeredgewidth": 0.8,
            "markerfacecolor": color if series.style == "line" else "white",
        }
        if len(series.x) == 1 or (panel.has_markers and len(series.x) <= _MAX_MARKERS):
            axes.vlines(series.x, low, high, color=color, linewidth=1)
        else:
            # The markers are staggered between series, so that coinciding lines stay visible.
            stride = math.ceil(len(series.x) / _MARKERS_PER_CURVE)
            style["markevery"] = (index * stride // len(panel.series), stride)
            # A logarithmic axis cannot show a band that extends below zero.
            low = np.maximum(low, series.y / 3) if panel.log_y else low
            axes.fill_between(series.x, low, high, color=color, alpha=band_alpha, linewidth=0)
        (handles[series.label],) = axes.plot(series.x, series.y, **style)
    if panel.has_zero_line:
        axes.axhline(0, color="black", linewidth=0.8, zorder=1)
    _set_scales_and_ticks(axes, panel)
    return handles


def _set_scales_and_ticks(axes: Axes, panel: Panel) -> None:
    x = np.unique(np.concatenate([series.x for series in panel.series]))
    if panel.has_markers and x[0] > 0 and x[-1] >= 10 * x[0]:
        axes.set_xscale("log")
    else:
        locator = MaxNLocator(5, integer=not panel.has_markers, steps=[1, 2, 5, 10])
        axes.xaxis.set_major_locator(locator)
    if panel.has_markers and len(x) <= 5:
        axes.set_xticks(x)
    if panel.log_y:
        axes.set_yscale("log")
        axes.yaxis.set_major_locator(LogLocator(subs=(1, 3)))
    else:
        axes.yaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_minor_locator(NullLocator())
        # A logarithmic axis's default formatter needs mathtext, which is disabled.
        axis.set_major_formatter(lambda value, _: f"{round(value, 12) + 0:g}".replace("-", "−"))
    axes.grid(axis="y")


def _draw_bars(
    axes: Axes, panel: Panel, colors: dict[str, str], show_names: bool
) -> dict[str, Artist]:
    """Draw a panel's series as horizontal bars, and return their legend handles by label."""
    handles: dict[str, Artist] = {}
    category_count, bar_height = len(panel.categories), 0.8 / len(panel.series)
    for index, series in enumerate(panel.series):
        tops = np.arange(category_count) - 0.4 + index * bar_height
        rectangles = [
            [(0, top), (value, top), (value, top + bar_height), (0, top + bar_height)]
            for top, value in zip(tops, np.nan_to_num(series.y), strict=True)
        ]
        # One collection draws faster than `barh`, which creates an artist for each bar.
        bars = PolyCollection(rectangles, facecolors=colors[series.color_key], linewidths=0)
        handles[series.label] = axes.add_collection(bars)
        low, high = series.y - series.half_width, series.y + series.half_width
        axes.hlines(tops + bar_height / 2, low, high, "black", linewidth=0.6)
    names = [truncate_label(name) for name in panel.categories] if show_names else []
    axes.set_yticks(range(len(names)), names)
    axes.tick_params(axis="y", length=0)
    axes.autoscale_view()
    axes.set(ylim=(category_count - 0.4, -0.6), xlim=(0, None))
    axes.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    axes.grid(axis="x")
    return handles


def _set_common_limits(subplots: list[tuple[Axes, Panel]]) -> None:
    """Give the value axes the same limits, and clip very wide bands, which flatten the curves."""
    first_panel = subplots[0][1]
    has_bars, has_zero_line = bool(first_panel.categories), first_panel.has_zero_line
    limits = np.array([axes.get_xlim() if has_bars else axes.get_ylim() for axes, _ in subplots])
    low, high = limits[:, 0].min(), limits[:, 1].max()
    pairs = [(series.y, series.half_width) for _, panel in subplots for series in panel.series]
    means, half_widths = (values[np.isfinite(values)] for values in np.concatenate(pairs, axis=1))
    if len(half_widths) and not (first_panel.has_markers or first_panel.log_y):
        # The median interval stays fully visible, or noise would look like a difference.
        margin = max(0.4 * np.ptp(means), 1.2 * np.median(half_widths)) or np.inf
        high = min(high, max(means.max() + margin, 0 if has_zero_line else -np.inf))
        if not has_bars:
            low = max(low, min(means.min() - margin, 0 if has_zero_line else np.inf))
    if len(means) and means.min() >= 0 and not has_zero_line:
        low = max(low, 0)
    for axes, _ in subplots:
        (axes.set_xlim if has_bars else axes.set_ylim)(low, high)


def _assign_colors(all_series: list[Series]) -> dict[str, str]:
    """Return a colour by `color_key`. Built-in estimators have fixed ones, unless two collide."""
    keys = list(dict.fromkeys(series.color_key for series in all_series))
    key_by_color = {_FIXED_COLORS[key]: key for key in keys if key in _FIXED_COLORS}
    unused_colors = itertools.cycle([color for color in MARKERS if color not in key_by_color])
    fixed = {key: color for color, key in key_by_color.items()}
    return {key: fixed.get(key) or next(unused_colors) for key in keys}


def _wrap_title(text: str, width_inches: float) -> str:
    return textwrap.fill(to_single_line(text), int(width_inches / _CHARACTER_WIDTH), max_lines=4)


def truncate_label(text: str, max_length: int = _MAX_LABEL_LENGTH) -> str:
    """Elide the middle of a long text, since long names tend to differ at their ends."""
    text, half = to_single_line(text), max_length // 2
    return text if len(text) <= max_length else f"{text[: half - 1]}…{text[-half:]}"
