"""Pass an estimator's `y` through the label parser, and map the classes back to values of `y`."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.utils import check_array, column_or_1d
from sklearn.utils.multiclass import check_classification_targets

from werm.errors import WermError
from werm.preprocessing.labels.column import (
    LabelColumn,
    LabelOptions,
    find_missing_spellings,
    is_default_marker,
)
from werm.preprocessing.labels.meaning import NEGATIVE, POSITIVE, UNLABELLED
from werm.preprocessing.labels.parser import ParsedLabels, parse_labels
from werm.preprocessing.validation import (
    parse_missing_values,
    read_column,
    to_float_array,
    to_list,
    to_string_list,
    warn_caller,
)
from werm.utils.config import validate_value
from werm.utils.messages import format_items


class TargetValues(NamedTuple):
    """An estimator's `y`, factorised.

    Attributes:
        values: The distinct values other than blanks, in the order of `column.spellings`.
        column: The same values as text. The last spelling stands for all blanks.
        is_categorical: Whether `y` has the dtype `category`, which declares its values as classes.
    """

    values: np.ndarray
    column: LabelColumn
    is_categorical: bool


class PULabels(NamedTuple):
    """The result of `read_pu_labels`.

    Attributes:
        classes: The two class values, sorted, in the dtype of `y`.
        positive_index: The index of the positive class in `classes`.
        parsed: The label parser's result.
    """

    classes: np.ndarray
    positive_index: int
    parsed: ParsedLabels


def build_label_options(
    missing_values: Any, case_sensitive: bool | None, positive: Any = None
) -> LabelOptions:
    """Convert the estimator parameters of these names to the label parser's options."""
    return LabelOptions(
        positive=to_string_list(positive),
        missing_values=parse_missing_values(missing_values),
        case_sensitive=validate_value("case_sensitive", case_sensitive, bool | None),
        prefix="",
        categorical_hint="pass y as pandas.Categorical(y)",
    )


def read_target_values(y: Any) -> TargetValues:
    """Validate and factorise `y`. None, NaN and the empty string are blanks."""
    series = _read_label_column(y)
    indices, distinct = pd.factorize(series)
    is_filled = np.array([bool(str(value).strip()) for value in distinct], bool)
    values = np.array(distinct[is_filled].tolist())
    check_array(values if len(values) else [np.nan], ensure_2d=False, dtype=None, input_name="y")
    if not (is_categorical := isinstance(series.dtype, pd.CategoricalDtype)):
        # Without the repetition, scikit-learn warns that all values are distinct.
        check_classification_targets(values.repeat(3))
    spelling_indices = np.full(len(distinct) + 1, len(values))
    spelling_indices[:-1][is_filled] = np.arange(len(values))
    column = LabelColumn([*map(str, values.tolist()), ""], spelling_indices[indices], "y")
    values = values.astype(object) if series.dtype.kind == "O" else values
    return TargetValues(values, column, is_categorical)


def read_classes(
    y: Any, options: LabelOptions, has_class_shares: bool
) -> tuple[np.ndarray, np.ndarray]:
    """Parse true labels. Text is a missing value only if `options.missing_values` lists it.

    Args:
        y: Each row's class.
        options: From `build_label_options`.
        has_class_shares: Whether a target distribution declares the values as classes.

    Returns:
        The sorted class values, and each row's index into them or `UNLABELLED`.
    """
    target = read_target_values(y)
    is_labelled = find_labelled_rows(target, options)
    if len(np.unique(target.column.indices[is_labelled])) < 2:
        raise WermError("y has one class. Give rows of at least two.")
    if options.missing_values is None:
        if markers := [repr(v) for v in target.values.tolist() if is_default_marker(str(v))]:
            hint = "If it marks a missing label, list it in missing_values."
            warn_caller([f"y has {format_items(markers)}, which is kept as a class. {hint}"])
        options = replace(options, missing_values=())
    parsed = _parse_target(target, replace(options, checks_continuous=not has_class_shares))
    warn_caller(parsed.warnings)
    labels = np.unique(parsed.train[is_labelled])
    if len(labels) < 2:
        spellings = format_items(target.values)
        raise WermError(f"y has one class, spelled as {spellings}. Give at least two.")
    value_indices = _select_class_values(target, parsed)
    values = target.values[[value_indices[label] for label in labels]]
    classes, class_indices = np.unique(values, return_inverse=True)
    return classes, np.where(is_labelled, class_indices[parsed.train], UNLABELLED)


def find_labelled_rows(target: TargetValues, options: LabelOptions) -> np.ndarray:
    """Return a mask of the rows with a true label. Blanks need `options.missing_values`."""
    column = target.column
    if options.missing_values is None:
        if blank_count := column.counts[""]:
            raise _build_blank_label_error(blank_count)
        return np.ones(len(column.indices), bool)
    missing = find_missing_spellings(column, column.spellings, options)
    return np.array([spelling not in missing for spelling in column.spellings])[column.indices]


def read_pu_labels(y: Any, options: LabelOptions) -> PULabels:
    """Parse a `y` that marks the labelled positives. `options` is from `build_label_options`."""
    target = read_target_values(y)
    parsed = _parse_target(target, options)
    if len(parsed.classes.names) > 2:
        raise WermError(
            f"Only binary classification is supported. {parsed.meaning.no_positive_error}"
        )
    parsed.meaning.require_positive_class()
    if (parsed.train == POSITIVE).all():
        raise WermError("y has one class. It needs both labelled positives and other rows.")

    values = {label: target.values[i] for label, i in _select_class_values(target, parsed).items()}
    positive = values[POSITIVE]
    # If all other rows are blank, their class is 0, False or "", unless that is the positive value.
    default_negative = type(positive)() if positive else type(positive)(1)
    negative = values.get(NEGATIVE, values.get(UNLABELLED, default_negative))
    classes = np.sort(np.array([negative, positive], dtype=target.values.dtype))
    return PULabels(classes, int(classes[1] == positive), parsed)


def read_real_labels(y: Any, missing_values: Any) -> np.ndarray:
    """Return a regression target as floats. With `missing_values`, NaN marks a missing label."""
    column = _read_label_column(y)
    is_missing = column.isna().to_numpy()
    if missing_values is not None:
        markers = to_list(missing_values)
        is_missing = is_missing | column.isin([*markers, *map(str, markers), ""]).to_numpy()
    elif is_missing.any():
        raise _build_blank_label_error(int(is_missing.sum()))
    values = pd.to_numeric(column.astype(object).mask(is_missing), errors="coerce").to_numpy(float)
    if column.dtype.kind in "mM" or (is_invalid := ~np.isfinite(values) & ~is_missing).any():
        index = 0 if column.dtype.kind in "mM" else int(is_invalid.argmax())
        raise WermError(
            f"y is {column.iloc[index]!r} at position {index}. A regression target must be a "
            "number, and not infinity. For classes, use ShiftClassifier."
        )
    if is_missing.all():
        raise WermError("y is missing in every row. Give at least a few dozen labels.")
    return values


def require_row_count(row_count: int, label_count: int) -> None:
    """Raise unless `X` and `y` have the same length."""
    if row_count != label_count:
        raise WermError(
            f"X has {row_count:,} rows and y has {label_count:,}, which are inconsistent "
            "numbers of samples. Give one label for each row."
        )


def read_weights(sample_weight: Any, row_count: int) -> np.ndarray:
    """Return `sample_weight` as non-negative floats of shape (row_count,). None gives ones."""
    weights = np.ones(row_count) if sample_weight is None else to_float_array(sample_weight)
    if weights.shape != (row_count,) or not (np.isfinite(weights) & (weights >= 0)).all():
        raise WermError(f"Give sample_weight as {row_count:,} numbers, none of them negative.")
    if not weights.any():
        raise WermError("Every sample_weight is zero. Give some rows a positive weight.")
    return weights


def _read_label_column(y: Any) -> pd.Series:
    if y is None:
        raise WermError("This estimator requires y to be passed, but the target y is None.")
    if np.asarray(y).ndim != 1:
        y = column_or_1d(y, warn=True)
    return read_column(y, "y", "label")


def _build_blank_label_error(count: int) -> WermError:
    return WermError(
        f"y is missing or NaN in {count:,} rows. Fill or drop them, or pass missing_values=[] to "
        "leave them out."
    )


def _parse_target(target: TargetValues, options: LabelOptions) -> ParsedLabels:
    """Skip the typo check for numbers, and both label checks for a categorical `y`."""
    is_text = isinstance(target.values[0], str)
    options = replace(
        options,
        checks_continuous=options.checks_continuous and not target.is_categorical,
        checks_flag_typos=is_text and not target.is_categorical,
    )
    return parse_labels(target.column, options)


def _select_class_values(target: TargetValues, parsed: ParsedLabels) -> dict[int, int]:
    """Map each label to the index of its most frequent value in `target.values`."""
    column = target.column
    labels = np.empty(len(column.spellings), int)
    labels[column.indices] = parsed.train
    counts = [column.counts[spelling] for spelling in column.spellings[:-1]]
    return {int(labels[index]): int(index) for index in np.argsort(counts, kind="stable")}
