"""Detect labels that are not classes: regression targets and typos.

Each function takes `counts`, the row count of each label by its most frequent spelling.
"""

import re
import unicodedata
from collections.abc import Mapping

import numpy as np

from werm.preprocessing.labels.column import is_flag, normalize_label
from werm.preprocessing.screening import normalize_name

# Ratings and grades have up to this many values.
_MAX_ORDINAL_COUNT = 10
# Up to this many integers may be arbitrary codes.
_MAX_CODE_COUNT = 20
# A leading zero marks a code.
_NUMBER = re.compile(r"[-+]?(?!0\d)\d+(\.\d+)?([eE][-+]?\d{1,2})?")
_MAX_COMPARED_LENGTH = 100


def is_continuous(counts: Mapping[str, int]) -> bool:
    """Return whether the labels look like a regression target. A few may be words ("refused")."""
    if len(counts) <= _MAX_ORDINAL_COUNT:
        return False
    numbers = {value: n for name, n in counts.items() if (value := _parse_number(name)) is not None}
    if len(numbers) <= max(_MAX_ORDINAL_COUNT, 0.8 * len(counts)):
        return False
    values, row_counts = np.array(sorted(numbers.items())).T
    if (values % 1).any():
        return True
    # Class indices start at 0 or 1, and a sample may lack a few of them.
    is_index = values[0] in (0, 1) and values[-1] <= 1.25 * len(values)
    if len(values) <= _MAX_CODE_COUNT:
        return not is_index and _has_smooth_histogram(row_counts)
    return not is_index or _has_smooth_histogram(row_counts)


def find_similar_labels(counts: Mapping[str, int]) -> dict[str, str]:
    """Map each rare label that is one edit from a far more frequent label to that label."""
    # Two strings within one edit are equal once each has lost at most one character.
    most_frequent: dict[str, str] = {}
    similar: dict[str, str] = {}
    for name in sorted(counts, key=lambda name: -counts[name]):
        if len(key := normalize_label(name)) > _MAX_COMPARED_LENGTH:
            continue
        for deletion in (key[:i] + key[i + 1 :] for i in range(len(key) + 1)):
            other = most_frequent.setdefault(deletion, name)
            # A label with many rows is a class, such as "atypical", unless it resembles a flag.
            max_count = counts[other] / 100 if is_flag(other) else min(counts[other] / 100, 5)
            is_rare = counts[name] <= max(max_count, min(counts[other] / 10, 3))
            if is_rare and _is_misspelling(name, other):
                similar.setdefault(name, other)
    return similar


def find_mistyped_flags(counts: Mapping[str, int], similar: Mapping[str, str]) -> list[str]:
    """Return the likely typos in a column that mostly holds flags.

    These are all other labels if each occurs once, and otherwise those that resemble a flag.

    Args:
        counts: The row count of each label.
        similar: The result of `find_similar_labels`.
    """
    non_flags = _list_non_flags_among_flags(counts)
    are_singletons = all(counts[name] == 1 for name in non_flags)
    if are_singletons and 11 * len(non_flags) <= sum(counts.values()):
        return non_flags
    return [name for name in non_flags if name in similar and is_flag(similar[name])]


def find_stray_labels(counts: Mapping[str, int]) -> list[str]:
    """Return the rare labels without which the column would be binary."""
    repeated_count = sum(count > 1 for count in counts.values())
    singletons = [name for name, count in counts.items() if count == 1]
    return _list_non_flags_among_flags(counts) or (singletons if repeated_count in (1, 2) else [])


def _parse_number(spelling: str) -> float | None:
    """Ignore a currency sign, a percent sign and commas, which leave the values distinct."""
    text = "".join(c for c in spelling if c not in ",% " and unicodedata.category(c) != "Sc")
    return float(text) if _NUMBER.fullmatch(text) else None


def _has_smooth_histogram(row_counts: np.ndarray) -> bool:
    """Return whether neighbouring values are similarly frequent, as in a count or an age.

    The von Neumann ratio is near 2 for the sizes of unrelated classes.
    """
    logs = np.log(row_counts)
    return bool(np.ptp(logs) > np.log(4) and np.mean(np.diff(logs) ** 2) < logs.var())


def _list_non_flags_among_flags(counts: Mapping[str, int]) -> list[str]:
    """Return the labels that are not flags, if most rows hold a flag."""
    non_flags = [name for name in counts if not is_flag(name)]
    return non_flags if 2 * sum(counts[name] for name in non_flags) < sum(counts.values()) else []


def _is_misspelling(name: str, other: str) -> bool:
    """Return whether `name`, which is one edit from `other`, is likely to be a typo of it.

    Codes and short words are often one edit apart: type A and type B, AA and AAA, cat and car. So
    the word must have four distinct letters, or three that are only transposed or doubled.
    """
    words = (normalize_name(name) or "").split()
    changed = (word for word in (normalize_name(other) or "").split() if word not in words)
    return any(
        word in ("yes", "no")
        or len(set(word)) > 3
        or (len(set(word)) == 3 and set(word) in map(set, words))
        for word in changed
        if word.isalpha()
    )
