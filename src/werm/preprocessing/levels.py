"""Map the spellings in a categorical column to levels.

A spelling that is frequent enough for a separate input is a level. A rare or unseen spelling falls
back to the level that it matches after normalisation, if there is exactly one.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from werm.preprocessing.coding import get_min_level_count
from werm.preprocessing.normalization import (
    TRAILING_MARKS,
    is_missing,
    normalize_category,
    normalize_text,
)

UNSEEN = -1
# Fewer than `parse_flag` accepts: in a feature column, T, F, N and -1 are often categories.
_FLAG_SYNONYMS = {"true": "1", "yes": "1", "false": "0", "no": "0"}


class SpellingRules(NamedTuple):
    """How spellings are compared.

    Attributes:
        missing_values: Markers that are merged with the blank level. With None, the default
            markers only fall back to it, since a frequent NA may be a category.
        case_sensitive: True never merges case variants, None merges rare ones, and False all.
        marks: Trailing characters that normalisation removes.
    """

    missing_values: tuple[str, ...] | None = None
    case_sensitive: bool | None = None
    marks: str = TRAILING_MARKS

    def factorize(self, column: pd.Series) -> tuple[np.ndarray, list[str]]:
        """Return each row's code and the distinct trimmed spellings. A missing value is ""."""
        codes, values = pd.factorize(column, use_na_sentinel=False)
        cells = zip(values, pd.isna(values), strict=True)
        texts = ["" if is_null else str(value).strip() for value, is_null in cells]
        if self.missing_values:
            texts = ["" if is_missing(text, self.missing_values) else text for text in texts]
        merged_codes, spellings = pd.factorize(np.array(texts, object))
        return merged_codes[codes], spellings.tolist()

    def fold_case(self, spelling: str) -> str:
        """Normalise whitespace and, unless `case_sensitive`, letter case."""
        return normalize_text(spelling, bool(self.case_sensitive))

    def normalize(self, spelling: str) -> str:
        """Apply `normalize_category`, and unify the spellings of flags and of missing values."""
        if is_missing(spelling, self.missing_values):
            return ""
        text = normalize_category(spelling, self.marks, bool(self.case_sensitive))
        return _FLAG_SYNONYMS.get(text.lower(), text)


class LevelIndex:
    """A lookup from spellings to the indices of `levels`, under `rules`."""

    def __init__(self, levels: Sequence[str], rules: SpellingRules) -> None:
        self._rules = rules
        self._indices = {level: index for index, level in enumerate(levels)}

    def find_level(self, spelling: str) -> int:
        """Return the index of the exact or the only normalised match, or `UNSEEN`."""
        if spelling in self._indices:
            return self._indices[spelling]
        for get_key, indices in self._fallbacks:
            if (key := get_key(spelling)) in indices:
                return indices[key]
        return UNSEEN

    def encode_column(self, column: pd.Series) -> np.ndarray:
        """Return each row's level index, or `UNSEEN`."""
        codes, spellings = self._rules.factorize(column)
        return np.array([self.find_level(spelling) for spelling in spellings], int)[codes]

    @cached_property
    def _fallbacks(self) -> list[tuple[Callable[[str], str], dict[str, int]]]:
        """Key functions, the strictest first, with their lookups. An ambiguous key is `UNSEEN`."""
        fallbacks: list[tuple[Callable[[str], str], dict[str, int]]] = []
        for get_key in (self._rules.fold_case, self._rules.normalize):
            indices: dict[str, int] = {}
            for level, index in self._indices.items():
                key = get_key(level)
                indices[key] = UNSEEN if key in indices else index
            fallbacks.append((get_key, indices))
        return fallbacks


def fit_levels(
    codes: np.ndarray, spellings: list[str], rules: SpellingRules
) -> tuple[np.ndarray, list[str]]:
    """Merge the spellings of a training column into levels.

    Args:
        codes: Each row's index into `spellings`, from `rules.factorize`.
        spellings: The distinct spellings, from `rules.factorize`.
        rules: How spellings are compared.

    Returns:
        Each row's level index, and the levels, sorted by their normalised form.
    """
    counts = np.bincount(codes, minlength=len(spellings))
    is_frequent = counts >= max(2, get_min_level_count(len(codes)))
    variants = defaultdict(list)
    for code in np.argsort(-counts, kind="stable").tolist():
        variants[rules.normalize(spellings[code])].append(code)

    levels: list[str] = []
    level_indices = np.empty(len(spellings), int)
    for key, group in sorted(variants.items()):
        if len(group) == 1 or not is_frequent[group[1]] or rules.case_sensitive is False:
            level_indices[group] = len(levels)
            levels.append(spellings[group[0]] if key else "")
            continue
        frequent = sorted(spellings[code] for code in group if is_frequent[code])
        index, first_index = LevelIndex(frequent, rules), len(levels)
        levels += frequent
        for code in sorted(group, key=spellings.__getitem__):
            if (match := index.find_level(spellings[code])) == UNSEEN:
                level_indices[code] = len(levels)
                levels.append(spellings[code])
            else:
                level_indices[code] = first_index + match
    return level_indices[codes], levels
