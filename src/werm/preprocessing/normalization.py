"""Normalisation of text values: letter case, whitespace, flags and missing-value markers."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Mapping
from functools import cache

from werm.errors import WermError
from werm.utils.messages import format_items

# Ignored at the end of a value. "+" is not among them, since A+ and A are different categories.
TRAILING_MARKS = ".,; \t\u00a0"
# In lower case. "None" and "-" are not listed, since they are often a category or a class.
DEFAULT_MISSING_VALUES = ("na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "\\n", "?")

_FLAG_VALUES = {
    **dict.fromkeys(["1", "true", "t", "yes", "y"], True),
    **dict.fromkeys(["0", "-1", "−1", "false", "f", "no", "n", ""], False),
}
_INTEGER_CODE = re.compile(r"0*(\d+)(\.0+)?")
_COMMON_SPELLING_COUNT = 10


def normalize_text(text: str, case_sensitive: bool = False) -> str:
    """Normalise whitespace, the Unicode form and, unless `case_sensitive`, letter case."""
    text = unicodedata.normalize("NFKC", text)
    return " ".join((text if case_sensitive else text.casefold()).split())


def normalize_category(text: str, marks: str = TRAILING_MARKS, case_sensitive: bool = False) -> str:
    """Return a key that is equal for all spellings of one category.

    Beyond `normalize_text`, the codes 07, 7 and 7.0 get one key, since spreadsheets remove leading
    zeros and data frames convert integers to floats.

    Args:
        text: A spelling of the category.
        marks: Characters to remove from the end of `text`.
        case_sensitive: Whether to preserve letter case.
    """
    normalized = normalize_text(text.rstrip(marks) or text, case_sensitive)
    return code[1] if (code := _INTEGER_CODE.fullmatch(normalized)) else normalized


def parse_flag(word: str) -> bool | None:
    """Return the truth value of a lower-case word such as "yes" or "0", or None if it has none."""
    return _FLAG_VALUES.get(word)


def is_missing(text: str, missing_values: Collection[str] | None = None) -> bool:
    """Return whether `text` is blank or a missing-value marker, in any letter case.

    Args:
        text: A cell.
        missing_values: Replaces `DEFAULT_MISSING_VALUES`. The marker -999 also matches -999.0.
    """
    text = text.strip().lower()
    if missing_values is None:
        return not text or text in DEFAULT_MISSING_VALUES
    return not text or text.removesuffix(".0") in _normalize_markers(tuple(missing_values))


def require_unambiguous_case(counts: Mapping[str, int], subject: str, option: str) -> None:
    """Raise if a value has several common spellings that differ only in letter case.

    A spelling is common with 10 rows, or with 2 rows and a tenth of the most frequent spelling's.
    Flags are exempt; single letters such as T and t count as flags only if all values do.

    Args:
        counts: The row count of each spelling.
        subject: A description of the column, which begins the error message.
        option: The name of the option that resolves the ambiguity.
    """
    variants: dict[str, dict[str, int]] = defaultdict(lambda: defaultdict(int))
    for text, count in counts.items():
        if not is_missing(text):
            cased_key = normalize_category(text, case_sensitive=True)
            variants[normalize_category(text)][cased_key] += count
    for key, spellings in variants.items():
        min_count = min(_COMMON_SPELLING_COUNT, max(2, max(spellings.values()) / 10))
        common = [f"{text!r} ({n:,} rows)" for text, n in spellings.items() if n >= min_count]
        if len(common) > 1 and None in map(parse_flag, [key] if len(key) > 1 else variants):
            raise WermError(
                f"{subject} has {format_items(common)}, which differ only in letter case. Set "
                f"{option}=true if they are different values, or {option}=false to merge them."
            )


@cache
def _normalize_markers(markers: tuple[str, ...]) -> frozenset[str]:
    return frozenset(marker.strip().lower().removesuffix(".0") for marker in markers)
