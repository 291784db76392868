"""Reject a target sample whose rows do not count equally: a frequency table, or weighted rows."""

import math
import re
from collections.abc import Collection, Hashable

import pandas as pd

from werm.errors import WermError
from werm.preprocessing.screening import normalize_name

_FREQUENCY_NAME = re.compile(
    r"(count|freq|frequency|n|pct|percent|percentage|pop|population|prop|proportion|total)s?"
)
# In any locale's notation.
_NUMBER_PATTERN = r"\s*\.?\d[\d\s.,'’]*([eE][+-]?\d+)?%?"


def validate_target_sample(
    target: pd.DataFrame,
    sample_columns: Collection[Hashable],
    weight_columns: Collection[Hashable],
    source: str,
) -> None:
    """Raise `WermError` unless each row of `target` can stand for one member of the population.

    Args:
        target: All columns of the target sample, parsed or as text.
        sample_columns: The columns of `target` that the sample has too.
        weight_columns: The names of the sample's design weights.
        source: The name of `target` in messages.
    """
    for name in weight_columns:
        if name in target and target[name].nunique() > 1:
            raise WermError(
                f"{source} has unequal weights in the column {name!r}, but the rows of a target "
                "sample count equally. Give its weighted margins as the target instead, or remove "
                "the column if these weights do not apply to it."
            )
    if (name := _find_frequency_column(target, sample_columns)) is not None:
        raise WermError(
            f"{source} looks like a table of counts or proportions in the column {name!r}, but a "
            "target sample has one row for each member of the population. Give it as --target, as "
            "dataset.target, or in Python as a dictionary of margins. If its rows are members, "
            "remove that column."
        )


def _find_frequency_column(
    target: pd.DataFrame, sample_columns: Collection[Hashable]
) -> Hashable | None:
    """Return a numeric column that the sample lacks, if the other columns list distinct cells."""
    extra_names = [name for name in target if name not in sample_columns]
    for name in extra_names:
        if normalize_name(name) == "share":
            return name
    numeric_names = [name for name in extra_names if _is_numeric(target[name])]
    keys = target.drop(columns=numeric_names)
    if not numeric_names or keys.empty or keys.duplicated().any():
        return None
    if len(numeric_names) == 1 and _FREQUENCY_NAME.fullmatch(
        normalize_name(numeric_names[0]) or ""
    ):
        return numeric_names[0]
    # Independent rows would repeat a cell long before they fill half of all cells.
    level_counts = keys.nunique(dropna=False).to_dict()
    is_discrete = all(
        count <= len(keys) / 2 or not _is_numeric(keys[name])
        for name, count in level_counts.items()
    )
    is_dense = 2 * len(keys) > math.prod(level_counts.values())
    return numeric_names[0] if is_discrete and is_dense else None


def _is_numeric(column: pd.Series) -> bool:
    if column.dtype.kind in "iuf":
        return True
    cells = column.dropna().head(100).astype(str)
    return bool(cells.str.fullmatch(_NUMBER_PATTERN).mean() > 0.5)
