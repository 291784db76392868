"""Drawing the response curves of a run's leading columns."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullLocator

from werm.preprocessing.calendar_parts import is_sentinel_date
from werm.report.plots.held_out import REFERENCE_COLOR, format_tick, set_number_ticks, wrap_label
from werm.report.plots.render import MARKERS, truncate_label

MAX_CLASS_COUNT = 6
_MAX_COLUMN_COUNT = 3
_PANEL_WIDTH, _PANEL_HEIGHT = 3.45, 2.75
# A positive column gets a logarithmic axis if its median lies in this first part of its range.
_MAX_SKEWED_MEDIAN = 0.15
_MISSING_LABEL = "(blank)"
# A missing number is drawn beyond the right end of the axis, where it is not taken for a value.
_MISSING_X = 1.12
# With more levels, their names have no room for a second line.
_MAX_WRAPPED_LEVEL_COUNT = 6
_VIEW_LABELS = {"hour": "hour of the day", "weekday": "day of the week", "month": "month"}

# An element of the result of `estimate_responses`.
Response = Mapping[str, Any]


def draw_responses(
    responses: Sequence[Response], classes: Sequence[str], label: str, factor: float
) -> Figure:
    """Draw a panel for each response. All panels have the same scale of the response.

    Args:
        responses: The stored response curves.
        classes: The name of each curve in a response, or none if it has a single one.
        label: The name of the response.
        factor: The factor with which the response is shown.
    """
    variances = sum(np.var(each["response"], axis=0) for each in responses)
    shown = np.sort(np.argsort(-np.asarray(variances), kind="stable")[:MAX_CLASS_COUNT])
    curves = [factor * np.array(each["response"])[:, shown] for each in responses]
    mean = factor * np.array(responses[0]["mean"])[shown]
    values = np.vstack([*curves, mean])
    margin = 0.06 * (np.ptp(values) or 1)
    limits = values.min() - margin, values.max() + margin

    column_count = 2 if len(responses) == 4 else min(len(responses), _MAX_COLUMN_COUNT)
    row_count = math.ceil(len(responses) / column_count)
    size = max(column_count * _PANEL_WIDTH, 4.8), row_count * _PANEL_HEIGHT + 0.5 * bool(classes)
    figure = Figure(size)
    # Each panel has a layout of its own, so that long level names narrow no other panel.
    subfigures = figure.subfigures(row_count, column_count, squeeze=False).flat
    for subfigure, response, curve in zip(subfigures, responses, curves, strict=False):
        subfigure.suptitle(wrap_label(response["column"], 38), size=10.5, weight="bold")
        axes = subfigure.add_subplot()
        if response["view"] in ("level", "term"):
            _draw_levels(axes, response, curve)
            axes.set(xlabel=label, xlim=limits)
            axis, draw_line = axes.xaxis, axes.axvline
        else:
            _draw_curve(axes, response, curve)
            axes.set(ylabel=label, ylim=limits)
            axis, draw_line = axes.yaxis, axes.axhline
        set_number_ticks(axis, 5)
        axis.grid(True)
        if not classes:
            draw_line(mean[0], color=REFERENCE_COLOR, linestyle=":", linewidth=1, zorder=1)
    if classes:
        styles = _list_styles(len(shown))
        names = [truncate_label(classes[index], 20) for index in shown]
        handles = [Line2D([], [], **style) for style in styles]
        figure.legend(handles, names, loc="outside upper center", ncols=2 * column_count)
    return figure


def _draw_levels(axes: Axes, response: Response, curve: np.ndarray) -> None:
    """Draw a row of points for each level or term, the highest response first."""
    order, positions = np.argsort(-curve[:, 0], kind="stable"), np.arange(len(curve))
    for values, style in zip(curve[order].T, _list_styles(curve.shape[1]), strict=True):
        style.update(linestyle="", markersize=5.5)
        axes.plot(values, positions, **style)
    names = [response["values"][index] or _MISSING_LABEL for index in order]
    if is_text := response["view"] == "term":
        names = [f"“{name}”" for name in names]
    shorten = wrap_label if len(names) <= _MAX_WRAPPED_LEVEL_COUNT else truncate_label
    axes.set_yticks(positions, [shorten(name, 26) for name in names], linespacing=0.9)
    axes.tick_params(axis="y", length=0)
    axes.set(ylim=(len(curve) - 0.5, -0.5), ylabel="texts that contain" * is_text)
    axes.grid(axis="y")


def _draw_curve(axes: Axes, response: Response, curve: np.ndarray) -> None:
    view, values, unit = response["view"], response["values"], response["unit"]
    x = np.array(values[:-1] if (has_missing := values[-1] is None) else values)
    axes.set_xlabel(_VIEW_LABELS.get(view) or unit)
    if view == "time":
        # A sentinel would compress the other dates, and exceed Matplotlib's range of years.
        dates, has_sentinel = x.astype("datetime64[s]"), is_sentinel_date(x).any()
        x = np.arange(len(x)) if has_sentinel else dates
    elif unit == "%":
        x = 100 * x
    transform = axes.get_yaxis_transform()
    for points, style in zip(curve.T, _list_styles(curve.shape[1]), strict=True):
        axes.plot(x, points[: len(x)], **style)
        if has_missing:
            axes.plot(_MISSING_X, points[-1], transform=transform, clip_on=False, **style)
    if has_missing:
        axes.annotate(
            _MISSING_LABEL,
            (_MISSING_X, curve[-1].max()),
            (0, 6),
            transform,
            "offset points",
            ha="center",
            annotation_clip=False,
        )

    if view == "time" and has_sentinel:
        ticks = np.unique([0, len(x) // 2, len(x) - 1])
        axes.set_xticks(ticks, np.datetime_as_string(dates[ticks], "D"))
        axes.set_xlabel("dates in order (not to scale)")
    elif view == "time":
        axes.xaxis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=5))
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))
    elif view == "hour":
        axes.set_xticks(range(0, 24, 3))
    elif view == "number" and len(x):
        _set_number_axis(axes, x)
    elif len(x) > 7:
        axes.tick_params(axis="x", rotation=90)


def _set_number_axis(axes: Axes, x: np.ndarray) -> None:
    is_skewed = len(x) > 2 and np.median(x) - x[0] < _MAX_SKEWED_MEDIAN * np.ptp(x)
    if is_skewed and 0 < 10 * x[0] < x[-1]:
        axes.set(xscale="log", xlabel=f"{axes.get_xlabel()} (log scale)".strip())
        axes.xaxis.set_major_locator(LogLocator(subs=(1, 3) if x[-1] < 300 * x[0] else (1,)))
        axes.xaxis.set_minor_locator(NullLocator())
        axes.xaxis.set_major_formatter(format_tick)
    else:
        # Long labels need more room.
        max_count = 5 if np.abs(x).max() < 10_000 else 3
        set_number_ticks(axes.xaxis, max_count, is_integer=bool((x == x.round()).all()))


def _list_styles(count: int) -> list[dict[str, Any]]:
    pairs = list(MARKERS.items())[:count]
    return [{"color": color, "marker": marker, "markersize": 3.5} for color, marker in pairs]
