"""The main metric against a swept numeric setting, such as `bias.gamma`."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from werm.report.aggregation import ExperimentPart, ReferenceIndex, RunGroup, partition_groups
from werm.report.formatting import format_metric_name, get_display_scale
from werm.report.plots.chart import (
    Chart,
    Panel,
    Series,
    SeriesSource,
    build_facets,
    choose_column_count,
)
from werm.report.settings import get_config_group, is_number

_MAX_PANELS = 12
_GAMMA_KEY = "bias.gamma"


def build_trend_charts(part: ExperimentPart) -> list[Chart]:
    """Build the chart against `report.x` or the first swept number, unless there is none."""
    config, metric = part.config, part.config.metric
    groups = [group for group in part.plotted_groups if group.get_values_by_seed(metric)]
    candidate_keys = [config.x] if config.x else [_GAMMA_KEY, *part.keys]
    x_key = next((key for key in candidate_keys if _is_axis(key, groups)), None)
    if x_key is None:
        return []
    facets, omission_note = build_facets(_filter_numeric(x_key, groups), _MAX_PANELS, x_key)
    is_gamma = x_key == _GAMMA_KEY
    # A number that varies only together with another setting gives single points.
    if not is_gamma and all(len(each.groups) == 1 for _, sources in facets for each in sources):
        return []
    unbiased = ReferenceIndex(groups if get_config_group(x_key) == "bias" else [], {"bias": "none"})
    xlabel, ylabel = x_key + " (1 is no bias)" * is_gamma, format_metric_name(metric)

    panels = []
    for title, sources in facets:
        series = [_build_line(source, x_key, metric) for source in sources]
        series += _build_reference_lines(sources, unbiased, metric)
        series += _build_secondary_lines(sources, x_key, config.beside) if config.beside else []
        if is_gamma and not title:
            # The meaning of γ depends on the bias option.
            options = {group.settings["bias"] for source in sources for group in source.groups}
            title = ", ".join(sorted(options))
        panels.append(Panel(title, xlabel, ylabel, series, has_markers=True, log_y=config.log_y))

    styles = {series.style for panel in panels for series in panel.series}
    legends = {
        "reference": " Dotted: all rows, without bias.",
        "control": " Dashed: equally many rows, removed at random.",
        "secondary": f" Dash-dotted: the {format_metric_name(config.beside or '')}.",
    }
    caption = f"Mean {ylabel} against {x_key}, with 95% t-intervals over seeds."
    caption += "".join(text for style, text in legends.items() if style in styles)
    return [Chart("trend", caption + omission_note, panels, choose_column_count(len(panels)))]


def _filter_numeric(key: str, groups: Sequence[RunGroup]) -> list[RunGroup]:
    return [group for group in groups if is_number(group.settings.get(key))]


def _is_axis(key: str, groups: Sequence[RunGroup]) -> bool:
    """A key needs two numeric values. One value of γ suffices if there are runs without bias."""
    numeric_groups = _filter_numeric(key, groups)
    has_reference = key == _GAMMA_KEY and 0 < len(numeric_groups) < len(groups)
    return has_reference or len(partition_groups(numeric_groups, [key])) > 1


def _build_line(source: SeriesSource, x_key: str, metric: str) -> Series:
    groups = sorted(source.groups, key=lambda group: group.settings[x_key])
    x = np.array([group.settings[x_key] for group in groups], float)
    y, half_width = _estimate_means(groups, metric)
    return Series(source.label, source.color_key, x, y, half_width, source.style)


def _build_secondary_lines(sources: list[SeriesSource], x_key: str, metric: str) -> list[Series]:
    """Return a line of a second metric for each series that has it, in the same colour."""
    return [
        replace(
            _build_line(source, x_key, metric),
            label=f"{source.label}: {format_metric_name(metric)}",
            style="secondary",
        )
        for source in sources
        if any(group.get_values_by_seed(metric) for group in source.groups)
    ]


def _build_reference_lines(
    sources: list[SeriesSource], unbiased: ReferenceIndex, metric: str
) -> list[Series]:
    """Return each series' result without bias, in its colour unless several colours share it."""
    color_keys: dict[RunGroup, set[str]] = defaultdict(set)
    for source in sources:
        for reference in unbiased.find_references(source.groups[0]):
            color_keys[reference].add(source.color_key)
    lines = []
    for reference, (first, *others) in color_keys.items():
        label, color_key = ("no bias", "no bias") if others else (f"{first}, no bias", first)
        y, half_width = _estimate_means([reference], metric)
        lines.append(Series(label, color_key, np.empty(0), y, half_width, "reference"))
    return lines


def _estimate_means(groups: list[RunGroup], metric: str) -> np.ndarray:
    """Return the means and the half-widths in the display unit, with shape (2, len(groups))."""
    estimates = [group.estimate_mean(metric) for group in groups]
    pairs = [(estimate.mean, estimate.half_width) for estimate in estimates]
    return get_display_scale(metric) * np.array(pairs).T
