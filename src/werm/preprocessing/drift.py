"""Report how new rows differ from the rows that a `TabularPreprocessor` was fitted on."""

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from werm.preprocessing.coding import compute_ranges
from werm.preprocessing.encoder import EncodedRows, TabularPreprocessor
from werm.preprocessing.levels import UNSEEN
from werm.preprocessing.validation import warn_caller

# Heavy tails put a few new rows far beyond any training range.
_MIN_FAR_PROPORTION = 0.01
# With fewer rows, most may lie just outside the range by chance.
_MIN_OUTSIDE_COUNT = 10
# A Python warning is reserved for drift that affects much of a batch.
_MIN_WARNING_PROPORTION = 0.2


class DriftMonitor:
    """Encodes blocks of rows, and counts their unseen, missing and out-of-range values."""

    def __init__(self, preprocessor: TabularPreprocessor) -> None:
        self._preprocessor = preprocessor
        self._row_count = 0
        self._unseen_counts = Counter[Hashable]()
        self._wordless_counts = Counter[Hashable]()
        # These three are keyed by the index of a numeric column.
        self._missing_counts = Counter[int]()
        self._outside_counts = Counter[int]()
        self._far_counts = Counter[int]()

    def encode_batch(self, rows: Any) -> EncodedRows:
        """Return the preprocessor's inputs for `rows`, and add the rows to the counts."""
        preprocessor = self._preprocessor
        numbers, codes = preprocessor.parse_rows(rows)
        self._row_count += len(numbers)
        for name, column in zip(preprocessor.levels, codes, strict=True):
            self._unseen_counts[name] += int(np.count_nonzero(column == UNSEEN))
        if (is_missing := np.isnan(numbers)).any():
            is_missing[:, preprocessor.coding.indicator_columns] = False
            self._missing_counts.update(dict(enumerate(is_missing.sum(axis=0).tolist())))
        if preprocessor.ranges is not None:
            self._count_outside(numbers, *preprocessor.ranges)
        encoded = preprocessor.encode_rows(rows, (numbers, codes))
        if encoded.sparse is not None:
            for name, indices in preprocessor.sparse_indices.items():
                is_word = np.zeros(preprocessor.sparse_width, np.float32)
                is_word[indices] = preprocessor.text_codings[name].is_word
                self._wordless_counts[name] += int(np.count_nonzero(encoded.sparse @ is_word == 0))
        return encoded

    def format_messages(self, min_proportion: float = 0) -> Iterator[str]:
        """Describe each problem that affects at least `min_proportion` of the rows so far."""
        for count, description in self._list_problems():
            if count and (proportion := count / self._row_count) >= min_proportion:
                yield f"{count:,} of {self._row_count:,} rows ({proportion:.1%}) have {description}"

    def _count_outside(self, numbers: np.ndarray, minima: np.ndarray, maxima: np.ndarray) -> None:
        new_minima, new_maxima = compute_ranges(numbers.astype(float, copy=False))
        for index in np.flatnonzero((new_minima < minima) | (new_maxima > maxima)).tolist():
            values = numbers[:, index]
            distances = np.fmax(minima[index] - values, values - maxima[index])
            self._outside_counts[index] += int(np.count_nonzero(distances > 0))
            is_far = distances > maxima[index] - minima[index]
            self._far_counts[index] += int(np.count_nonzero(is_far))

    def _list_problems(self) -> Iterator[tuple[int, str]]:
        for name, count in self._unseen_counts.items():
            consequence = "It is encoded as none of the frequent values."
            yield count, f"a value of {name!r} that training never saw. {consequence}"
        for name, count in self._wordless_counts.items():
            # If training had blanks, only a batch that has far more of them is unusual.
            expected = self._preprocessor.text_codings[name].blank_proportion
            is_excess = count >= _MIN_OUTSIDE_COUNT and count > (1 + expected) / 2 * self._row_count
            if is_excess or not expected:
                yield count, f"a text in {name!r} that is blank, or has no word that training saw."
        names = list(self._preprocessor.numeric_columns)
        for index, count in self._missing_counts.items():
            consequence = "The training median is imputed."
            yield count, f"no {names[index]!r}, which every training row had. {consequence}"
        for index, count in self._outside_counts.items():
            # A smaller unit moves all values out of the range, but none by more than its width.
            if count >= _MIN_OUTSIDE_COUNT and count > self._row_count / 2:
                yield count, self._describe_range(index, names[index], "outside")
            elif self._far_counts[index] >= _MIN_FAR_PROPORTION * self._row_count:
                description = self._describe_range(index, names[index], "far outside")
                yield self._far_counts[index], description

    def _describe_range(self, index: int, name: Hashable, relation: str) -> str:
        assert self._preprocessor.ranges is not None
        extremes = self._preprocessor.ranges[:, index]
        if self._preprocessor.columns[name] == "date":
            (low, high), hint = extremes.astype("datetime64[s]"), ""
        else:
            low, high = (f"{extreme:,.6g}" for extreme in extremes)
            hint = " Check its unit."
        return (
            f"a value of {name!r} {relation} its training range, {low} to {high}. "
            f"Their predictions are extrapolations.{hint}"
        )


def encode_new_batch(preprocessor: TabularPreprocessor, rows: Any) -> EncodedRows:
    """Encode `rows`, and warn about each problem that affects a fifth of them."""
    monitor = DriftMonitor(preprocessor)
    inputs = monitor.encode_batch(rows)
    warn_caller(monitor.format_messages(_MIN_WARNING_PROPORTION))
    return inputs
