"""The column encoder, which converts a user's rows to a model's inputs and uses no labels."""

import json
from collections.abc import Collection, Hashable
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from werm import migrations
from werm.errors import RESTORE_RUN_HINT, WermError
from werm.preprocessing import screening
from werm.preprocessing.calendar_parts import encode_calendar_parts, select_calendar_parts
from werm.preprocessing.coding import MAX_ONE_HOT_WIDTH, InputCoding, compute_ranges
from werm.preprocessing.column_types import ColumnSpec, ColumnType
from werm.preprocessing.frames import infer_columns, is_duration, parse_columns
from werm.preprocessing.issue_messages import format_issue_notes, format_issue_warnings
from werm.preprocessing.levels import LevelIndex, SpellingRules, fit_levels
from werm.preprocessing.normalization import DEFAULT_MISSING_VALUES, TRAILING_MARKS
from werm.preprocessing.screening import UNCERTAIN_ISSUES, ColumnIssue
from werm.preprocessing.text import Embedder, TextCoding
from werm.preprocessing.text_detection import find_text_columns
from werm.preprocessing.validation import (
    parse_missing_values,
    read_data_frame,
    to_finite_array,
    to_list,
    warn_caller,
)
from werm.utils.io import write_atomic
from werm.utils.messages import format_items, format_suggestion

PREPROCESSOR_FILE = "preparation.json"
_NUMERIC_TYPES = ("number", "date")
# The unscaled numbers (rows, numeric columns), and each category's level indices.
ParsedColumns = tuple[np.ndarray, list[np.ndarray]]


class EncodedRows(NamedTuple):
    """A model's inputs.

    Attributes:
        features: A float32 array of shape (rows, width).
        sparse: The text columns' TF-IDF as a float32 `csr_array` (rows, sparse_width), or None.
    """

    features: np.ndarray
    sparse: Any


@dataclass
class TabularPreprocessor:
    """A fitted column encoder. Create it with `fit` or `load`, and call it to encode rows.

    The attribute names are the keys of `PREPROCESSOR_FILE`. The dense inputs are those of `coding`,
    then those of `calendars`, then those of `texts`.

    Attributes:
        names: The names of all training columns, in their order.
        columns: The type of each column that is used.
        dropped: For each other column, the value of its `ColumnIssue`.
        levels: The levels of each category. The level of missing values is the empty string.
        coding: The conversion from parsed numbers and level indices to inputs.
        marks: See `SpellingRules`.
        missing_values: See `SpellingRules`.
        case_sensitive: See `SpellingRules`.
        notations: The `ColumnSpec.format` and the unit of each column that was parsed from text.
        ranges: The training minima and maxima, of shape (2, numeric columns). None if the stored
            format did not record them.
        suspects: For each used column that may not be a feature, the value of its `ColumnIssue`.
        calendars: For each date column, the parts of the calendar that it has inputs for.
        texts: For each column of free text, the state of its `TextCoding`.
        embed: The sentence model of `features=text`. It is not stored.
    """

    names: list[Hashable]
    columns: dict[Hashable, ColumnType]
    dropped: dict[Hashable, str]
    levels: dict[Hashable, list[str]]
    coding: InputCoding
    marks: str = TRAILING_MARKS
    missing_values: tuple[str, ...] | None = None
    case_sensitive: bool | None = None
    notations: dict[Hashable, tuple[str, str]] = field(default_factory=dict)
    ranges: np.ndarray | None = None
    suspects: dict[Hashable, str] = field(default_factory=dict)
    calendars: dict[Hashable, list[str]] = field(default_factory=dict)
    texts: dict[Hashable, dict[str, Any]] = field(default_factory=dict)
    embed: Embedder | None = None

    @classmethod
    def fit(
        cls,
        rows: Any,
        include: Any = None,
        missing_values: Any = None,
        case_sensitive: bool | None = None,
        *,
        text: Any = None,
        categories: Collection[Hashable] | None = None,
        for_distances: bool = False,
        for_regression: bool = False,
        sample: np.ndarray | slice = slice(None),
    ) -> "TabularPreprocessor":
        """Infer the column types, drop the columns that are not features, and fit the coding.

        Args:
            rows: A data frame of any dtypes, or an array.
            include: Columns to use although they look like identifiers or row weights.
            missing_values: Markers of missing values, such as "unknown" or -999.
            case_sensitive: See `SpellingRules`.
            text: The columns of free text. None detects them.
            categories: The columns in which no text is detected. By default, those with the dtype
                category.
            for_distances: See `InputCoding`. Such an encoder has no text or calendar inputs, whose
                many dimensions would dominate a distance.
            for_regression: See `InputCoding`.
            sample: The indices of the rows on which the scaling is fitted. Types, levels and
                identifiers are inferred from all rows.
        """
        markers = parse_missing_values(missing_values)
        rules = SpellingRules(markers, case_sensitive)

        def select_texts(frame: pd.DataFrame) -> Collection[Hashable]:
            if text is None and not for_distances:
                return find_text_columns(frame, rules, categories)
            return _validate_names("text", text, frame.columns)

        frame, specs = infer_columns(rows, markers, select_texts)
        included = _validate_names("include", include, specs)
        numeric = [name for name, spec in specs.items() if spec.column_type in _NUMERIC_TYPES]
        numbers = _mask_markers(to_finite_array(frame.loc[:, numeric].iloc[sample]), markers)
        ranges = compute_ranges(numbers)

        issues: dict[Hashable, ColumnIssue | None] = {}
        for name, values, extremes in zip(numeric, numbers.T, ranges.T, strict=True):
            issues[name] = screening.inspect_range(values, *extremes)
            if not issues[name] and specs[name].column_type == "number" and name not in included:
                issues[name] = screening.inspect_numbers(name, frame, values, *extremes)
        levels, level_codes = {}, []
        for name in (name for name, spec in specs.items() if spec.column_type == "category"):
            codes, spellings = rules.factorize(frame[name])
            issue = None if name in included else screening.inspect_text(name, codes, spellings)
            if not issue:
                codes, column_levels = fit_levels(codes, spellings, rules)
                if not (issue := screening.inspect_levels(name, column_levels)):
                    levels[name] = column_levels
                    level_codes.append(codes)
            issues[name] = issue
        texts = {}
        for name in (name for name, spec in specs.items() if spec.column_type == "text"):
            codes, spellings = _factorize_texts(frame[name], rules)
            issues[name] = screening.inspect_levels(name, spellings[:2])
            if issues[name]:
                continue
            if text_coding := TextCoding.fit(codes, spellings):
                texts[name] = text_coding.export_state()
            else:
                issues[name] = ColumnIssue.NO_FREQUENT_TERM

        reasons = {name: str(issues[name]) for name in specs if issues[name]}
        suspects = {name: reason for name, reason in reasons.items() if reason in UNCERTAIN_ISSUES}
        dropped = {name: reason for name, reason in reasons.items() if name not in suspects}
        used = {name: spec for name, spec in specs.items() if name not in dropped}
        if not used:
            details = format_items(f"{name!r} {reason}" for name, reason in dropped.items())
            raise WermError(
                f"No column is usable as a feature{': ' * bool(details)}{details}. Give columns "
                "that describe the rows."
            )
        is_used = np.array([name in used for name in numeric], bool)
        numbers = numbers if is_used.all() else numbers[:, is_used]
        coding = InputCoding.fit(numbers, level_codes, for_distances)
        calendars = {
            name: select_calendar_parts(numbers[:, index])
            for index, name in enumerate(filter(used.__contains__, numeric))
            if used[name].column_type == "date"
            and not (for_distances or is_duration(rows, list(specs).index(name)))
        }
        notations = {name: (spec.format, spec.unit) for name, spec in used.items()}
        return cls(
            names=list(frame),
            columns={name: spec.column_type for name, spec in used.items()},
            dropped=dropped,
            levels=levels,
            coding=coding._replace(for_regression=for_regression),
            missing_values=markers,
            case_sensitive=case_sensitive,
            notations={name: notation for name, notation in notations.items() if any(notation)},
            ranges=ranges[:, is_used],
            suspects=suspects,
            calendars=calendars,
            texts=texts,
        )

    @property
    def width(self) -> int:
        """The number of dense inputs."""
        calendar_width = 2 * sum(map(len, self.calendars.values()))
        return self.coding.width + calendar_width + sum(c.width for c in self.text_codings.values())

    @property
    def sparse_width(self) -> int:
        """The number of sparse inputs."""
        return len(self.terms)

    @cached_property
    def terms(self) -> list[str]:
        """The word or pair of words of each sparse input."""
        return [term for coding in self.text_codings.values() for term in coding.terms]

    @cached_property
    def dense_indices(self) -> dict[Hashable, np.ndarray]:
        """The indices of each used column's dense inputs."""
        numeric, coding = list(self.numeric_columns), self.coding
        widths = [
            *((name, 1) for name in numeric),
            *((numeric[index], 1) for index in coding.indicator_columns),
            *zip(self.levels, (inputs.max() + 1 for inputs in coding.level_inputs), strict=True),
            *((name, 2 * len(parts)) for name, parts in self.calendars.items()),
            *((name, text_coding.width) for name, text_coding in self.text_codings.items()),
        ]
        indices: dict[Hashable, list[int]] = {name: [] for name in self.columns}
        for index, name in enumerate(name for name, width in widths for _ in range(width)):
            indices[name].append(index)
        return {name: np.array(values) for name, values in indices.items()}

    @cached_property
    def sparse_indices(self) -> dict[Hashable, slice]:
        """The range of each text column's sparse inputs."""
        stops = np.cumsum([len(coding.terms) for coding in self.text_codings.values()]).tolist()
        return dict(zip(self.texts, map(slice, [0, *stops], stops), strict=True))

    @cached_property
    def text_codings(self) -> dict[Hashable, TextCoding]:
        """The encoding of each column of free text."""
        return {name: TextCoding(**state) for name, state in self.texts.items()}

    @property
    def rules(self) -> SpellingRules:
        """How the spellings of categories are compared."""
        return SpellingRules(self.missing_values, self.case_sensitive, self.marks)

    @cached_property
    def numeric_columns(self) -> dict[Hashable, ColumnSpec]:
        """The columns of numbers and dates, in the order of their inputs."""
        return {
            name: ColumnSpec(column_type, *self.notations.get(name, ()))
            for name, column_type in self.columns.items()
            if column_type in _NUMERIC_TYPES
        }

    def __call__(self, rows: Any) -> np.ndarray:
        """Return the `features` of `encode_rows`."""
        return self.encode_rows(rows).features

    def encode_rows(self, rows: Any, parsed: ParsedColumns | None = None) -> EncodedRows:
        """Encode rows.

        Args:
            rows: A data frame or an array. Its columns match the training columns by name, or by
                position if either side has no names.
            parsed: The result of `parse_rows`, if the caller has it.
        """
        numbers, codes = parsed or self.parse_rows(rows)
        features = self.coding(numbers, codes, self.width - self.coding.width)
        numeric = list(self.numeric_columns)
        for name, parts in self.calendars.items():
            seconds, indices = numbers[:, numeric.index(name)], self.dense_indices[name]
            features[:, indices[indices >= self.coding.width]] = encode_calendar_parts(
                seconds, parts
            )
        if not self.texts:
            return EncodedRows(features, None)
        from scipy.sparse import hstack

        blocks = []
        for name, column in self.factorize_texts(rows).items():
            inputs, tfidf = self.text_codings[name].encode_texts(*column, self.embed)
            features[:, self.dense_indices[name]] = inputs
            blocks.append(tfidf)
        return EncodedRows(features, hstack(blocks, "csr") if len(blocks) > 1 else blocks[0])

    def factorize_texts(self, rows: Any) -> dict[Hashable, tuple[np.ndarray, list[str]]]:
        """Return each text column's codes and distinct texts. A missing value is ""."""
        frame = self._align_columns(rows)
        return {name: _factorize_texts(frame[name], self.rules) for name in self.texts}

    def parse_rows(self, rows: Any) -> ParsedColumns:
        """Return the unscaled numbers, and each category's level indices (−1 if unseen)."""
        if self._is_numeric_array(rows):
            # For a few rows, building a data frame would take most of the time.
            return _mask_markers(rows[:, self._numeric_indices], self.missing_values), []
        frame = self._align_columns(rows)
        codes = [index.encode_column(frame[name]) for name, index in self._level_indices.items()]
        numbers = to_finite_array(parse_columns(frame, self.numeric_columns, self.missing_values))
        return _mask_markers(numbers, self.missing_values), codes

    def format_warnings(self, include_option: str | None) -> list[str]:
        """Describe the inferences that a user should check. See `format_issue_warnings`."""
        return format_issue_warnings(self.dropped, self.suspects, include_option)

    def format_notes(self, include_option: str) -> list[str]:
        """Return `format_warnings`, and describe the other dropped columns and merged levels."""
        notes = self.format_warnings(include_option) + format_issue_notes(self.dropped)
        if self.texts:
            notes.append(f"Read as free text: {format_items(map(repr, self.texts))}.")
        wide_columns = [name for name in self.levels if len(self.levels[name]) > MAX_ONE_HOT_WIDTH]
        if wide_columns:
            notes.append(
                f"At most the {MAX_ONE_HOT_WIDTH} most frequent values of "
                f"{format_items(map(repr, wide_columns))} are encoded separately."
            )
        return notes

    def save(self, directory: Path) -> None:
        """Write `PREPROCESSOR_FILE` in `directory`."""
        # Dictionaries are stored as pairs, since JSON would convert their keys to text.
        state = self.__getstate__().items()
        content = {key: list(v.items()) if isinstance(v, dict) else v for key, v in state}
        text = json.dumps(content, default=np.ndarray.tolist)
        write_atomic(directory / PREPROCESSOR_FILE, text + "\n")

    @classmethod
    def load(cls, directory: Path) -> "TabularPreprocessor":
        """Read the encoder that is stored in `directory`. Loading executes no stored code."""
        path = directory / PREPROCESSOR_FILE
        if not path.exists() and (directory / migrations.SKOPS_FILE).exists():
            return cls(**migrations.read_skops_preparation(directory))
        try:
            state = json.loads(path.read_bytes())
            for key in ("columns", "dropped", "levels", "notations", "suspects"):
                state[key] = dict(state[key])
            for key in ("calendars", "texts"):
                state[key] = dict(state.get(key, ()))
            centres, scales, indicator_columns, level_inputs, *flags = state["coding"]
            arrays = np.array(centres), np.array(scales), np.array(indicator_columns, int)
            state["coding"] = InputCoding(*arrays, list(map(np.array, level_inputs)), *flags)
            state["ranges"] = np.array(state["ranges"])
            state["missing_values"] = parse_missing_values(state["missing_values"])
            preprocessor = cls(**state | {"embed": None})
            _ = preprocessor.dense_indices  # raises if the fields are inconsistent
            return preprocessor
        except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
            raise WermError(f"{path} is missing or damaged ({error}). {RESTORE_RUN_HINT}") from None

    def __getstate__(self) -> dict[str, Any]:
        """Exclude the cached properties and the sentence model."""
        return {
            item.name: getattr(self, item.name) for item in fields(self) if item.name != "embed"
        }

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(calendars={}, texts={})
        vars(self).update(migrations.upgrade_preparation_state(state))

    @cached_property
    def _level_indices(self) -> dict[Hashable, LevelIndex]:
        return {name: LevelIndex(levels, self.rules) for name, levels in self.levels.items()}

    @cached_property
    def _numeric_indices(self) -> np.ndarray | slice:
        """The indices of `numeric_columns` in an array. A slice avoids a copy if all are used."""
        names = self._align_columns(np.empty((0, len(self.names)))).columns
        indices = names.get_indexer(list(self.numeric_columns))
        return slice(None) if indices.tolist() == list(range(len(self.names))) else indices

    def _is_numeric_array(self, rows: Any) -> bool:
        """Return whether `rows` is a valid array that needs no parsing."""
        if type(rows) is not np.ndarray or rows.shape[1:] != (len(self.names),):
            return False
        return (
            not (self.levels or self.texts)
            and rows.dtype.kind in "biuf"
            and not np.isinf(rows).any()
        )

    def _align_columns(self, rows: Any) -> pd.DataFrame:
        """Return `rows` as a data frame that has every used column. It may have others too."""
        frame = read_data_frame(rows, "X")
        names, default_names = frame.columns.tolist(), list(range(len(self.names)))
        is_positional = default_names in (names, self.names) and set(names) != set(self.names)
        if is_positional and len(names) == len(self.names):
            return frame.set_axis(pd.Index(self.names, tupleize_cols=False), axis=1)
        for name in self.columns:
            if name not in frame.columns:
                hint = format_suggestion(str(name), map(str, names), "Its columns are")
                raise WermError(f"X has no column {name!r}, which training used. {hint}")
        return frame


def fit_distance_encoder(
    rows: pd.DataFrame, sample: np.ndarray | slice = slice(None)
) -> TabularPreprocessor:
    """Fit the encoder for kernels and nearest neighbours, and warn about what it drops or merges.

    Args:
        rows: All rows in their original order, which is needed to detect a row counter.
        sample: The indices of the rows on which the scaling is fitted.
    """
    encoder = TabularPreprocessor.fit(rows, for_distances=True, sample=sample)
    messages = encoder.format_warnings(include_option=None)
    if encoder.width - encoder.coding.numeric_width >= MAX_ONE_HOT_WIDTH:
        level_counts = {name: len(levels) for name, levels in encoder.levels.items()}
        messages.append(
            f"The categories have {sum(level_counts.values()):,} levels, and only the "
            f"{MAX_ONE_HOT_WIDTH} most frequent are encoded separately. Merge levels, or drop a "
            f"column: {max(level_counts, key=level_counts.__getitem__)} has the most."
        )
    warn_caller(messages)
    return encoder


def _factorize_texts(column: pd.Series, rules: SpellingRules) -> tuple[np.ndarray, list[str]]:
    """Unlike in a category, a default missing-value marker such as N/A is always blank."""
    markers = DEFAULT_MISSING_VALUES if rules.missing_values is None else rules.missing_values
    return rules._replace(missing_values=markers).factorize(column)


def _validate_names(option: str, value: Any, names: Collection[Hashable]) -> set[Hashable]:
    selected = to_list(value)
    for name in selected:
        if name not in names:
            hint = format_suggestion(str(name), map(str, names))
            raise WermError(f"{option} names {name!r}, which is not among the features. {hint}")
    return set(selected)


def _mask_markers(numbers: np.ndarray, missing_values: tuple[str, ...] | None) -> np.ndarray:
    """Replace numeric missing-value markers, such as -999, with NaN."""
    for marker in missing_values or ():
        with suppress(ValueError):
            numbers = np.where(numbers == float(marker), np.nan, numbers)
    return numbers
