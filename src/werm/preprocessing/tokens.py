"""Split free text into terms. Stored encoders depend on this, so its results must not change."""

import re
from itertools import pairwise

from werm.preprocessing.normalization import normalize_text

# Thai, Lao, Myanmar, Khmer, kana and Han, which are written without spaces between words.
UNSPACED_SCRIPTS = (
    "\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3040-\u30ff\u3400-\u9fff\U00020000-\U0003ffff"
)
# `\w` excludes the combining marks of Latin, Hebrew, Arabic and the Indic scripts.
_MARKS = "\u0300-\u036f\u0591-\u05bd\u064b-\u065f\u0900-\u0963\u0980-\u0dff"
_WORD_CHARACTER = rf"[^\W{UNSPACED_SCRIPTS}]"
WORD_PATTERN = rf"(?:{_WORD_CHARACTER}|[{_MARKS}])++"

_MAILBOX_CHARACTER, _DOMAIN_LABEL = rf"(?:{_WORD_CHARACTER}|[.+-])", rf"(?:{_WORD_CHARACTER}|-)+"
# Contact details and account numbers are replaced, so that no vocabulary stores them.
_PRIVATE_VALUE = re.compile(
    r"(?P<url>(?:https?://|www\.)[!-~]+)"
    rf"|(?P<email>(?<!{_MAILBOX_CHARACTER}){_MAILBOX_CHARACTER}++"
    rf"@{_DOMAIN_LABEL}(?:\.{_DOMAIN_LABEL})+)"
    r"|(?P<number>\d(?:[ .()/-]{0,2}\d){6,}|\d{5,})"
)
# Editors and phones substitute these while typing.
_TYPOGRAPHIC_MARKS = str.maketrans("‘’“”–—", "''\"\"--")
_TOKEN = re.compile(rf"{WORD_PATTERN}|<(?:url|email|number)>|\S")


def extract_terms(text: str) -> list[str]:
    """Return the tokens of `text` in lower case, followed by each pair of adjacent tokens.

    A token is a word, a punctuation mark, an emoji, or one character of an unspaced script.
    """
    text = normalize_text(text).translate(_TYPOGRAPHIC_MARKS)
    tokens = _TOKEN.findall(_PRIVATE_VALUE.sub(_format_placeholder, text))
    return tokens + list(map(" ".join, pairwise(tokens)))


def _format_placeholder(match: re.Match[str]) -> str:
    return f"<{match.lastgroup}>"
