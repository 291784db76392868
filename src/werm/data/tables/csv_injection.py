"""Detect and escape text that a spreadsheet would evaluate as a formula."""

import re
from pathlib import Path


def is_formula(text: str) -> bool:
    """Return whether a spreadsheet could evaluate a cell that holds `text`."""
    return bool(re.match(r"\s*[=+\-@]|[\t\r]", text))


def escape_formula(text: str, output: Path) -> str:
    """Prefix a formula with an apostrophe, unless it is a signed number or `output` is Parquet."""
    is_safe = output.suffix.lower() == ".parquet" or re.fullmatch(r"[-+]?\d+(\.\d+)?", text)
    return f"'{text}" if is_formula(text) and not is_safe else text
