"""Drawing a run's importance plot, gain curve and calibration plot."""

import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from werm.report.plots.render import truncate_label

COLOR, REFERENCE_COLOR = "#0072B2", "#555555"
_UNCERTAIN_COLOR = "#A9BCC9"
_SQUARE_SIZE = 4.8, 3.9
# The proportion of the rows at which the gain curve is annotated.
_ANNOTATED_PERCENTAGE = 10


def draw_importance(names: Sequence[str], values: np.ndarray, label: str) -> Figure:
    """Draw a bar for each column, from `values` (columns, 3): the estimate and its limits."""
    labels = [wrap_label(name, 44) for name in names]
    row_height = 0.36 if any("\n" in label for label in labels) else 0.24
    figure = Figure((8, 0.9 + row_height * max(len(names), 2)))
    axes, positions = figure.add_subplot(), np.arange(len(names))
    estimates, lows, highs = values.T
    axes.barh(positions, estimates, 0.7, color=np.where(lows > 0, COLOR, _UNCERTAIN_COLOR))
    axes.hlines(positions, lows, highs, "black", linewidth=0.9)
    axes.axvline(0, color=REFERENCE_COLOR, linewidth=0.8)
    axes.set_yticks(positions, labels, linespacing=0.95)
    axes.tick_params(axis="y", length=0)
    axes.spines["left"].set_visible(False)
    axes.set(xlabel=label, ylim=(len(names) - 0.4, -0.6))
    set_number_ticks(axes.xaxis, 7)
    axes.grid(axis="x")
    return figure


def draw_gain(curve: Mapping[str, Any], xlabel: str, ylabel: str) -> Figure:
    """Draw the columns "x", "y", "low" and "high", which are proportions, in per cent."""
    x, y, low, high = (100 * np.array(curve[key]) for key in ("x", "y", "low", "high"))
    figure, axes = _create_square_plot(xlabel, ylabel, "random order")
    axes.fill_between(x, low, high, color=COLOR, alpha=0.16, linewidth=0)
    axes.plot(x, y, color=COLOR, label="model", clip_on=False)
    found = np.interp(_ANNOTATED_PERCENTAGE, x, y)
    text = f"top {_ANNOTATED_PERCENTAGE}%: {found:.0f}% found"
    axes.plot(_ANNOTATED_PERCENTAGE, found, "o", color=COLOR, label=text, clip_on=False)
    axes.set(xlim=(0, 100), ylim=(0, 100))
    axes.legend(loc="lower right", frameon=True, edgecolor="none")
    return figure


def draw_calibration(curve: Mapping[str, np.ndarray], xlabel: str, ylabel: str) -> Figure:
    """Draw the columns "x" and "y" with the limits "low" and "high", on equal axes."""
    figure, axes = _create_square_plot(xlabel, ylabel, "perfect calibration")
    axes.vlines(curve["x"], curve["low"], curve["high"], COLOR, linewidth=1)
    axes.plot(curve["x"], curve["y"], "o-", color=COLOR, markersize=4.5, linewidth=1, label="model")
    values = np.concatenate(list(curve.values()))
    margin = 0.04 * (np.ptp(values) or 1)
    limits = values.min() - margin, values.max() + margin
    axes.set(xlim=limits, ylim=limits)
    axes.legend(loc="best", frameon=True, edgecolor="none")
    return figure


def wrap_label(text: str, width: int) -> str:
    """Break a text of more than `width` characters in two, after a word if one ends nearby."""
    text = truncate_label(text, 2 * width - 8)
    if len(text) <= width:
        return text
    ends = [match.end() for match in re.finditer(r"[ _./-]", text)]
    candidates = [end for end in ends if len(text) - width <= end <= width] or [width]
    end = min(candidates, key=lambda end: abs(2 * end - len(text)))
    return f"{text[:end].rstrip()}\n{text[end:]}"


def set_number_ticks(axis: Axis, max_count: int, is_integer: bool = False) -> None:
    """Label round values in full, with thousands separators, where Matplotlib would use 1e6."""
    axis.set_major_locator(MaxNLocator(max_count, steps=[1, 2, 5, 10], integer=is_integer))
    axis.set_major_formatter(format_tick)


def format_tick(value: float, _position: float | None = None) -> str:
    """Format a tick's value. Four digits get no separator, since they may be a year."""
    return f"{round(value, 12):z{',' * bool(abs(value) >= 10_000)}.12g}".replace("-", "−")


def _create_square_plot(xlabel: str, ylabel: str, diagonal_label: str) -> tuple[Figure, Axes]:
    figure = Figure(_SQUARE_SIZE)
    axes = figure.add_subplot(xlabel=xlabel, ylabel=ylabel)
    axes.axline((0, 0), slope=1, color=REFERENCE_COLOR, linestyle=":", label=diagonal_label)
    for axis in (axes.xaxis, axes.yaxis):
        set_number_ticks(axis, 6)
    axes.grid()
    return figure, axes
