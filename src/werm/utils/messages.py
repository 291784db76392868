"""Formatting shared by error and log messages."""

import difflib
from collections.abc import Iterable


def format_items(items: Iterable[object], max_count: int = 8) -> str:
    """Join the first `max_count` items with commas, and count the rest: `a, b and 3 more`."""
    names = [str(item) for item in items]
    remainder = f" and {len(names) - max_count} more" if len(names) > max_count else ""
    return ", ".join(names[:max_count]) + remainder


def format_suggestion(word: str, known: Iterable[str], list_prefix: str = "Choose from") -> str:
    """Return a sentence with the `known` names closest to `word`, or all if none is close."""
    known = sorted(known)
    if matches := difflib.get_close_matches(word, known, n=3, cutoff=0.7):
        return f"Did you mean {' or '.join(matches)}?"
    return f"{list_prefix} {format_items(known, 40)}."


def summarize_error(error: BaseException) -> str:
    """Return the start of a library's error message on one line, to quote in another message."""
    return " ".join(str(error).split())[:160] or type(error).__name__
