"""Map the distinct labels to classes, and determine the positive class.

A key is the result of `normalize_label`, and a name is a key's most frequent spelling.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from werm.errors import WermError
from werm.preprocessing.labels.column import LabelOptions, normalize_label, parse_flag_label
from werm.preprocessing.labels.meaning import NEGATIVE, POSITIVE
from werm.preprocessing.normalization import parse_flag
from werm.utils.messages import format_items, format_suggestion

_OPPOSITES = {"1": "0", "true": "false", "t": "f", "yes": "no", "y": "n", "positive": "negative"}
# Not F or N, which are also female and north.
_NEGATIONS = {"0", "-1", "no", "false", "negative"}
# Pairs of flags with equal truth values that do not occur together as synonyms.
_DISTINCT_FLAGS = ({"0", "-1"}, {"f", "n"}, {"t", "y"})


@dataclass(frozen=True)
class ClassIndex:
    """The classes of a user's labels.

    Attributes:
        names: Each class's name, in the user's spelling.
        labels: The class index of each key.
        case_sensitive: Whether the keys preserve letter case.
    """

    names: tuple[str, ...]
    labels: dict[str, int]
    case_sensitive: bool

    def find_class(self, name: str) -> int | None:
        """Return the index of the class that `name` spells, or None. "true" matches "yes"."""
        labels = {normalize_label(n, self.case_sensitive): i for i, n in enumerate(self.names)}
        labels |= self.labels
        return next((labels[key] for key in _match_keys(name, labels, self.case_sensitive)), None)


def find_positive_keys(
    names: Mapping[str, str],
    train_keys: Collection[str],
    options: LabelOptions,
    case_sensitive: bool,
    subject: str,
) -> list[str] | None:
    """Return the keys of the positive class, or None if the spellings do not determine it.

    Args:
        names: The name of each key of the training and the test rows.
        train_keys: The keys of the training rows.
        options: The user's options.
        case_sensitive: Whether the keys preserve letter case.
        subject: A description of the column, which begins an error message.
    """
    if options.positive and names:
        matches = {name: _match_keys(name, names, case_sensitive) for name in options.positive}
        for name, keys in matches.items():
            if not keys:
                raise WermError(
                    f"{subject} never has {name}, which {options.prefix}positive names. "
                    + format_suggestion(name, names.values())
                )
        return [key for key in names if any(key in keys for keys in matches.values())]

    are_all_flags = None not in map(parse_flag, names)
    if are_all_flags and {"0", "-1"} <= names.keys() and options.missing_values is None:
        option = f"{options.prefix}missing_values"
        raise WermError(
            f"{subject} has both 0 and -1, and either could mean unlabelled. Name that one as "
            f"{option}=-1, give {options.prefix}positive=1 to treat both alike, or set "
            f'"{option}=[]" if they are classes.'
        )
    if any(pair <= set(train_keys) for pair in _DISTINCT_FLAGS):
        return None
    if are_all_flags:
        return [key for key in names if parse_flag(key)]
    candidates = [key for key in names if key.lower() not in _NEGATIONS]
    negations = [key for key in names if key not in candidates]
    if len(candidates) <= 1 and (not negations or _are_synonyms(negations)):
        return candidates
    return list(train_keys) if len(train_keys) == 1 else None


def build_binary_classes(
    names: Mapping[str, str], positive_keys: list[str], options: LabelOptions, case_sensitive: bool
) -> ClassIndex:
    """Return two classes: `POSITIVE` for `positive_keys`, and `NEGATIVE` for all other keys."""
    positives = [names[key] for key in positive_keys]
    negatives = [name for key, name in names.items() if key not in positive_keys]
    positive = positives[0] if _are_synonyms(positives) else "+".join(positives or options.positive)
    positive = positive or "positive"
    negative = negatives[0] if _are_synonyms(negatives) else _negate_name(positive)
    labels = dict.fromkeys(names, NEGATIVE) | dict.fromkeys(positive_keys, POSITIVE)
    return ClassIndex((negative, positive), labels, case_sensitive)


def build_sorted_classes(
    names: Mapping[str, str], train_keys: Collection[str], case_sensitive: bool, subject: str
) -> ClassIndex:
    """Return one class for each key, sorted. Raise if a key occurs only in the test rows."""
    if unseen := [repr(name) for key, name in names.items() if key not in train_keys]:
        raise WermError(
            f"{subject} has {format_items(unseen)} in the test rows and never in the training "
            "rows. Correct the spelling, or add or remove such rows."
        )
    keys = sorted(names, key=lambda key: (int(key) if key.isdecimal() else -1, key))
    labels = {key: label for label, key in enumerate(keys)}
    return ClassIndex(tuple(names[key] for key in keys), labels, case_sensitive)


def match_values(
    values: np.ndarray, known: Iterable[Any], case_sensitive: bool | None, merge_flags: bool = False
) -> np.ndarray:
    """Replace each value that is not in `known` with its only other spelling there, if it has one.

    Args:
        values: Labels or strata of any type, of shape (rows,).
        known: The reference values, such as the keys of a target distribution.
        case_sensitive: Whether values that differ only in letter case are distinct.
        merge_flags: Whether flags with one truth value, such as "yes" and True, are one value.

    Returns:
        An object array of shape (rows,).
    """

    def normalize_value(value: Any) -> str | bool:
        flag = parse_flag_label(str(value)) if merge_flags else None
        return normalize_label(str(value), bool(case_sensitive)) if flag is None else flag

    known, candidates = set(known), defaultdict(list)
    for name in known:
        candidates[normalize_value(name)].append(name)
    indices, distinct = pd.factorize(values, use_na_sentinel=False)
    matched = np.array(distinct, object)
    for index, value in enumerate(matched):
        if value not in known and len(names := candidates[normalize_value(value)]) == 1:
            matched[index] = names[0]
    return matched[indices]


def _match_keys(name: str, keys: Collection[str], case_sensitive: bool) -> list[str]:
    """Return the key of `name`, or among flags all keys with its truth value."""
    key, flag = normalize_label(name, case_sensitive), parse_flag_label(name)
    if key in keys and ({"0", "-1"} <= set(keys) or None in map(parse_flag, keys)):
        return [key]
    return [other for other in keys if flag is not None and parse_flag(other.lower()) == flag]


def _are_synonyms(names: Sequence[str]) -> bool:
    return len(names) == 1 or set(map(parse_flag_label, names)) in ({True}, {False})


def _negate_name(name: str) -> str:
    if not (opposite := _OPPOSITES.get(normalize_label(name))):
        return f"not {name}"
    if name.isupper():
        return opposite.upper()
    return opposite.capitalize() if name.istitle() else opposite
