"""Proportions, weights and errors by stratum.

The simulated bias ranks the strata differently for each seed, so a mean over seeds by name would
look unbiased. Proportions are therefore shown for one seed, and weights and errors are averaged by
the stratum's rank.
"""

from dataclasses import replace

import numpy as np

from werm.report.aggregation import (
    ExperimentPart,
    RunGroup,
    find_distinguishing_keys,
    partition_groups,
)
from werm.report.formatting import format_metric_name
from werm.report.plots.chart import (
    BAND_CAPTION,
    Chart,
    Panel,
    Series,
    SeriesSource,
    build_facets,
    choose_column_count,
    select_evenly,
)
from werm.report.settings import format_label, get_config_group
from werm.runs.store import RunRecord

_MAX_FACETS = 6
_MAX_COLUMNS = 3
_MAX_STRATA = 40
_MAX_UNSORTED_STRATA = 12
_RANK_LABEL = "stratum, most undersampled first"
_ERROR_LABEL = format_metric_name("test_error")


def build_strata_charts(part: ExperimentPart) -> list[Chart]:
    """Build the charts by stratum, if the data set has several strata."""
    groups = [group for group in part.plotted_groups if _count_strata(group) > 1]
    if biased := [group for group in groups if _is_biased(group)]:
        return [_build_proportions_chart(biased), _build_chart_by_rank(biased)]
    return [_build_chart_by_name(groups)] if groups else []


def _build_proportions_chart(groups: list[RunGroup]) -> Chart:
    sample_groups = ("dataset", "bias", "data")
    keys = [k for k in find_distinguishing_keys(groups) if get_config_group(k) in sample_groups]
    biases, panels = partition_groups(groups, keys), []
    for members in select_evenly(biases, _MAX_FACETS):
        # An estimator that uses only the labelled rows records the proportions of those alone.
        group = max(members, key=lambda group: _get_first_record(group).metrics.get("rows", 0))
        record = _get_first_record(group)
        indices, names = _select_strata(record)
        bars = [
            SeriesSource(label, label, [group]).build_series(
                indices, 100 * _get_column(record, column)[None, indices]
            )
            for label, column in [("target", "target_share"), ("biased sample", "sample_share")]
        ]
        title = format_label(record.settings, ["bias", "bias.gamma", *keys, "seed"])
        panels.append(Panel(title, "proportion of rows (%)", "", bars, categories=names))
    caption = (
        "The proportions of the strata in the target and in the biased sample, for one seed: each "
        "seed ranks the strata differently, so a mean over seeds would hide the bias."
    )
    if len(panels) < len(biases):
        caption += f" {len(panels)} of the {len(biases)} biases are plotted."
    caption += _describe_omitted_strata(groups)
    return Chart("shares", caption, panels, min(len(panels), _MAX_COLUMNS))


def _build_chart_by_rank(groups: list[RunGroup]) -> Chart:
    facets, omission_note = build_facets(groups, _MAX_FACETS)
    weight_panels, error_panels = [], []
    for title, sources in facets:
        weights = [_build_series_by_rank(source, "weight") for source in sources]
        errors = [_build_series_by_rank(source, "test_error", 100) for source in sources]
        weight_panels.append(
            Panel(
                title, _RANK_LABEL, "mean weight", weights, has_decreasing_widths=True, log_y=True
            )
        )
        error_panels.append(Panel(title, _RANK_LABEL, _ERROR_LABEL, errors))
    if not any((abs(each.y - 1) > 1e-6).any() for panel in weight_panels for each in panel.series):
        weight_panels = []

    # Rows of weights alternate with rows of errors, and blank panels complete each row.
    column_count, panels = min(len(facets), _MAX_COLUMNS), []
    blank_panel = replace(error_panels[0], series=[])
    for start in range(0, len(facets), column_count):
        for all_panels in (weight_panels, error_panels):
            row = all_panels[start : start + column_count]
            panels += row + [blank_panel] * (-len(row) % column_count)
    caption = (
        f"{'Weights and test' if weight_panels else 'Test'} error by stratum. Within each seed the "
        "strata are ranked by the ratio of their sample and target proportions, and means are by "
        f"rank. {BAND_CAPTION}"
    )
    return Chart("strata", caption + omission_note, panels, column_count)


def _build_chart_by_name(groups: list[RunGroup]) -> Chart:
    facets, omission_note = build_facets(groups, _MAX_COLUMNS)
    panels = []
    for title, sources in facets:
        indices, names = _select_strata(_get_first_record(sources[0].groups[0]))
        bars = []
        for source in sources:
            (group,) = source.groups
            if _select_strata(_get_first_record(group))[1] == names:
                errors = np.array([_get_column(r, "test_error") for r in group.finished.values()])
                bars.append(source.build_series(indices, 100 * errors[:, indices]))
        panels.append(Panel(title, _ERROR_LABEL, "", bars, categories=names))
    caption = "Test error by stratum, with 95% t-intervals over seeds."
    caption += _describe_omitted_strata(groups) + omission_note
    return Chart("strata", caption, panels, choose_column_count(len(panels)))


def _build_series_by_rank(source: SeriesSource, column: str, scale: float = 1) -> Series:
    (group,), samples = source.groups, []
    for record in group.finished.values():
        target = _get_column(record, "target_share")
        is_present = target > 0
        ratios = _get_column(record, "sample_share")[is_present] / target[is_present]
        samples.append(_get_column(record, column)[is_present][np.argsort(ratios, kind="stable")])
    return source.build_series(np.arange(len(samples[0])) + 1, scale * np.array(samples))


def _select_strata(record: RunRecord) -> tuple[np.ndarray, list[str]]:
    """Return the indices and names of the strata to plot, the largest first if there are many."""
    proportions = _get_column(record, "target_share")
    indices = np.arange(len(proportions))
    if len(proportions) > _MAX_UNSORTED_STRATA:
        indices = np.argsort(-proportions, kind="stable")[:_MAX_STRATA]
    return indices, [str(record.strata["name"][index]) for index in indices]


def _describe_omitted_strata(groups: list[RunGroup]) -> str:
    is_truncated = any(_count_strata(group) > _MAX_STRATA for group in groups)
    return f" The {_MAX_STRATA} largest strata are plotted." if is_truncated else ""


def _is_biased(group: RunGroup) -> bool:
    has_bias = group.settings.get("bias") != "none" and group.settings.get("bias.gamma") != 1
    return has_bias and not group.is_size_matched


def _count_strata(group: RunGroup) -> int:
    return len(_get_first_record(group).strata.get("name", []))


def _get_first_record(group: RunGroup) -> RunRecord:
    return next(iter(group.finished.values()))


def _get_column(record: RunRecord, name: str) -> np.ndarray:
    """Return a column of the run's strata table, with NaN for unknown values."""
    return np.array(record.strata[name], float)
