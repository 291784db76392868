"""Infer and parse the types of a data frame's columns.

Text columns use the same type inference as files. It loads DuckDB, so it is imported on demand.
"""

import re
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import infer_dtype

from werm.preprocessing.column_types import ColumnSpec
from werm.preprocessing.levels import SpellingRules, fit_levels
from werm.preprocessing.validation import read_data_frame, to_finite_array

_NUMERIC_OBJECTS = ("boolean", "integer", "floating", "mixed-integer-float", "decimal", "empty")
_STANDARD_NOTATIONS = {
    "number": re.compile(r"-?\d{1,99}(\.\d+)?", re.ASCII),
    "date": re.compile(r"\d{4}-\d\d-\d\d([ T]\d\d:\d\d(:\d\d(\.\d{1,6})?)?)?", re.ASCII),
}
_AMOUNT = re.compile(r"([$£€]?)((\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+)?)", re.ASCII)
_YEAR_LAST_DATE = re.compile(r"(\d\d?)[-/.](\d\d?)[-/.]([12]\d{3})", re.ASCII)
_MAX_FAST_PATH_ROWS = 20_000
_CATEGORY, _NUMBER, _DATE = ColumnSpec("category"), ColumnSpec("number"), ColumnSpec("date")


class TypedFrame(NamedTuple):
    """A data frame and the inferred types of its columns.

    Attributes:
        frame: The rows. Numbers, and dates in seconds, have numeric dtypes.
        specs: Each column's type, and its notation if it was parsed from text.
    """

    frame: pd.DataFrame
    specs: dict[Hashable, ColumnSpec]


def infer_columns(
    rows: Any,
    missing_values: tuple[str, ...] | None = None,
    select_texts: Callable[[pd.DataFrame], Collection[Hashable]] = lambda frame: (),
) -> TypedFrame:
    """Infer the column types of training rows, and parse their numbers and dates.

    Args:
        rows: A data frame of any dtypes, or an array.
        missing_values: Markers of missing values in text, in addition to the default ones.
        select_texts: Returns the columns of free text, which are not parsed.
    """
    frame = read_data_frame(rows, "X")
    free_text_names = select_texts(frame)
    # `read_data_frame` has converted dates to seconds, so only the original dtype identifies them.
    original_dtypes = rows.dtypes if isinstance(rows, pd.DataFrame) else frame.dtypes
    specs: dict[Hashable, ColumnSpec] = {}
    text_names = []
    for name, dtype, original_dtype in zip(frame, frame.dtypes, original_dtypes, strict=True):
        if name in free_text_names:
            specs[name] = ColumnSpec("text")
        elif dtype.kind in "biuf":
            specs[name] = _NUMBER if original_dtype.kind in "biuf" else _DATE
        elif isinstance(dtype, pd.CategoricalDtype):
            specs[name] = _CATEGORY
        elif _has_numeric_objects(frame[name]):
            specs[name], frame[name] = _NUMBER, _convert_objects(frame[name])
        else:
            specs[name] = _CATEGORY
            if any(re.search(r"\d", str(cell)) for cell in frame[name].unique()):
                text_names.append(name)
    if text_names:
        from werm.preprocessing.frame_cells import open_frame
        from werm.preprocessing.type_inference import infer_column_types

        with open_frame(frame[text_names], missing_values) as table:
            for name, spec in infer_column_types(table, text_names, ()).items():
                specs[name] = spec
                if spec.column_type != "category":
                    frame[name] = table.parse_column(name, spec.notation)
    return TypedFrame(frame, specs)


def is_duration(rows: Any, index: int) -> bool:
    """Return whether the "date" column at `index` of the original `rows` holds durations."""
    return infer_dtype(pd.DataFrame(rows).iloc[:, index]).startswith("timedelta")


def parse_columns(
    frame: pd.DataFrame, specs: Mapping[Any, ColumnSpec], missing_values: tuple[str, ...] | None
) -> pd.DataFrame:
    """Parse the columns of new rows that held numbers or dates in training.

    Args:
        frame: The new rows, from `read_data_frame`.
        specs: The columns to parse, as `infer_columns` found them in training.
        missing_values: As for `infer_columns`.

    Returns:
        The columns of `specs`, in their order, with numeric dtypes.
    """
    parsed = frame.loc[:, list(specs)]
    text_specs = {}
    for name, dtype in zip(specs, parsed.dtypes, strict=True):
        if dtype.kind in "biuf":
            continue
        if _has_numeric_objects(parsed[name]):
            parsed[name] = _convert_objects(parsed[name])
        else:
            text_specs[name] = specs[name]
    arrays = {name: _parse_standard_text(parsed[name], spec) for name, spec in text_specs.items()}
    # One column's notation can determine another's, so DuckDB parses all of them or none.
    if arrays and (missing_values or any(array is None for array in arrays.values())):
        from werm.preprocessing.frame_cells import open_frame
        from werm.preprocessing.type_inference import match_column_types

        with open_frame(parsed[list(text_specs)], missing_values) as table:
            for name, spec in match_column_types(table, text_specs, table.separator).items():
                arrays[name] = table.parse_column(name, spec.notation)
    for name, array in arrays.items():
        parsed[name] = array
    return parsed


def select_numbers(frame: pd.DataFrame, names: list[Hashable]) -> np.ndarray:
    """Return numeric or date columns as float64 (rows, names), with NaN for a missing value."""
    return to_finite_array(read_data_frame(frame.loc[:, names], "X"))


def factorize_levels(column: pd.Series) -> tuple[np.ndarray, list[str]]:
    """Return each row's level index and the levels, under the default `SpellingRules`."""
    rules = SpellingRules()
    return fit_levels(*rules.factorize(column), rules)


def _parse_standard_text(cells: pd.Series, spec: ColumnSpec) -> np.ndarray | None:
    """Parse the most common notations as in training, and return None for any other text.

    This is a fast path for few rows: planning the DuckDB queries takes about 50 ms.
    """
    pattern = _STANDARD_NOTATIONS[spec.column_type]
    if spec.format == "comma" or spec.unit == "%" or len(cells) > _MAX_FAST_PATH_ROWS:
        return None
    pairs = zip(cells.tolist(), cells.isna().tolist(), strict=True)
    texts = ["" if is_null else _standardize_text(str(cell), spec) for cell, is_null in pairs]
    if not all(not text or pattern.fullmatch(text) for text in texts):
        return None
    if spec.column_type == "number":
        return np.array([float(text or "nan") for text in texts])
    try:
        return (np.array(texts, "datetime64[us]") - np.datetime64(0, "s")) / np.timedelta64(1, "s")
    except ValueError:
        return None


def _standardize_text(text: str, spec: ColumnSpec) -> str:
    """Rewrite $1,200.50 as 1200.50 and 31/12/2024 as 2024-12-31, if training had that notation."""
    if spec.column_type == "number":
        match = _AMOUNT.fullmatch(text)
        if match and spec.format == "point" and match[1] == spec.unit:
            return match[2].replace(",", "")
        return text
    if not (spec.format and (match := _YEAR_LAST_DATE.fullmatch(text))):
        return text
    day, month = match.group(1, 2) if spec.format == "day first" else match.group(2, 1)
    return f"{match[3]}-{month:0>2}-{day:0>2}"


def _has_numeric_objects(column: pd.Series) -> bool:
    return infer_dtype(column) in _NUMERIC_OBJECTS or bool(column.isna().all())


def _convert_objects(column: pd.Series) -> np.ndarray:
    return column.astype(object).to_numpy(float, na_value=np.nan)
