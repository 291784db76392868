"""Margins that a user gives as a mapping, and the calibration of a data frame to them."""

import math
from collections.abc import Hashable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from werm.errors import WermError
from werm.preprocessing.validation import read_data_frame
from werm.stats.design_matrix import MEAN_LEVEL, Margin
from werm.stats.proportions import require_consistent_totals
from werm.stats.raking import fit_calibration
from werm.stats.weights import parse_target
from werm.utils.messages import format_items, format_suggestion

_PROBE_ROWS = 1000


def calibrate_weights(
    X: Any,
    margins: Mapping[Any, Any],
    base_weight: Any = None,
    bounds: Sequence[float] | None = None,
) -> np.ndarray:
    """Compute the weights closest to `base_weight` that match a population's margins (raking).

    A weighted mean is consistent if the logarithm of the inclusion probability, or else the
    outcome, is additive in the margins' variables.

    Args:
        X: The sample, as a data frame or an array of shape (rows, columns). The columns of an array
            are named 0, 1 and so on. Columns that `margins` does not name are ignored.
        margins: What is known about the population. An entry is `column: {level: value}`,
            `(column, column): {(level, level): value}` for a joint margin, or `column: mean` for a
            numeric column. The values can be fractions, percentages or counts.
        base_weight: Design weights at any scale, shape (rows,). The result includes them.
        bounds: (low, high), which limit the ratio of each weight to its base weight, with both
            scaled to mean 1. The margins are still met exactly.

    Returns:
        The weights, shape (rows,), with mean 1.

    Raises:
        WermError: If the margins' totals differ, a level has no rows or no target, the bounds are
            infeasible, or no weights meet all margins. The message names the variable and level.

    References:
        Deville and Särndal 1992, Calibration Estimators in Survey Sampling.
    """
    return fit_calibration(match_margins(X, margins), base_weight, bounds).weights


def match_margins(X: Any, margins: Mapping[Any, Any]) -> list[Margin]:
    """Validate the arguments of `calibrate_weights`, and match each row to the margins' levels."""
    if not isinstance(margins, Mapping) or not margins:
        raise WermError(
            "margins must map each column to its levels' proportions or to its mean, such as "
            "{'sex': {'F': 49, 'M': 51}, 'age': 41.5}."
        )
    frame = X if isinstance(X, pd.DataFrame) else pd.DataFrame(X) if isinstance(X, dict) else None
    if frame is None or frame.columns.has_duplicates:
        frame = read_data_frame(X, "X")
    if not len(frame):
        raise WermError("X has no rows to weight.")

    matched, totals = [], {}
    for key, target in margins.items():
        is_joint = isinstance(key, tuple) and key and key not in frame.columns
        columns = [_get_column(frame, name) for name in (key if is_joint else [key])]
        name = " / ".join(str(column.name) for column in columns)
        if hasattr(target, "items") and list(target.keys()) == [MEAN_LEVEL]:
            target = target[MEAN_LEVEL]
        if isinstance(target, Real) and not is_joint:
            matched.append(_match_mean(columns[0], float(target)))
            continue
        levels, values = parse_target(target, f"{name} level")
        totals[name] = values.sum()
        codes = _match_levels(columns, levels, name, bool(is_joint))
        matched.append(Margin(name, list(map(_format_level, levels)), codes, values / values.sum()))
    require_consistent_totals(totals)
    return matched


def _get_column(frame: pd.DataFrame, name: Hashable) -> pd.Series:
    if name not in frame.columns:
        hint = format_suggestion(str(name), map(str, frame.columns))
        raise WermError(f"margins names {name!r}, which is not a column of X. {hint}")
    return frame[name]


def _match_mean(column: pd.Series, mean: float) -> Margin:
    if not math.isfinite(mean):
        raise WermError(f"The target mean of {column.name} is {mean}. Give a finite number.")
    values = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    if column.dtype.kind in "mM" or not np.isfinite(values).all():
        position = int(np.isfinite(values).argmin())
        raise WermError(
            f"margins gives a mean for {column.name}, but its value at position {position} is "
            f"{column.tolist()[position]!r}. Give a finite number in every row, or give the "
            "proportion of each level."
        )
    return Margin(str(column.name), [MEAN_LEVEL], values, np.array([mean]))


def _match_levels(
    columns: list[pd.Series], levels: list[Any], name: str, is_joint: bool
) -> np.ndarray:
    """Return each row's index into `levels`."""
    codes, values = _factorize_column(columns[0])
    if is_joint:
        values = [(value,) for value in values]
        for column_codes, cells in map(_factorize_column, columns[1:]):
            codes, pairs = pd.factorize(codes.astype(np.int64) * len(cells) + column_codes)
            values = [(*values[pair // len(cells)], cells[pair % len(cells)]) for pair in pairs]
    index_by_level = {level: index for index, level in enumerate(levels)}
    indices = [index_by_level.get(value, -1) for value in values]
    if -1 in indices:
        # A categorical dtype can have categories that no row has.
        used_codes = np.flatnonzero(np.bincount(codes))
        if unknown := [repr(values[code]) for code in used_codes if indices[code] < 0]:
            raise WermError(
                f"margins gives no proportion for the {name} level "
                f"{format_items(dict.fromkeys(unknown))}; it has {format_items(map(repr, levels))}."
                " Add each, with 0 if the population has none."
            )
    if indices == list(range(len(indices))):
        return codes.astype(np.min_scalar_type(len(levels)), copy=False)
    return np.array(indices).astype(np.min_scalar_type(len(levels))).take(codes)


def _factorize_column(column: pd.Series) -> tuple[np.ndarray, list[Any]]:
    """Return each row's code, and each code's value. Several codes can have one value."""
    values = column.array
    if isinstance(values, pd.Categorical):
        codes, distinct = values.codes, values.categories
    else:
        codes, distinct = _factorize_array(np.asarray(values))
    if codes.min() < 0:
        raise WermError(
            f"{column.name} is missing at position {format_items(np.flatnonzero(codes < 0))}. Fill "
            "or drop these rows."
        )
    return codes, pd.Index(distinct).tolist() if distinct.dtype.kind in "mM" else distinct.tolist()


def _factorize_array(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Factorize strings by address if the rows share a few objects, as after `pd.read_csv`.

    That is four times as fast as hashing them.
    """
    is_large = values.dtype == object and len(values) > 10 * _PROBE_ROWS
    if not is_large or len(set(map(id, values[:_PROBE_ROWS]))) > _PROBE_ROWS / 2:
        return pd.factorize(values)
    codes, addresses = pd.factorize(np.frombuffer(values.tobytes(), np.intp), size_hint=_PROBE_ROWS)
    # Codes are in order of appearance, so all have appeared where the last one does.
    end = int((codes == len(addresses) - 1).argmax()) + 1
    positions = np.empty(len(addresses), np.intp)
    positions[codes[:end]] = np.arange(end)
    distinct = values[positions]
    return pd.factorize(values) if pd.isna(distinct).any() else (codes, distinct)


def _format_level(level: Any) -> str:
    return " / ".join(map(str, level)) if isinstance(level, tuple) else str(level)
