"""Build the `Grouping` of a user's rows from the named or detected entity key and the time column.

An entity key is a column that identifies an entity with several rows. Labels agree within the
levels of any predictive column, so agreement alone does not make a key: a column must also score
`_MIN_SCORE` points for properties that ordinary categories lack.
"""

import re
from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_numeric_dtype
from scipy.special import bdtrc

from werm.errors import WermError
from werm.preprocessing.frames import infer_columns, select_numbers
from werm.preprocessing.grouping import Grouping, find_components
from werm.preprocessing.screening import has_entity_key_name, normalize_name, score_key_name
from werm.preprocessing.validation import read_column, warn_caller
from werm.utils.messages import format_suggestion
from werm.utils.random import create_generator

NO_GROUP = "none"
MIN_ENTITY_COUNT = 10

_MISSING_CODE = -1
_MIN_SCORE = 2
_MIN_LEVEL_COUNT, _HIGH_LEVEL_COUNT = 20, 100
_MAX_P_VALUE, _MAX_P_VALUE_IF_NAMED = 1e-3, 1e-2
_HIGH_LABEL_AGREEMENT, _HIGH_FEATURE_AGREEMENT = 0.8, 0.3
_MIN_GROUPS_PER_CLASS = 5
# A value with a larger proportion of the rows is a placeholder, such as "guest" or 0.
_MAX_LEVEL_PROPORTION = 0.2
# In wider tables, such as pixels or counts, a numeric column is a candidate only by its name.
_MAX_COLUMN_COUNT = 100
_MAX_LABEL_PAIRS, _MAX_UNNAMED_NUMBER_PAIRS, _MAX_FEATURE_PAIRS = 100_000, 3000, 1000
# These also name categories, such as the device "tablet" or the subject "physics".
_AMBIGUOUS_NAME = re.compile(r"(account|animal|client|company|device|subject)( name)?")


class GroupingWarning(UserWarning):
    """Rows were grouped by a detected key column, or as near-duplicates."""


def resolve_grouping(
    table: Any,
    labels: np.ndarray,
    *,
    group: Hashable | None = None,
    time: Hashable | None = None,
    groups: Any = None,
) -> Grouping:
    """Return the grouping that the arguments of a Python function or estimator select.

    Args:
        table: A data frame or an array.
        labels: Each row's label, for the detection of a key.
        group: The key column. None detects it, and "none" disables detection.
        time: The column of dates or numbers that orders the rows.
        groups: The entity of each row, instead of `group`.
    """
    frame = pd.DataFrame(table, copy=False)
    if groups is not None:
        if group is not None:
            raise WermError(f"group={group!r} and fit(groups=) are both given. Give one of them.")
        values = read_column(groups, "groups", "group")
        if len(values) != len(frame):
            raise WermError(f"groups has {len(values):,} values, and X has {len(frame):,} rows.")
        grouping = replace(group_by_columns(values.to_frame("groups")), key_columns=())
    elif group is None:
        grouping = detect_grouping(frame, labels)[0]
    elif isinstance(group, str) and group == NO_GROUP:
        grouping = Grouping(allows_detection=False)
    else:
        grouping = group_by_columns(_select_column(frame, group, "group").to_frame())
    if time is None:
        return grouping
    return replace(grouping, times=parse_times(_select_column(frame, time, "time")))


def group_by_columns(keys: pd.DataFrame) -> Grouping:
    """Group the rows that agree in all columns of `keys`. A blank key matches no other row."""
    codes = np.column_stack([_encode_key(keys[name]) for name in keys])
    combined = np.ravel_multi_index((codes + 1).T, codes.max(0) + 2)
    is_missing = (codes == _MISSING_CODE).any(1)
    group_ids = _fill_missing_codes(np.where(is_missing, _MISSING_CODE, combined))
    note = f"Rows with the same {_describe_groups(list(keys), group_ids, 'and')}."
    return Grouping(group_ids=group_ids, key_columns=tuple(keys), notes=(note,))


def detect_grouping(
    frame: pd.DataFrame, labels: np.ndarray, ignored: Collection[Hashable] = ()
) -> tuple[Grouping, list[Hashable]]:
    """Detect the entity keys, and group the rows that share any of them.

    Nested keys, such as person and household, give the coarser groups. A further key is skipped if
    it makes a group too large, as crossed keys such as user and item do.

    Args:
        frame: The feature columns and the `ignored` ones.
        labels: Each row's label. "Unlabelled" is a value like any other.
        ignored: The columns that the user excluded from the features, which suggests a key.

    Returns:
        The grouping, and the names of the keys that it uses.
    """
    names: list[Hashable] = []
    row_count = len(frame)
    group_ids = np.arange(row_count)
    # `TabularPreprocessor` reports repeated column names.
    keys = {} if frame.columns.has_duplicates else _detect_keys(frame, labels, ignored)
    for name, codes in keys.items():
        # A bipartite graph, in which each row links its group so far to its value of this key.
        key_nodes = row_count + _fill_missing_codes(codes)
        merged = find_components(2 * row_count, group_ids, key_nodes)[group_ids]
        if not names or np.bincount(merged).max() <= row_count / MIN_ENTITY_COUNT:
            names.append(name)
            group_ids = pd.factorize(merged)[0]
    if not names:
        return Grouping(), []
    # Any other key may be an informative attribute, such as a job title, and stays a feature.
    identifiers = tuple(
        name for name in names if has_entity_key_name(name) and not _is_category_like(frame[name])
    )
    note = (
        f"Detected an entity key: rows with the same {_describe_groups(names, group_ids, 'or')}. "
        "The estimates are for new entities. To treat rows as independent, set dataset.group=none "
        "(group='none' in Python)."
    )
    grouping = Grouping(
        group_ids=group_ids, key_columns=identifiers, notes=(note,), is_detected=True
    )
    return grouping, names


def parse_times(column: pd.Series) -> np.ndarray:
    """Return a number for each row that increases with its date or value."""
    frame, specs = infer_columns(column.to_frame())
    if specs[frame.columns[0]].column_type == "category":
        raise WermError(
            f"The time column {column.name!r} holds text such as {str(column.iloc[0])!r}. Give "
            "numbers, or dates such as 2024-12-31."
        )
    times = select_numbers(frame, [column.name])[:, 0]
    if missing_count := np.count_nonzero(np.isnan(times)):
        raise WermError(
            f"The time column {column.name!r} is blank in {missing_count:,} rows, which cannot be "
            "ordered. Fill or drop them."
        )
    return times


def mask_key_columns(table: Any, names: Collection[Hashable]) -> Any:
    """Return `table` with the named columns constant, so that they are not used as features."""
    if not names:
        return table
    masked = pd.DataFrame(table).copy(deep=False)
    for name in names:
        masked[name] = 0
    return masked


def warn_if_detected(grouping: Grouping) -> None:
    """Issue the notes of `grouping` as a `GroupingWarning` if its groups were detected."""
    if grouping.is_detected:
        warn_caller([" ".join(grouping.notes)], GroupingWarning)


def are_groups_classes(group_ids: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether the median row's class has so few groups that a fold could hold all of it."""
    label_codes, classes = pd.factorize(labels)
    combinations = pd.unique(group_ids.astype(np.int64) * len(classes) + label_codes)
    groups_per_class = np.bincount(combinations % len(classes))
    return bool(np.median(groups_per_class[label_codes]) < _MIN_GROUPS_PER_CLASS)


def _select_column(frame: pd.DataFrame, name: Hashable, parameter: str) -> pd.Series:
    if not isinstance(name, Hashable):
        raise WermError(
            f"{parameter} must name one column of X. For one value per row, use fit(groups=)."
        )
    if name not in frame.columns:
        hint = format_suggestion(str(name), map(str, frame.columns))
        raise WermError(f"{parameter}={name!r} is not a column of X. {hint}")
    return frame[name]


def _describe_groups(names: Sequence[Hashable], group_ids: np.ndarray, conjunction: str) -> str:
    columns = f" {conjunction} ".join(map(repr, names))
    return (
        f"{columns} are held out together, and the intervals count these "
        f"{group_ids.max() + 1:,} groups"
    )


def _detect_keys(
    frame: pd.DataFrame, labels: np.ndarray, ignored: Collection[Hashable]
) -> dict[Hashable, np.ndarray]:
    """Return each key column's codes, the highest score first."""
    labels = pd.factorize(labels)[0]
    features = [name for name in frame if name not in ignored]
    candidates = []
    for name in frame:
        name_score = score_key_name(name)
        if name_score < 0 or features == [name]:
            continue
        if name_score and _is_category_like(frame[name]):
            name_score = 1
        score = name_score + (name in ignored)
        if not score and len(features) > _MAX_COLUMN_COUNT and is_numeric_dtype(frame[name]):
            continue
        if not _is_discrete(column := frame[name]):
            continue
        codes = _encode_key(column)
        is_placeholder = np.bincount(codes + 1)[1:] > _MAX_LEVEL_PROPORTION * len(codes)
        level_count = int(np.count_nonzero(~is_placeholder))
        if level_count < (MIN_ENTITY_COUNT if name_score >= _MIN_SCORE else _MIN_LEVEL_COUNT):
            continue
        for code in np.flatnonzero(is_placeholder):
            codes[codes == code] = _MISSING_CODE

        is_measurement = not name_score and is_numeric_dtype(column)
        pair_count = _MAX_UNNAMED_NUMBER_PAIRS if is_measurement and not score else _MAX_LABEL_PAIRS
        first, second = _sample_pairs(codes, pair_count)
        # A column that only labelled positives fill, such as a reviewer, is no evidence of a key.
        reference = labels if name_score else labels[codes != _MISSING_CODE]
        proportions = np.bincount(reference, minlength=labels.max() + 1) / len(reference)
        max_p_value = _MAX_P_VALUE_IF_NAMED if name_score else _MAX_P_VALUE
        if _compute_agreement_p_value(labels[first], labels[second], proportions) > max_p_value:
            continue
        agreement = _compute_kappa(labels[first], labels[second], proportions)
        if is_measurement:
            # The labels of a predictive measurement also agree between adjacent values.
            adjacent = _sample_adjacent_rows(codes, first)
            if _compute_kappa(labels[first], labels[adjacent], proportions) > agreement / 2:
                continue
        others = [other for other in features if other != name][:_MAX_COLUMN_COUNT]
        # A nearly unique column without a key's name is a measurement with some ties.
        max_level_count = len(codes) if score else len(codes) / 3
        score += max(_HIGH_LEVEL_COUNT, len(codes) ** 0.5) <= level_count <= max_level_count
        score += agreement >= _HIGH_LABEL_AGREEMENT
        score += _compute_feature_agreement(frame, others, first, second) >= _HIGH_FEATURE_AGREEMENT
        if score >= _MIN_SCORE and not are_groups_classes(_fill_missing_codes(codes), labels):
            candidates.append((-score, level_count, name, codes))
    return {name: codes for *_, name, codes in sorted(candidates, key=lambda item: item[:2])}


def _encode_key(column: pd.Series) -> np.ndarray:
    """Return integer codes, ascending for numbers. Text ignores letter case and outer spaces."""
    if is_numeric_dtype(column):
        return pd.factorize(column, sort=True)[0]
    codes, levels = pd.factorize(column)
    normalized = np.array([str(level).strip().casefold() or None for level in levels], object)
    return np.append(pd.factorize(normalized)[0], _MISSING_CODE)[codes]


def _fill_missing_codes(codes: np.ndarray) -> np.ndarray:
    """Return consecutive group ids, with a separate one for each row whose key is missing."""
    return pd.factorize(np.where(codes == _MISSING_CODE, -1 - np.arange(len(codes)), codes))[0]


def _is_category_like(column: pd.Series) -> bool:
    """Return whether the name is ambiguous and the values are words, unlike 17 and "S17"."""
    if is_numeric_dtype(column) or not _AMBIGUOUS_NAME.fullmatch(normalize_name(column.name) or ""):
        return False
    levels = pd.Series(column.dropna().unique()[:1000], dtype=object).astype(str)
    return bool(levels.str.contains(r"\d").mean() < 0.9)


def _is_discrete(column: pd.Series) -> bool:
    if column.dtype.kind != "f":
        return column.dtype.kind in "iuO"
    values = column.array[:1000].to_numpy(float, na_value=np.nan)
    return np.array_equal(values, values.round(), equal_nan=True)


def _sample_pairs(codes: np.ndarray, max_count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return random pairs of rows with equal codes: consecutive rows of each shuffled level."""
    random = create_generator(0, "key pairs")
    # Small levels are sampled whole, since a sample of rows would separate their pairs.
    level_count = codes.max() + 1
    level_rate = max(max_count / len(codes), _HIGH_LEVEL_COUNT / level_count)
    is_sampled = np.append(random.random(level_count) < level_rate, False)
    rows = np.flatnonzero(is_sampled[codes])
    rows = random.choice(rows, min(len(rows), max_count), replace=False)
    rows = rows[np.argsort(codes[rows])]
    pairs = random.permutation(np.flatnonzero(np.diff(codes[rows]) == 0))
    return rows[pairs], rows[pairs + 1]


def _sample_adjacent_rows(codes: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each of `rows`, return a random row with the next greater code."""
    order = np.argsort(codes)
    sorted_codes = codes[order]
    starts = sorted_codes.searchsorted(codes[rows], "right")
    starts[starts == len(codes)] = sorted_codes.searchsorted(0)
    ends = sorted_codes.searchsorted(sorted_codes[starts], "right")
    return order[create_generator(0, "key neighbours").integers(starts, ends)]


def _compute_agreement_p_value(
    left: np.ndarray, right: np.ndarray, proportions: np.ndarray
) -> float:
    """Run a binomial test on the label pairs whose `left` is a minority class, however rare."""
    is_minority = left != proportions.argmax()
    if not is_minority.any():
        return 1.0
    left, right = left[is_minority], right[is_minority]
    return float(bdtrc(np.count_nonzero(left == right) - 1, len(left), proportions[left].mean()))


def _compute_kappa(left: np.ndarray, right: np.ndarray, proportions: np.ndarray) -> float:
    """Return Cohen's kappa of paired labels: 0 for random agreement, 1 if every pair agrees."""
    expected_disagreement = 1 - (proportions[left].mean() + proportions[right].mean()) / 2
    return float(1 - np.mean(left != right) / expected_disagreement)


def _compute_feature_agreement(
    frame: pd.DataFrame, names: list[Hashable], first: np.ndarray, second: np.ndarray
) -> float:
    """Return the median over columns of 1 − (distance within pairs) / (distance across pairs)."""
    rows = np.concatenate([first[:_MAX_FEATURE_PAIRS], second[:_MAX_FEATURE_PAIRS]])
    agreements = []
    for name in names:
        column = frame[name].iloc[rows]
        left, right = np.split(_encode_key(column), 2)
        differences = np.abs([left - right, left - np.roll(right, 1)])
        within, between = (differences if is_numeric_dtype(column) else differences > 0).mean(1)
        if between:
            agreements.append(1 - within / between)
    return float(np.median(agreements)) if agreements else 0.0
