"""Parse a user's labels into class indices, for tables, image directories and the estimators."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from werm.errors import WermError
from werm.preprocessing.labels.checks import (
    find_mistyped_flags,
    find_similar_labels,
    find_stray_labels,
    is_continuous,
)
from werm.preprocessing.labels.classes import (
    ClassIndex,
    build_binary_classes,
    build_sorted_classes,
    find_positive_keys,
)
from werm.preprocessing.labels.column import (
    LabelColumn,
    LabelOptions,
    find_missing_spellings,
    format_row_count,
    is_flag,
    normalize_label,
)
from werm.preprocessing.labels.meaning import (
    NEGATIVE,
    POSITIVE,
    UNLABELLED,
    LabelMeaning,
    infer_label_type,
)
from werm.preprocessing.normalization import require_unambiguous_case
from werm.utils.messages import format_items

MAX_CLASS_COUNT = 5_000


@dataclass(frozen=True)
class ParsedLabels:
    """The result of `parse_labels`.

    Attributes:
        classes: The class names, and the lookup from spellings to class indices.
        train: Each training row's class index, or `UNLABELLED`.
        test: The same for the test rows. Empty if there are none.
        meaning: Whether the labels are classes or PU labels, and whether a class is positive.
        missing_counts: The training row count of each marker that was read as unlabelled.
        warnings: Possible typos and merged spellings, as sentences for the user.
    """

    classes: ClassIndex
    train: np.ndarray
    test: np.ndarray
    meaning: LabelMeaning
    missing_counts: dict[str, int]
    warnings: tuple[str, ...]

    def format_summary(self, labels: np.ndarray, subject: str) -> str:
        """Describe the class counts, from which the user can notice a misread label.

        Args:
            labels: Class indices or `UNLABELLED`, of shape (rows,).
            subject: A description of the rows, which begins the text.
        """
        names = self.classes.names
        unlabelled_count, *counts = np.bincount(labels - UNLABELLED, minlength=len(names) + 1)
        parts = (f"{count:,} {name!r}" for name, count in zip(names, counts, strict=True))
        summary = f"{subject}: {format_items(parts, 12)}"
        if unlabelled_count:
            summary += f", and {unlabelled_count:,} without a label"
        if self.missing_counts:
            markers = format_items(f"{n:,} {marker!r}" for marker, n in self.missing_counts.items())
            summary += f" ({markers}, as dataset.missing_values decides)"
        if len(names) != 2:
            return f"{summary}."
        if self.meaning.has_positive:
            return f"{summary}. The positive class is {names[POSITIVE]!r}."
        return (
            f"{summary}. Precision, recall and probabilities are of {names[POSITIVE]!r}, unless "
            "dataset.positive names the other."
        )


def parse_labels(
    train: LabelColumn, options: LabelOptions, test: LabelColumn | None = None
) -> ParsedLabels:
    """Merge the spellings of each label, and decide the classes and the positive class.

    Args:
        train: The training labels.
        options: The user's options.
        test: The test labels, if there are any.

    Raises:
        WermError: The labels are ambiguous, mistyped or continuous. The message names the option
            that resolves it.
    """
    if options.test_labels and test is None:
        raise WermError("dataset.test_labels is set, but there is no dataset.test_path.")
    columns, subject = [train, test] if test else [train], train.description
    counts = sum((column.counts for column in columns), Counter[str]())
    missing = find_missing_spellings(train, counts, options)
    labelled = [
        spelling
        for column in columns
        for spelling, _ in column.counts.most_common()
        if spelling not in missing
    ]
    case_sensitive = bool(options.case_sensitive) and not all(map(is_flag, labelled))
    keys = {spelling: normalize_label(spelling, case_sensitive) for spelling in labelled}
    train_keys = {keys[spelling] for spelling in train.counts.keys() - missing}
    # A label's name is its most frequent spelling in the training rows.
    names: dict[str, str] = {}
    name_counts = Counter[str]()
    for spelling, key in keys.items():
        name_counts[names.setdefault(key, spelling.strip())] += counts[spelling]

    def build_error(invalid_names: Sequence[str], explanation: str) -> WermError:
        spellings = {spelling for spelling, key in keys.items() if names[key] in invalid_names}
        column = next(column for column in columns if spellings & column.counts.keys())
        return column.build_error(spellings, explanation)

    if not options.positive:
        _require_discrete(name_counts, len(train.indices), options, subject)
    warnings = [text for column in columns for text in _check_letter_case(column, keys, options)]
    similar = find_similar_labels(name_counts) if len(names) <= MAX_CLASS_COUNT else {}
    mistyped = find_mistyped_flags(name_counts, similar)
    if train_keys and all(map(is_flag, train_keys)):
        # A single word in the test rows would otherwise become the name of the negatives.
        mistyped += [
            name for name, count in name_counts.items() if count == 1 and not is_flag(name)
        ]
    if mistyped and options.checks_flag_typos and not options.positive:
        raise build_error(
            mistyped,
            "which looks mistyped among flags. Correct it or leave it blank. If it is a rare "
            f"class, {options.categorical_hint}.",
        )
    warnings += _format_typo_warnings(name_counts, similar, subject)

    positive_keys = find_positive_keys(names, train_keys, options, case_sensitive, subject)
    option, no_positive_error = f"{options.prefix}positive", ""
    if positive_keys is None:
        classes = build_sorted_classes(names, train_keys, case_sensitive, subject)
        no_positive_error = (
            f"{subject} has {format_items(map(repr, classes.names))}, and the estimator needs a "
            f"positive class. Name its value or values with {option}."
        )
        if stray_names := find_stray_labels(name_counts):
            explanation = (
                "which makes a class of its own, and the estimator needs a positive class. Correct "
                f"it or leave it blank. If it is right, name the positive values with {option}."
            )
            no_positive_error = str(build_error(stray_names, explanation))
    else:
        if not options.has_separate_positives and not train_keys.intersection(positive_keys):
            raise WermError(
                f"{subject} marks no training row as positive, so it has one class at most. Label "
                f"the known positives, or name their value with {option}."
            )
        classes = build_binary_classes(names, positive_keys, options, case_sensitive)

    labels = _encode_labels(train, keys, classes)
    if options.has_separate_positives and no_positive_error:
        raise WermError(no_positive_error)
    if options.has_separate_positives and UNLABELLED not in labels:
        # Without any blank, a 0 only says that the row is not among the separate positives.
        labels[labels == NEGATIVE] = UNLABELLED
    labelled_fraction = np.mean(labels != UNLABELLED)
    label_type = infer_label_type(len(classes.names), NEGATIVE in labels, labelled_fraction)
    return ParsedLabels(
        classes=classes,
        train=labels,
        test=_encode_labels(test, keys, classes) if test else np.zeros(0, np.int64),
        meaning=LabelMeaning(label_type, no_positive_error, options.test_labels),
        missing_counts={s: n for s, n in train.counts.items() if s in missing and s.strip()},
        warnings=tuple(warnings),
    )


def _encode_labels(column: LabelColumn, keys: Mapping[str, str], classes: ClassIndex) -> np.ndarray:
    labels = [classes.labels[keys[s]] if s in keys else UNLABELLED for s in column.spellings]
    return np.array(labels, np.int64)[column.indices]


def _require_discrete(
    counts: Mapping[str, int], row_count: int, options: LabelOptions, subject: str
) -> None:
    summary = f"{subject} has {len(counts):,} distinct values in {row_count:,} rows"
    if options.checks_continuous and is_continuous(counts):
        raise WermError(
            f"{summary}, such as {format_items(map(repr, list(counts)[:3]))}. That looks "
            "like a continuous target for regression, and a classifier needs classes. Set "
            "dataset.task=regression (ShiftRegressor in Python), bin the "
            f"values, or if they are codes of classes, {options.categorical_hint}."
        )
    if len(counts) > min(MAX_CLASS_COUNT, max(20, row_count / 2)):
        raise WermError(
            f"{summary}. Give at most {MAX_CLASS_COUNT:,} classes with several rows each, and not "
            "identifiers or a regression target."
        )


def _check_letter_case(
    column: LabelColumn, keys: Mapping[str, str], options: LabelOptions
) -> list[str]:
    """Raise if common spellings would be merged. Return a warning if rare ones are."""
    if options.case_sensitive is not None:
        return []
    option = f"{options.prefix}case_sensitive"
    counts = {spelling: count for spelling, count in column.counts.items() if spelling in keys}
    require_unambiguous_case(counts, column.description, option)
    most_frequent: dict[str, str] = {}
    merged = []
    for spelling in sorted(counts, key=lambda spelling: -counts[spelling]):
        other = most_frequent.setdefault(keys[spelling], spelling)
        if other != spelling and not is_flag(spelling) and _differ_in_case(spelling, other):
            merged.append(f"{spelling!r} ({format_row_count(counts[spelling])}) as {other!r}")
    if not merged:
        return []
    hint = f"To keep them apart, set {option}=true."
    return [f"{column.description}: read {format_items(merged)}. {hint}"]


def _differ_in_case(spelling: str, other: str) -> bool:
    return normalize_label(spelling, True) != normalize_label(other, True)


def _format_typo_warnings(
    counts: Mapping[str, int], similar: Mapping[str, str], subject: str
) -> list[str]:
    pairs = format_items(
        f"{name!r} ({format_row_count(counts[name])}) beside {other!r} "
        f"({format_row_count(counts[other])})"
        for name, other in similar.items()
    )
    warning = f"{subject} has a possible typo, which is kept as a separate label: {pairs}."
    return [warning] if pairs else []
