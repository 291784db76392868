"""The type of a table's column, and the notation of its text."""

from typing import Literal, NamedTuple

ColumnType = Literal["number", "date", "category", "text"]


class ColumnSpec(NamedTuple):
    """How to parse a column. `columns.json` stores the fields by position.

    Attributes:
        column_type: "number", "date" or "category". A file's text is read as a category, and
            only `TabularPreprocessor.columns` has "text".
        format: The decimal mark ("point" or "comma") or the date order ("day first" or
            "month first"). Empty if the cells do not determine it.
        unit: A unit such as %, € or kg, in lower case.
    """

    column_type: ColumnType
    format: str = ""
    unit: str = ""

    @property
    def notation(self) -> str:
        """`format`, or a default if the cells do not determine it. Empty for a category."""
        return self.format or {"number": "point", "date": "day first"}.get(self.column_type, "")
