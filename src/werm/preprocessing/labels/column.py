"""A column of labels as the user spelled it, and which of its spellings are missing values."""

import re
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from werm.errors import WermError
from werm.preprocessing.labels.meaning import TestLabels
from werm.preprocessing.normalization import (
    DEFAULT_MISSING_VALUES,
    normalize_category,
    normalize_text,
    parse_flag,
)
from werm.utils.messages import format_items

# Hydra parses a label or a column name such as 1 or true as a number or a boolean.
ConfigValue = bool | int | float | str
ConfigValues = list[ConfigValue] | ConfigValue | None

_DEFAULT_MARKERS = {"", *DEFAULT_MISSING_VALUES, "unlabelled", "unlabeled", "unchecked"}
# These markers are also class names: North America, not applicable, a null genotype.
_AMBIGUOUS_MARKERS = {"na", "n/a", "n.a.", "nan", "nat", "null"}
_MIN_AMBIGUOUS_ROW_COUNT = 3


@dataclass(frozen=True)
class LabelColumn:
    """A column of a file, the class directories of images, or an estimator's `y`.

    Attributes:
        spellings: The distinct cells. A blank cell is the empty string.
        indices: For each row, the index of its cell in `spellings`.
        description: The subject of a message, such as "The column 'y' of train.csv".
        locate_error: For a file, builds an error with the first line that a row mask selects.
    """

    spellings: Sequence[str]
    indices: np.ndarray
    description: str
    locate_error: Callable[[np.ndarray, str], WermError] | None = None

    @cached_property
    def counts(self) -> Counter[str]:
        """The row count of each spelling that occurs."""
        counts = Counter[str]()
        for spelling, count in zip(self.spellings, np.bincount(self.indices), strict=False):
            counts[spelling] += int(count)
        return +counts

    def build_error(self, spellings: Collection[str], explanation: str) -> WermError:
        """Return an error that quotes the first cell with one of `spellings`."""
        rows = np.array([spelling in spellings for spelling in self.spellings])[self.indices]
        if self.locate_error:
            return self.locate_error(rows, explanation)
        spelling = self.spellings[self.indices[rows.argmax()]]
        count = format_row_count(self.counts[spelling])
        return WermError(f"{self.description} has {spelling!r} ({count}), {explanation}")


@dataclass(frozen=True, kw_only=True)
class LabelOptions:
    """The `dataset.*` keys that concern labels, or the estimator parameters of the same names.

    Attributes:
        positive: The labels of the positive class. Empty infers them from the spellings.
        missing_values: The markers of unlabelled rows. None selects the default markers.
        case_sensitive: Whether labels that differ only in letter case are distinct. None merges
            rare spellings, and rejects several common ones.
        test_labels: Whether the test labels are true classes or PU labels. None infers it.
        has_separate_positives: Whether there is a separate sample of positives.
        checks_continuous: Whether to reject numbers that look like a regression target.
        checks_flag_typos: Whether to reject a label that looks mistyped among flags.
        prefix: Precedes an option's name in a message.
        categorical_hint: Tells the user how to declare classes, which skips both checks.
    """

    positive: Sequence[str] = ()
    missing_values: Sequence[str] | None = None
    case_sensitive: bool | None = None
    test_labels: TestLabels | None = None
    has_separate_positives: bool = False
    checks_continuous: bool = True
    checks_flag_typos: bool = True
    prefix: str = "dataset."
    categorical_hint: str = "name this column in dataset.categories"


def normalize_label(spelling: str, case_sensitive: bool = False) -> str:
    """Return the label's key, which is equal for all of its spellings."""
    if case_sensitive and re.fullmatch(r"0\d+", spelling.strip()):
        return spelling.strip()
    key = normalize_category(spelling, case_sensitive=case_sensitive).replace("−", "-")
    return re.sub(r"^\+(?=\d)|(?<=^-1)\.0+$", "", key)


def parse_flag_label(spelling: str) -> bool | None:
    """Return the truth value of a label such as "Yes" or "0.0", or None if it has none."""
    return parse_flag(normalize_label(spelling))


def is_flag(spelling: str) -> bool:
    """Return whether a label has a truth value."""
    return parse_flag_label(spelling) is not None


def is_default_marker(spelling: str) -> bool:
    """Return whether a label marks an unlabelled row when `missing_values` is not set."""
    return normalize_text(spelling) in _DEFAULT_MARKERS


def format_row_count(count: int) -> str:
    """Return "1 row" or "2 rows"."""
    return f"{count:,} row{'s' * (count != 1)}"


def find_missing_spellings(
    train: LabelColumn, spellings: Iterable[str], options: LabelOptions
) -> set[str]:
    """Return the spellings that mark an unlabelled row.

    Args:
        train: The training labels, whose counts show whether a marker may be a class.
        spellings: The spellings of the training and the test labels.
        options: The user's options.

    Raises:
        WermError: A default marker such as NA may be a class, and `missing_values` is not set.
    """
    keys = {spelling: normalize_label(spelling) for spelling in spellings}
    if options.missing_values is not None:
        markers = {"", *map(normalize_label, options.missing_values)}
        return {spelling for spelling, key in keys.items() if key in markers}

    positive_keys = set(map(normalize_label, options.positive))
    missing = {spelling for spelling in keys if is_default_marker(spelling)}
    # Python writes a missing flag as None.
    if all(parse_flag(keys[s]) is not None or keys[s] == "none" for s in keys.keys() - missing):
        missing |= {spelling for spelling, key in keys.items() if key == "none"}
    missing = {spelling for spelling in missing if keys[spelling] not in positive_keys}

    class_counts = Counter[str]()
    for spelling in train.counts.keys() - missing:
        class_counts[keys[spelling]] += train.counts[spelling]
    marker_counts = {s: count for s, count in train.counts.items() if s in missing and s.strip()}
    blank_count = sum(count for spelling, count in train.counts.items() if not spelling.strip())
    for marker, count in marker_counts.items():
        # A few blanks do not show that the marker is a missing value.
        is_candidate = normalize_text(marker) in _AMBIGUOUS_MARKERS and 4 * blank_count < count
        if is_candidate and _is_as_common_as_classes(count, class_counts, options):
            classes = [repr(s) for s, _ in train.counts.most_common() if s not in missing]
            other_markers = [spelling for spelling in marker_counts if spelling != marker]
            option = f"{options.prefix}missing_values"
            raise WermError(
                f"{train.description} has {marker!r} in {format_row_count(count)}, which could be "
                f"a class like {format_items(classes, 3)} or a missing label. Set "
                f'"{option}={other_markers}" to keep it as a class, or '
                f'"{option}={list(marker_counts)}" if these rows are unlabelled.'
            )
    return missing


def _is_as_common_as_classes(
    count: int, class_counts: Mapping[str, int], options: LabelOptions
) -> bool:
    if all(parse_flag(key) is not None for key in class_counts):
        return False
    min_count = min(class_counts.values())
    # One label beside far more markers is how R writes labelled positives and unlabelled rows.
    if len(class_counts) == 1 and (options.positive or count > 2 * min_count):
        return False
    return count >= max(min_count / 2, _MIN_AMBIGUOUS_ROW_COUNT)
