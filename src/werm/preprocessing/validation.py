"""Validate the arguments of the public functions, and convert them to pandas or NumPy."""

import os
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.extensions import ExtensionArray
from pandas.api.types import infer_dtype, is_hashable, is_list_like

from werm.errors import WermError
from werm.preprocessing.normalization import parse_flag
from werm.utils.messages import format_items

_EPOCH = np.datetime64(0, "s")
_PACKAGE_PREFIX = f"{Path(__file__).parents[1]}{os.sep}"


def read_column(values: Any, name: str, noun: str) -> pd.Series:
    """Convert one value for each row to a series.

    Args:
        values: A sequence, or a table with one column.
        name: The argument's name, for error messages.
        noun: What one value is, such as "label", for error messages.
    """
    if isinstance(values, list | tuple):
        # NumPy's own dtype inference would convert NaN or a number beside text to text.
        is_nested = len(values) and isinstance(values[0], list | np.ndarray)
        values = np.array(values, object) if is_nested else pd.Series(values)
    elif not isinstance(values, pd.DataFrame | pd.Series | pd.Index | ExtensionArray):
        values = np.asarray(values)
    if not values.shape or values.shape[1:] not in ((), (1,)):
        raise WermError(f"{name} has shape {values.shape}. Give one {noun} for each row.")
    if values.ndim == 2:
        values = pd.DataFrame(values).iloc[:, 0].infer_objects()
    column = pd.Series(values, copy=False)
    _require_scalar_cells(column, name, noun)
    return column


def read_flags(values: Any, name: str) -> np.ndarray:
    """Convert a column of 1/0, 1/−1, true/false, yes/no, or 1 and blank to booleans.

    Args:
        values: A sequence, or a table with one column.
        name: The argument's name, for error messages.

    Returns:
        A boolean array of shape (rows,).
    """
    codes, distinct = pd.factorize(read_column(values, name, "flag"))
    flags = [parse_flag(str(value).strip().lower().removesuffix(".0")) for value in distinct]
    if None in flags:
        raise WermError(
            f"{name} holds {distinct.tolist()[flags.index(None)]!r}, which is not a flag. "
            "Write 1/0, 1/-1, true/false, yes/no, or 1 and blank."
        )
    # A missing value has the code −1, which selects the appended entry.
    return np.array([*flags, False])[codes]


def read_data_frame(table: Any, name: str) -> pd.DataFrame:
    """Convert rows to a data frame without modifying them.

    Args:
        table: A data frame, or an array or a list of shape (rows, ...), such as images.
        name: The argument's name, for error messages.

    Returns:
        A data frame indexed from 0, with each row flattened, and dates and durations in seconds.
    """
    # Unlike `scipy.sparse.issparse`, this needs no import, which would slow `werm predict`.
    if hasattr(type(table), "toarray"):
        raise WermError(f"{name} is sparse. Use .toarray(), or TruncatedSVD if it is very wide.")
    if isinstance(table, list | tuple) and not (table and np.array(table[0], object).ndim > 1):
        # NumPy would convert the numbers beside a text column to text.
        table = list(table)
    elif not isinstance(table, pd.DataFrame | pd.Series):
        table = _flatten_rows(table, name)
    frame = pd.DataFrame(table, copy=False).copy(deep=False)
    frame.index = pd.RangeIndex(len(frame))
    if frame.columns.has_duplicates:
        duplicates = format_items(frame.columns[frame.columns.duplicated()])
        raise WermError(f"{name} has more than one column named {duplicates}. Rename them.")
    dtypes = zip(frame.columns.tolist(), frame.dtypes, strict=True)
    for key in [key for key, dtype in dtypes if dtype.kind in "OmM"]:
        _require_scalar_cells(frame[key], f"The column {key} of {name}", "value")
        if (seconds := _convert_to_seconds(frame[key])) is not None:
            frame[key] = seconds
    return frame


def to_finite_array(frame: pd.DataFrame) -> np.ndarray:
    """Return numeric columns as float64, with NaN for a missing value. Raise on an infinite one."""
    numbers = frame.to_numpy(np.float64, na_value=np.nan)
    if (has_infinite := np.isinf(numbers).any(axis=0)).any():
        raise WermError(
            f"The column {format_items(frame.columns[has_infinite])} holds an infinite value "
            "(inf). Replace it, with a blank or NaN if it is unknown."
        )
    return numbers


def to_float_array(values: Any) -> np.ndarray:
    """Return `values` as float64, or a scalar NaN for the caller to reject if they are not."""
    try:
        return np.asarray(values, float)
    except (TypeError, ValueError):
        return np.array(np.nan)


def to_list(values: Any) -> list[Any]:
    """Convert an option that is None, one value or a collection of values to a list."""
    if values is None:
        return []
    return list(values) if is_list_like(values) else [values]


def to_string_list(values: Any) -> list[str]:
    """Convert an option that is None, one value or a collection of values to a list of strings."""
    return list(map(str, to_list(values)))


def parse_missing_values(values: Any) -> tuple[str, ...] | None:
    """Convert the `missing_values` option. None selects the default markers, and [] no markers."""
    return None if values is None else tuple(to_string_list(values))


def warn_caller(messages: Iterable[str], category: type[Warning] = UserWarning) -> None:
    """Issue each message as a warning, attributed to the first caller outside werm."""
    for message in messages:
        warnings.warn(message, category, skip_file_prefixes=(_PACKAGE_PREFIX,), stacklevel=2)


def _require_scalar_cells(column: pd.Series, name: str, noun: str) -> None:
    if column.dtype == object and infer_dtype(column) in ("mixed", "mixed-integer"):
        for cell in column:
            if not is_hashable(cell):
                problem = f"{name} has a cell of type {type(cell).__name__}"
                raise WermError(f"{problem}. Give one {noun} for each row.")


def _flatten_rows(table: Any, name: str) -> np.ndarray:
    try:
        cells = np.asarray(table)
    except ValueError:
        raise WermError(f"The rows of {name} differ in shape. Give rows of one shape.") from None
    if cells.ndim == 0:
        raise WermError(f"{name} is not a table. Give an array or a data frame of rows.")
    return cells.reshape(len(cells), int(np.prod(cells.shape[1:])))


def _convert_to_seconds(column: pd.Series) -> np.ndarray | None:
    """Return durations, or dates since 1970 in UTC, in seconds. Return None for other types."""
    inferred_dtype = infer_dtype(column)
    if isinstance(column.dtype, pd.PeriodDtype):
        column, inferred_dtype = column.dt.to_timestamp(), "datetime"
    if inferred_dtype in ("date", "datetime", "datetime64"):
        durations = pd.to_datetime(column, utc=True).dt.tz_localize(None).to_numpy() - _EPOCH
    elif inferred_dtype in ("timedelta", "timedelta64"):
        durations = pd.to_timedelta(column).to_numpy()
    else:
        return None
    return durations / np.timedelta64(1, "s")
