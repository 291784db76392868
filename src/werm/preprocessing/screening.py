"""Detect the columns that are not features: constants, identifiers and row weights.

An identifier carries no information, or leaks the label if the file was sorted by label.
"""

import re
from collections.abc import Hashable
from enum import StrEnum
from typing import TYPE_CHECKING

import numpy as np

from werm.errors import WermError

if TYPE_CHECKING:
    import pandas as pd

MAX_LEVEL_COUNT = 100_000
# With fewer rows, the values of any column may be distinct by chance.
_MIN_ROW_COUNT = 20
_HIGH_PROPORTION = 0.9

# The patterns match the result of `normalize_name`. First, the names of row identifiers.
_ROW_ID_NAME = re.compile(
    r"|unnamed( \d+)*|(.* )?(id|idno|uid|uuid|guid)( \d+)?|id .*|index level \d+"
)
_NUMBERED_NOUNS = (
    "account|application|booking|card|case|claim|client|contract|customer|employee|invoice|item"
    "|line|loan|member|obs|observation|order|participant|patient|phone|policy|receipt|record"
    "|reference|respondent|row|sample|serial|student|subject|ticket|transaction|user"
)
# "index" and "number" also end the names of measurements, such as heat_index and atomic_number.
_ROW_NUMBER_NAME = re.compile(
    r"(.* )?(#|no|nr|key|rowid|rownum|rownames)"
    rf"|(({_NUMBERED_NOUNS}) )?(num|number|row|index|idx|serial|ref|reference)"
)
_MEASUREMENT_NAME = re.compile(
    r"\b(age|amount|balance|cent|cost|count|date|day|depth|distance|dose|duration|height|hour"
    r"|income|length|minute|month|population|pressure|price|quantity|rank|revenue|salary|score"
    r"|second|size|speed|temperature|time|timestamp|total|value|volume|week|weight|year)s?\b"
)
# The names of columns that identify an entity with several rows, and of those that never do.
_ENTITY_NAME = re.compile(
    r"(?P<qualifier>.* )?(account|animal|applicant|author|borrower|child|client|company|cust"
    r"|customer|device|donor|employee|entity|firm|household|individual|member|participant|patient"
    r"|person|player|respondent|speaker|student|subject|subscriber|user|visitor|worker)"
    r" ?(?P<suffix>code|id|key|name|ref|uuid|(?P<counter>#|no|nr|num|number))?"
)
_GENERIC_KEY_NAME = re.compile(r"(.* )?(id|uid|uuid|guid|key|mrn)( \d+)?|id( .*|code|num|number)")
_ATTRIBUTE_NAME = re.compile(
    r"\b(age|amount|area|brand|category|city|class|count|country|county|date|day|diagnosis|district"
    r"|industry|language|month|occupation|postal|postcode|price|province|region|sector|state"
    r"|status|time|type|week|year|zip|zipcode)\b"
)
_WEIGHT_NAME = re.compile(r"(.* )?(weights?|wgt|ipw|ipcw)( \d+)?")
_DESIGN_WEIGHT_NAME = re.compile(
    r"pw|pwt|pweight|perwt|hhwt|.*wgt|(base|design|final|sample|sampling|survey) ?(weights?|wt)"
)


class ColumnIssue(StrEnum):
    """Why a column may not be a feature.

    The value completes a sentence that begins with the column's name. Stored encoders hold it.
    """

    EMPTY = "is empty"
    CONSTANT = "is constant"
    IDENTIFIER = "is an identifier"
    DISTINCT_TEXT = "is an identifier or free text"
    NO_FREQUENT_TERM = "is text in which no word recurs"
    ROW_WEIGHTS = "holds row weights, as werm weights writes them"
    DESIGN_WEIGHTS = "holds the given weights, or the design weights that they derive from"
    POSSIBLE_IDENTIFIER = "has a different integer in each row, as an identifier does"
    POSSIBLE_ROW_WEIGHTS = "resembles the row weights that werm weights writes"


# The column is dropped with a warning. `include` overrides all but the first.
REPORTED_ISSUES = (
    ColumnIssue.NO_FREQUENT_TERM,
    ColumnIssue.IDENTIFIER,
    ColumnIssue.DISTINCT_TEXT,
    ColumnIssue.ROW_WEIGHTS,
    ColumnIssue.DESIGN_WEIGHTS,
)
# The column is kept with a warning.
UNCERTAIN_ISSUES = (ColumnIssue.POSSIBLE_IDENTIFIER, ColumnIssue.POSSIBLE_ROW_WEIGHTS)


def inspect_range(numbers: np.ndarray, minimum: float, maximum: float) -> ColumnIssue | None:
    """Detect an empty or constant numeric column. A constant with missing values is informative."""
    if np.isnan(minimum):
        return ColumnIssue.EMPTY
    return ColumnIssue.CONSTANT if minimum == maximum and not np.isnan(numbers).any() else None


def inspect_numbers(
    name: Hashable, frame: "pd.DataFrame", numbers: np.ndarray, minimum: float, maximum: float
) -> ColumnIssue | None:
    """Detect an identifier or row weights in a numeric column.

    Args:
        name: The column's name in `frame`.
        frame: All rows, in their original order and dtypes.
        numbers: The column or a sample of it, as floats with NaN for a missing value.
        minimum: The minimum of `numbers`.
        maximum: The maximum of `numbers`.
    """
    can_be_weights = isinstance(name, str) and 0 <= minimum < maximum
    if can_be_weights and (issue := _inspect_weights(name, numbers)):
        return issue
    # These cheap checks exclude most columns.
    if minimum % 1 or maximum % 1 or minimum == maximum:
        return None
    is_filled = ~np.isnan(numbers)
    if maximum - minimum + 1 < np.count_nonzero(is_filled) / 3 or (numbers[is_filled] % 1).any():
        return None
    # In the original dtype, since floats would merge long integers.
    values = frame[name].dropna()
    if _is_integer_identifier(name, values):
        return ColumnIssue.IDENTIFIER
    return ColumnIssue.POSSIBLE_IDENTIFIER if _resembles_counter(name, values) else None


def find_weight_columns(frame: "pd.DataFrame", weights: np.ndarray) -> list[Hashable]:
    """Return the columns that hold the given `weights`, or the design weights behind them.

    Such a column is named as a design weight, or is a factor of `weights`: the quotient has at most
    half as many distinct values as they have. It is constant for a copy at any scale, and constant
    within each cell after calibration to categorical margins.
    """
    is_weighted = weights > 0
    log_weights = np.log(weights[is_weighted])
    max_count = _count_distinct_values(log_weights) / 2
    names = []
    for name, column in frame.items():
        if column.dtype.kind not in "iuf":
            continue
        values = column.to_numpy(float, na_value=np.nan)[is_weighted]
        if not (np.isfinite(values) & (values > 0)).all():
            continue
        has_weight_name = _DESIGN_WEIGHT_NAME.fullmatch(normalize_name(name) or "")
        if has_weight_name or _count_distinct_values(log_weights - np.log(values)) <= max_count:
            names.append(name)
    return names


def inspect_text(name: Hashable, codes: np.ndarray, spellings: list[str]) -> ColumnIssue | None:
    """Detect an identifier or free text, from each row's index into the distinct `spellings`."""
    is_filled = np.array([bool(spelling) for spelling in spellings], bool)
    distinct_count, filled_count = int(is_filled.sum()), int(is_filled[codes].sum())
    if distinct_count < 2:
        return None
    is_distinct = (
        filled_count >= _MIN_ROW_COUNT and distinct_count >= _HIGH_PROPORTION * filled_count
    )
    if is_distinct or has_row_id_name(name, distinct_count / filled_count):
        return ColumnIssue.DISTINCT_TEXT
    return None


def inspect_levels(name: Hashable, levels: list[str]) -> ColumnIssue | None:
    """Detect an empty or constant categorical column. Raise if it has too many levels."""
    if len(levels) > MAX_LEVEL_COUNT:
        raise WermError(
            f"The column {name!r} has {len(levels):,} different values, and the limit is "
            f"{MAX_LEVEL_COUNT:,}. Merge them into fewer, or leave the column out."
        )
    if len(levels) < 2:
        return ColumnIssue.CONSTANT if any(levels) else ColumnIssue.EMPTY
    return None


def normalize_name(name: Hashable) -> str | None:
    """Return "order id" for OrderID, order_id and "Order id.", and None if `name` is not text."""
    if not isinstance(name, str):
        return None
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower()
    return " ".join(re.findall(r"[^\W_]+|#", spaced))


def has_row_id_name(name: Hashable, distinct_proportion: float = 1) -> bool:
    """Return whether a column is named as a row identifier: id, "Invoice no." or "Unnamed: 0".

    Args:
        name: The column's name.
        distinct_proportion: Its distinct values for each filled cell. A low one overrides the name.
    """
    if (words := normalize_name(name)) is None:
        return False
    if _ROW_ID_NAME.fullmatch(words):
        return distinct_proportion > 0.5
    is_row_number = bool(_ROW_NUMBER_NAME.fullmatch(words)) and not _MEASUREMENT_NAME.search(words)
    return is_row_number and distinct_proportion >= _HIGH_PROPORTION


def score_key_name(name: Hashable) -> int:
    """Score a name as an entity key's: 2 for customer_id, 1 for id, −1 for region_id, or else 0."""
    words = normalize_name(name) or ""
    match = _ENTITY_NAME.fullmatch(words)
    # A qualified noun without a suffix names an attribute, as "months as customer" does.
    if match and (match["suffix"] or not match["qualifier"]):
        return 1 if match["counter"] else 2  # "child number" can be a birth order
    return -1 if _ATTRIBUTE_NAME.search(words) else int(bool(_GENERIC_KEY_NAME.fullmatch(words)))


def has_entity_key_name(name: Hashable) -> bool:
    """Return whether a column is named as the key of an entity with several rows."""
    return score_key_name(name) > 0


def _count_distinct_values(values: np.ndarray) -> int:
    """Count the values that differ by more than the rounding error of float32."""
    return 1 + int(np.count_nonzero(np.diff(np.sort(values)) > 1e-6))


def _has_measurement_name(name: Hashable) -> bool:
    return bool(_MEASUREMENT_NAME.search(normalize_name(name) or ""))


def _is_integer_identifier(name: Hashable, values: "pd.Series") -> bool:
    """Return whether integers are named as an identifier, or count the rows in order."""
    distinct_count = values.nunique()
    if has_row_id_name(name, distinct_count / len(values)):
        return True
    if len(values) < _MIN_ROW_COUNT or _has_measurement_name(name):
        return False
    steps = np.diff(values.to_numpy(float))
    # A counter may restart where files were concatenated.
    is_counter = max(np.mean(steps == 1), np.mean(steps == -1)) >= _HIGH_PROPORTION
    return bool(is_counter and distinct_count >= len(values) / 3)


def _resembles_counter(name: Hashable, values: "pd.Series") -> bool:
    """Return whether integers are distributed as a shuffled or filtered counter would be.

    Ranks and designed experiments are too, so this is no reason to drop the column.
    """
    row_count, distinct_count = len(values), values.nunique()
    is_distinct = row_count >= _MIN_ROW_COUNT and distinct_count >= 0.99 * row_count
    if not is_distinct or _has_measurement_name(name):
        return False
    numbers = values.to_numpy(float)
    steps, span = np.diff(numbers), np.ptp(numbers) + 1
    # Independent measurements would have about row_count²/(2·span) ties.
    lacks_ties = row_count**2 / (2 * span) > 10 * (1 + row_count - distinct_count)
    is_dense = row_count >= _HIGH_PROPORTION * span
    is_evenly_spaced = np.mean(steps == np.median(steps)) >= _HIGH_PROPORTION
    is_sorted = max(np.mean(steps > 0), np.mean(steps < 0)) >= _HIGH_PROPORTION
    return bool(is_dense or is_evenly_spaced or (is_sorted and lacks_ties))


def _inspect_weights(name: Hashable, numbers: np.ndarray) -> ColumnIssue | None:
    """Recognise the output of `werm weights` by its name and mean, since CSV has no metadata.

    Censoring weights reveal the event, and stratum weights do not exist for new rows. Their mean is
    1, and within sampling error of 1 in a random subset. An unidentified tail lowers it, and
    removing the censored rows raises it.
    """
    mean = numbers.mean()
    is_normalized = abs(mean - 1) < 1e-9
    if not _WEIGHT_NAME.fullmatch(normalize_name(name) or ""):
        return ColumnIssue.POSSIBLE_ROW_WEIGHTS if is_normalized and (numbers % 1).any() else None
    # A measured weight has few decimals and many distinct values; row weights lack one of these.
    is_computed = (np.abs(numbers - numbers.round(5)) > 1e-6).any()
    is_stratified = numbers.min() > 0 and len(np.unique(numbers)) <= len(numbers) / 4
    if not (is_computed or is_normalized or is_stratified):
        return None
    tolerance = min(0.5, 4 * numbers.std() / np.sqrt(len(numbers)))
    is_censoring = is_computed and numbers.min() == 0 and mean <= 1 <= numbers[numbers > 0].min()
    if abs(mean - 1) <= tolerance or is_censoring:
        # Rounded values with a mean near 1 may also be the weights of parcels in kg.
        is_certain = is_computed or is_normalized
        return ColumnIssue.ROW_WEIGHTS if is_certain else ColumnIssue.POSSIBLE_ROW_WEIGHTS
    return ColumnIssue.POSSIBLE_ROW_WEIGHTS if is_computed and 0.1 < mean < 10 else None
