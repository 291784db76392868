"""Learning curves: metrics against the training step or epoch."""

import numpy as np

from werm.report.aggregation import ExperimentPart, RunGroup
from werm.report.formatting import format_metric_name, get_display_scale
from werm.report.plots.chart import (
    BAND_CAPTION,
    Chart,
    Panel,
    Series,
    SeriesSource,
    build_facets,
    choose_column_count,
)
from werm.runs.store import RunStore

_MAX_SINGLE_METRIC_PANELS = 16
_MAX_MULTI_METRIC_PANELS = 12

# The rows of a run's curves.csv.
_Curve = list[dict[str, float]]


def build_curve_charts(part: ExperimentPart, store: RunStore) -> list[Chart]:
    """Build a chart with a panel for each facet and metric, unless no run has a curve."""
    groups, config = part.plotted_groups, part.config
    is_weakly_supervised = part.supervision != "full"
    default_metrics = ["train_risk"] * is_weakly_supervised + [config.metric]
    metrics = config.curves or list(dict.fromkeys(default_metrics))
    # With a fixed number of steps, the number of epochs depends on the sample size.
    x_key = "epoch" if all(group.settings.get("fit.epochs") for group in groups) else "step"
    max_count = _MAX_MULTI_METRIC_PANELS // len(metrics)
    facets, omission_note = build_facets(
        groups, max_count if len(metrics) > 1 else _MAX_SINGLE_METRIC_PANELS
    )

    panels = []
    for title, sources in facets:
        curves = [(source, _read_curves(source.groups[0], store)) for source in sources]
        for metric in metrics:
            candidates = (_build_series(*each, x_key, metric) for each in curves)
            if series := [each for each in candidates if each]:
                ylabel, is_risk = format_metric_name(metric), metric.endswith("risk")
                panels.append(Panel(title, x_key, ylabel, series, has_zero_line=is_risk))
    # A run of a solver has a single point.
    if not any(len(series.x) > 1 for panel in panels for series in panel.series):
        return []
    caption = f"Learning curves. {BAND_CAPTION}"
    if is_weakly_supervised and "train_risk" in metrics:
        caption += " The training risk is as each estimator defines it, after any correction."
    metric_count = len({panel.ylabel for panel in panels})
    column_count = metric_count if metric_count > 1 else choose_column_count(len(panels))
    return [Chart("curves", caption + omission_note, panels, column_count)]


def _read_curves(group: RunGroup, store: RunStore) -> list[_Curve]:
    return [curve for record in group.finished.values() if (curve := store.read_curve(record.run))]


def _build_series(
    source: SeriesSource, curves: list[_Curve], x_key: str, metric: str
) -> Series | None:
    """Interpolate every seed's curve at the first seed's points, which can differ between seeds."""
    traces = [
        np.array([(point[x_key], point[metric]) for point in curve]).T
        for curve in curves
        if metric in curve[0]
    ]
    if not traces:
        return None
    x = traces[0][0]
    samples = np.array([np.interp(x, *trace) for trace in traces])
    return source.build_series(x, samples * get_display_scale(metric))
