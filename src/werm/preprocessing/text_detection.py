"""Distinguish free text from categories, and from names, addresses and codes."""

import re
from collections.abc import Collection, Hashable
from typing import Any

import numpy as np
import pandas as pd

from werm.preprocessing.levels import SpellingRules
from werm.preprocessing.screening import (
    MAX_LEVEL_COUNT,
    has_entity_key_name,
    has_row_id_name,
    normalize_name,
)
from werm.preprocessing.tokens import UNSPACED_SCRIPTS, WORD_PATTERN

_MIN_DISTINCT_COUNT = 20
# With fewer distinct values for each filled cell, one-hot encoding can learn from them.
_MIN_DISTINCT_PROPORTION = 0.25
_SAMPLE_SIZE = 300
_MAX_INSPECTED_LENGTH = 1000
# The mean word counts that indicate text: under a name such as "comment", in mostly lower case,
# and in any case. Personal names are capitalised and shorter.
_MIN_WORDS_IF_NAMED, _MIN_WORDS_IF_LOWER_CASE, _MIN_WORDS = 1.5, 3.5, 6
# Lists of names and postal addresses have more matches of `_NAME_SEPARATOR` for each word.
_MAX_SEPARATOR_PROPORTION = 0.2
# Short capitalised cells are addresses or codes if this proportion of them has a digit.
_MAX_NUMBERED_PROPORTION = 0.9
_MAX_ADDRESS_WORDS = 14

# These two match the result of `normalize_name`.
_TEXT_NAME = re.compile(
    r"(.* )?(abstract|body|comment|complaint|description|feedback|headline|message|narrative|note"
    r"|remark|review|sentence|summary|text|tweet)s?( \d+)?"
)
_CONTACT_NAME = re.compile(r"\b(\w*name|addr|\w*address|adresse|street)(e?s)?\d*\b")
_NAME_SEPARATOR = re.compile(r"[,;&]|\b(and|mr|mrs|ms)\b", re.IGNORECASE)
# The words of a date, which may be under a name such as "last review".
_CALENDAR_WORD = re.compile(
    r"(jan|feb)(r?uary)?|mar(ch)?|apr(il)?|may|june?|july?|aug(ust)?|oct(ober)?|sept?"
    r"|(septem|novem|decem)ber|nov|dec|(mon|tues?|wed(nes)?|thu(rs)?|fri|sat(ur)?|sun)(day)?"
    r"|[ap]m|utc|gmt",
    re.IGNORECASE,
)
_UNSPACED_CHARACTER = re.compile(f"[{UNSPACED_SCRIPTS}]")
# A word stands between spaces, unlike the parts of a URL, an e-mail address, a path or a code.
_WORD = re.compile(
    rf"(?<!\S)[\"'(“‘«¿¡#]*(?!\S*[\d_])({WORD_PATTERN})(?:['’-]{WORD_PATTERN})?[^\w\s]*(?!\S)"
)
_ADDRESS = re.compile(
    r"\b(street|st|road|rd|avenue|ave|lane|ln|drive|dr|boulevard|blvd|way|court|ct|place|suite|apt"
    r"|flat|rue|via|calle|avenida|rua|улица|ул)\b|(straße|strasse|str\.|straat|gatan)|[号丁番]",
    re.IGNORECASE,
)


def find_text_columns(
    frame: pd.DataFrame, rules: SpellingRules, categories: Collection[Hashable] | None = None
) -> list[Hashable]:
    """Return the columns of free text.

    Args:
        frame: The rows, from `read_data_frame`.
        rules: How missing values are spelled.
        categories: The columns that are declared categorical. By default, those with that dtype.
    """
    categories = list(frame.select_dtypes("category")) if categories is None else categories
    return [
        name
        for name, dtype in frame.dtypes.items()
        if dtype.kind in "OU" and name not in categories and _is_text(name, frame[name], rules)
    ]


def wrap_text_column(X: Any) -> Any:
    """Return a one-dimensional sequence of strings as a table of one column, and else `X`."""
    is_vector = isinstance(X, list | tuple) or getattr(X, "ndim", None) == 1
    if not is_vector or pd.api.types.infer_dtype(pd.Series(X, dtype=object).dropna()) != "string":
        return X
    return np.array(X, object)[:, None]


def _is_text(name: Hashable, column: pd.Series, rules: SpellingRules) -> bool:
    words = normalize_name(name) or ""
    is_key = bool(words) and (has_row_id_name(name) or has_entity_key_name(name))
    # "subject" names a person, or the subject of a message.
    if is_key and words != "subject":
        return False
    has_text_name = bool(_TEXT_NAME.fullmatch(words))
    if _CONTACT_NAME.search(words) and not has_text_name:
        return False
    counts = column.value_counts(sort=False)
    counts = counts[counts > 0]
    # A frequent value is a placeholder, such as a blank or "no comment".
    rare_counts = counts[counts <= len(column) / _MIN_DISTINCT_COUNT]
    min_count = min(_MIN_DISTINCT_PROPORTION * rare_counts.sum(), MAX_LEVEL_COUNT)
    if len(rare_counts) < max(_MIN_DISTINCT_COUNT, min_count):
        return False
    indices = np.random.default_rng(0).permutation(len(rare_counts))[:_SAMPLE_SIZE]
    _, texts = rules.factorize(rare_counts.index[indices].to_series())
    cells = [text[:_MAX_INSPECTED_LENGTH] for text in texts if text]
    return bool(cells) and _is_prose(cells, has_text_name)


def _is_prose(cells: list[str], has_text_name: bool) -> bool:
    joined = " ".join(cells)
    words = [word for word in _WORD.findall(joined) if not _CALENDAR_WORD.fullmatch(word)]
    # A word of an unspaced script has about two characters.
    word_count = len(words) + len(_UNSPACED_CHARACTER.findall(joined)) / 2
    mean_count = word_count / len(cells)
    if has_text_name:
        return mean_count >= _MIN_WORDS_IF_NAMED
    is_short = mean_count < _MAX_ADDRESS_WORDS
    numbered = [cell for cell in cells if re.search(r"\d", cell)]
    if is_short and sum(bool(_ADDRESS.search(cell)) for cell in numbered) > len(cells) / 2:
        return False
    if sum(map(str.islower, words)) > word_count / 2:
        return mean_count >= _MIN_WORDS_IF_LOWER_CASE
    if is_short and len(numbered) > _MAX_NUMBERED_PROPORTION * len(cells):
        return False
    separator_count = len(_NAME_SEPARATOR.findall(joined))
    return mean_count >= _MIN_WORDS and separator_count < _MAX_SEPARATOR_PROPORTION * word_count
