"""`werm weights --estimate`: weighted means of a table's columns."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from werm.data.tables.margins import Weighting
from werm.data.tables.schema import read_frame
from werm.data.tables.table import Table
from werm.errors import WermError
from werm.preprocessing.levels import SpellingRules, fit_levels
from werm.preprocessing.type_inference import infer_column_types
from werm.stats.design_matrix import MEAN_LEVEL
from werm.stats.estimates import estimate_mean

_MAX_LEVEL_COUNT = 50


def build_estimate_rows(
    table: Table, names: Sequence[str], group: str | None, weighting: Weighting
) -> list[list[str]]:
    """Estimate the mean of each numeric column, and the proportion of each level of the others.

    Args:
        table: the sample.
        names: the columns to estimate. A missing value is left out of its column's estimate.
        group: the column of clusters, if any.
        weighting: the weights, and the margins that they meet.

    Returns:
        Rows of text: the column, the level, the estimate, its standard error, its 95% interval and
        the number of rows with a value.
    """
    groups = _read_groups(table, group) if group else None
    rows = []
    for name, column in read_frame(table, infer_column_types(table, names, ())).items():
        for level, values in _iterate_outcomes(table, column):
            if not (row_count := np.count_nonzero(weighting.weights[~np.isnan(values)])):
                raise WermError(f"--estimate names {name}, which no weighted row has a value for.")
            mean, error, low, high = estimate_mean(
                values, weighting.weights, weighting.margins, groups, weighting.target_margins
            )
            pattern = _choose_format(mean, error) if level == MEAN_LEVEL else "z.2%"
            uncertainty = [format(error, pattern), f"{low:{pattern}} to {high:{pattern}}"]
            if math.isnan(error):
                uncertainty = ["unknown", "too few rows or clusters"]
            rows.append([str(name), level, format(mean, pattern), *uncertainty, f"{row_count:,}"])
    return rows


def _iterate_outcomes(table: Table, column: pd.Series) -> Iterator[tuple[str, np.ndarray]]:
    """Yield the numbers, or each level's indicator, with NaN for a missing value."""
    if column.dtype.kind == "f":
        yield MEAN_LEVEL, column.to_numpy()
        return
    rules = SpellingRules(case_sensitive=table.options.case_sensitive)
    codes, levels = fit_levels(*rules.factorize(column), rules)
    if column.dtype.kind == "M" or len(levels) > _MAX_LEVEL_COUNT or not any(levels):
        raise WermError(
            f"--estimate names {column.name}, which has neither numbers nor from 1 to "
            f"{_MAX_LEVEL_COUNT} levels. Choose another column."
        )
    is_missing = np.array([not level for level in levels])[codes]
    for code, level in enumerate(levels):
        if level:
            yield level, np.where(is_missing, np.nan, codes == code)


def _read_groups(table: Table, name: str) -> np.ndarray:
    """Return each row's cluster as a code. There can be more than `read_categories` allows."""
    cell = f"trim(c{table.get_column_index(name)})"
    code = f"if({cell} = '', 0, dense_rank() OVER (ORDER BY {cell}))"
    codes = table.fetch_array(f"SELECT {code} FROM {table.load_columns([name])} ORDER BY rowid")
    if not codes.all():
        raise table.build_cell_error(name, codes == 0, "so the row has no cluster. Fill it in.")
    return codes


def _choose_format(mean: float, error: float) -> str:
    """Return a format with at least two decimals, and two digits of a small standard error."""
    size = error if error > 1e-6 * abs(mean) else abs(mean) or 1
    return f"z,.{max(2, 1 - math.floor(math.log10(size)))}f"
