"""Response curves: the mean prediction when every row is given each value of one column."""

import calendar
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from werm.data.tables.schema import TableEncoder
from werm.explanation.columns import Column
from werm.explanation.held_out import HeldOutRows
from werm.explanation.terms import rank_correlated_terms, select_distinct_terms
from werm.preprocessing.calendar_parts import is_sentinel_date

_ROW_COUNT = 1000
# The number of rows from which a column's values are taken.
_DONOR_COUNT = 5000
_POINT_COUNT = 20
# The curve of a number leaves out this proportion at either end.
_TAIL_PROPORTION = 0.02
_MAX_LEVEL_COUNT = 12
_MIN_TERM_ROW_COUNT = 10
# A date gets a second curve if that has this proportion of the variance of its first.
_MIN_RELATIVE_VARIANCE = 0.2
_CALENDAR_LABELS: dict[str, Sequence[Any]] = {
    "hour": range(24),
    "weekday": calendar.day_abbr[:],
    "month": calendar.month_abbr[:],
}


class Grid(NamedTuple):
    """The values at which a column's response is evaluated.

    Attributes:
        view: "number", "level", "term", "time" (in seconds since 1970), "hour", "weekday" or
            "month".
        values: The label of each point. None stands for a missing value.
        masks: For each point, the donors that have the value, shape (donors,).
    """

    view: str
    values: list[Any]
    masks: list[np.ndarray]


def estimate_responses(
    rows: HeldOutRows,
    encoder: TableEncoder,
    frame: pd.DataFrame,
    scores: np.ndarray,
    column_indices: Sequence[int],
    transform: Callable[[np.ndarray], np.ndarray],
) -> list[dict[str, Any]]:
    """Estimate the partial dependence of the held-out predictions on some columns.

    Args:
        rows: The model and its training split.
        encoder: The encoder of the split.
        frame: The split's typed columns.
        scores: The held-out scores of the evaluation set, shape (rows, outputs).
        column_indices: The columns to describe.
        transform: Converts calibrated scores (rows, outputs) to what is averaged, (rows, curves).

    Returns:
        One or two dictionaries for each column. They have its `column` name and its `unit`, the
        `view` and the `values` of a `Grid`, the mean `response` (values, curves) at each value,
        and the `mean` (curves,) of the unchanged rows.
    """
    sample, generator = rows.sample_by_label(_ROW_COUNT), rows.create_generator("responses")
    weights = sample.weights * (rows.population_weights[sample.indices] > 0)
    candidates = np.unique(rows.sample_population(_DONOR_COUNT))
    donors, preprocessor = rows.evaluation_set.rows[candidates], encoder.preprocessor
    numbers, codes = preprocessor.parse_rows(frame.iloc[donors])
    cells = dict(zip(preprocessor.numeric_columns, numbers.T, strict=True))
    cells |= zip(preprocessor.levels, codes, strict=True)

    def list_grids(column: Column) -> list[Grid]:
        name = column.name
        if column.sparse_inputs:
            tfidf = rows.inputs.sparse[donors][:, column.sparse_inputs]
            return [_build_term_grid(tfidf, column.terms, scores[candidates])]
        if name in preprocessor.levels:
            return [_build_level_grid(cells[name], preprocessor.levels[name])]
        if name in preprocessor.calendars:
            return list(_iterate_date_grids(cells[name], preprocessor.calendars[name]))
        return [_build_number_grid(cells[name])]

    def average_responses(column_index: int, masks: Sequence[np.ndarray]) -> np.ndarray:
        sources = np.array([generator.choice(donors[mask], len(weights)) for mask in masks])
        variants = rows.score_replacements(
            sample.indices, np.full(len(masks), column_index), sources
        )
        return np.array([np.average(transform(each), 0, weights) for each in variants])

    [mean], curves = average_responses(-1, [np.ones(len(donors), bool)]), []
    for index in column_indices:
        column = rows.model.columns[index]
        if not (grids := [grid for grid in list_grids(column) if grid.values]):
            continue
        responses = [average_responses(index, grid.masks) for grid in grids]
        variances = np.array([each.var(axis=0).sum() for each in responses])
        curves += [
            {
                "column": column.name,
                "unit": encoder.columns[str(column.name)].unit,
                "view": grids[best].view,
                "values": grids[best].values,
                "response": responses[best].tolist(),
                "mean": mean.tolist(),
            }
            for best in np.argsort(-variances, kind="stable")[:2]
            if variances[best] >= _MIN_RELATIVE_VARIANCE * variances.max()
        ]
    return curves


def _build_number_grid(numbers: np.ndarray) -> Grid:
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    if len(values):
        # The square root leaves points for the other values of a column that is mostly 0.
        proportions = np.linspace(_TAIL_PROPORTION, 1 - _TAIL_PROPORTION, _POINT_COUNT)
        weights = np.sqrt(counts)
        values = np.unique(np.quantile(values, proportions, weights=weights, method="inverted_cdf"))
    return _add_missing(Grid("number", values.tolist(), [numbers == v for v in values]), numbers)


def _build_level_grid(codes: np.ndarray, levels: Sequence[str]) -> Grid:
    frequent = pd.Series(codes).value_counts().index[:_MAX_LEVEL_COUNT]
    values = [levels[code] or None for code in frequent]
    return Grid("level", values, [codes == code for code in frequent])


def _iterate_date_grids(seconds: np.ndarray, parts: Sequence[str]) -> Iterator[Grid]:
    """A point over time is a whole period, so that the hour and the weekday average out."""
    ranks = pd.Series(seconds).rank(method="min").to_numpy() - 1
    periods = ranks * _POINT_COUNT // max(np.count_nonzero(~np.isnan(seconds)), 1)
    masks = [periods == period for period in np.unique(periods[~np.isnan(periods)])]
    medians = [float(np.median(seconds[mask])) for mask in masks]
    known = np.where(is_sentinel_date(seconds), np.nan, seconds)
    dates = pd.DatetimeIndex(known.astype("datetime64[s]"))
    # A time of day without a date is stored on 1 January 1970, and has only the hour's curve.
    if list(parts) == ["hour"] and dates.normalize().nunique() == 1:
        yield _add_missing(_build_calendar_grid(dates, "hour"), seconds)
        return
    yield _add_missing(Grid("time", medians, masks), seconds)
    for part in parts:
        yield _build_calendar_grid(dates, part)


def _build_calendar_grid(dates: pd.DatetimeIndex, part: str) -> Grid:
    numbers = getattr(dates, part.replace("weekday", "day_of_week")).to_numpy(float)
    present = np.unique(numbers[~np.isnan(numbers)]).astype(int).tolist()
    return Grid(part, [_CALENDAR_LABELS[part][n] for n in present], [numbers == n for n in present])


def _build_term_grid(tfidf: Any, terms: Sequence[Any], scores: np.ndarray) -> Grid:
    """Select the terms whose presence is most correlated with the scores, (donors, outputs)."""
    has_term, order = (tfidf != 0).tocsc(), rank_correlated_terms(tfidf.sign(), scores)
    counts = np.diff(has_term.indptr)
    indices = {terms[index]: index for index in order[counts[order] >= _MIN_TERM_ROW_COUNT]}
    selected = select_distinct_terms(indices, _MAX_LEVEL_COUNT)
    masks = [has_term[:, [indices[term]]].toarray().ravel() for term in selected]
    return Grid("term", list(selected), masks)


def _add_missing(grid: Grid, numbers: np.ndarray) -> Grid:
    if not (is_missing := np.isnan(numbers)).any():
        return grid
    return Grid(grid.view, [*grid.values, None], [*grid.masks, is_missing])
