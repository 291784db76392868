"""The content of a plot, independent of Matplotlib, and the assignment of run groups to panels."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

import numpy as np

from werm.report.aggregation import RunGroup, find_distinguishing_keys, partition_groups
from werm.report.settings import SIZE_MATCHED_KEY, format_label
from werm.report.statistics import compute_half_width
from werm.runs.selection import is_tunable_key

BAND_CAPTION = "Bands are 95% t-intervals over seeds."
_MAX_SERIES = 10
_MAX_COLUMNS = 4

# `control` is a size-matched control, `reference` is a horizontal line across the panel and has no
# x, and `secondary` shows another metric.
SeriesStyle = Literal["line", "control", "reference", "secondary"]


@dataclass(frozen=True)
class Series:
    """A mean `y` at each `x`, with the `half_width` of its interval.

    Series with equal `color_key`s have the same colour and marker.
    """

    label: str
    color_key: str
    x: np.ndarray
    y: np.ndarray
    half_width: np.ndarray
    style: SeriesStyle = "line"


@dataclass(frozen=True)
class Panel:
    """One subplot: by default, lines with bands. A panel without series is left blank.

    Attributes:
        categories: draw horizontal bars with these names instead.
        has_markers: mark every point, and draw error bars instead of bands.
        has_decreasing_widths: draw each line thinner than the previous, since they may coincide.
        has_zero_line: draw a line at y = 0.
        log_y: use a logarithmic y axis.
    """

    title: str
    xlabel: str
    ylabel: str
    series: list[Series]
    categories: list[str] = field(default_factory=list)
    has_markers: bool = False
    has_decreasing_widths: bool = False
    has_zero_line: bool = False
    log_y: bool = False


@dataclass(frozen=True)
class Chart:
    """A grid of panels in row-major order. Panels with equal `ylabel`s share their scale.

    Attributes:
        name: the suffix of its file name.
    """

    name: str
    caption: str
    panels: list[Panel]
    column_count: int


class SeriesSource(NamedTuple):
    """The run groups of one series: one group, or one for each value of the x-axis key."""

    label: str
    color_key: str
    groups: list[RunGroup]

    @property
    def style(self) -> SeriesStyle:
        return "control" if self.groups[0].is_size_matched else "line"

    def build_series(self, x: np.ndarray, samples: np.ndarray) -> Series:
        """Average `samples`, of shape (seeds, len(x)), over the seeds."""
        samples = np.where(np.isfinite(samples), samples, np.nan)
        mean, half_width = samples.mean(axis=0), compute_half_width(samples)
        return Series(self.label, self.color_key, x, mean, half_width, self.style)


class Facet(NamedTuple):
    """The run groups of one panel."""

    title: str
    sources: list[SeriesSource]


def build_facets(
    groups: Sequence[RunGroup], max_count: int, x_key: str | None = None
) -> tuple[list[Facet], str]:
    """Assign run groups to panels, and within each panel to series.

    The series are the estimators or, if there is only one, the values of the last varying key. The
    other varying keys define the panels.

    Args:
        groups: the run groups to plot.
        max_count: the maximum number of panels. An evenly spaced subset is kept.
        x_key: the key on the x axis, which varies within a series.

    Returns:
        The facets, and a sentence to append to the caption if groups were omitted.
    """
    keys = [key for key in find_distinguishing_keys(groups) if key != x_key]
    has_control = SIZE_MATCHED_KEY in keys
    color_keys = ["estimator"] if "estimator" in keys or has_control or not keys else keys[-1:]
    # A size-matched control is a separate series, in the colour of its estimator.
    series_keys = color_keys + [SIZE_MATCHED_KEY] * has_control
    panel_keys = [key for key in keys if key not in series_keys]
    # A setting that only accompanies the series, such as one estimator's loss, needs no panel.
    series_count = len(partition_groups(groups, panel_keys + series_keys))
    for key in reversed([key for key in panel_keys if is_tunable_key(key)]):
        remaining = [other for other in panel_keys if other != key]
        if len(partition_groups(groups, remaining + series_keys)) == series_count:
            panel_keys = remaining

    panels = select_evenly(partition_groups(groups, panel_keys), max_count)
    all_series = partition_groups([group for panel in panels for group in panel], series_keys)
    shown = {group for series in select_evenly(all_series, _MAX_SERIES) for group in series}

    facets = []
    for panel in panels:
        sources = []
        for series in partition_groups([group for group in panel if group in shown], series_keys):
            settings = series[0].versioned_settings
            label, color_key = (format_label(settings, each) for each in (series_keys, color_keys))
            sources.append(SeriesSource(label, color_key, series))
        if sources:
            facets.append(Facet(format_label(panel[0].versioned_settings, panel_keys), sources))
    omission_note = f" {len(shown)} of the {len(groups)} run groups are plotted."
    return facets, omission_note if len(shown) < len(groups) else ""


def select_evenly[T](items: Sequence[T], max_count: int) -> list[T]:
    """Return at most `max_count` evenly spaced items, including the first and the last."""
    indices = np.linspace(0, len(items) - 1, min(max_count, len(items))).round().astype(int)
    return [items[index] for index in indices]


def choose_column_count(panel_count: int) -> int:
    """Return the number of columns that fills the fewest rows most evenly."""
    row_count = math.ceil(panel_count / _MAX_COLUMNS)
    return math.ceil(panel_count / row_count)
