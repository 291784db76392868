"""Combine two samples of rows into one data frame with the same columns and spellings."""

from typing import Any

import numpy as np
import pandas as pd

from werm.errors import WermError
from werm.preprocessing.levels import UNSEEN, LevelIndex, SpellingRules, fit_levels
from werm.preprocessing.validation import read_data_frame, read_flags
from werm.utils.messages import format_items

MIN_PU_ROW_COUNT = 10


def read_pu_sample(X: Any, labeled: Any, positives: Any) -> tuple[pd.DataFrame, np.ndarray]:
    """Read positive and unlabelled rows. Exactly one of `labeled` and `positives` must be given.

    Args:
        X: A data frame or an array of rows.
        labeled: For each row of `X`, whether it is a labelled positive.
        positives: A separate sample of positives, with the columns of `X`.

    Returns:
        The rows of `X` followed by those of `positives`, and a mask of the labelled positives.
    """
    if (labeled is None) == (positives is None):
        raise WermError(
            "Give the known positives once: as `labeled`, a flag for each row of X, or as "
            "`positives`, a separate sample of rows."
        )
    rows = read_data_frame(X, "X")
    if positives is None:
        flags = read_flags(labeled, "labeled")
        if len(flags) != len(rows):
            raise WermError(
                f"X has {len(rows):,} rows and labeled has {len(flags):,}. Give one flag for each "
                "row, or pass a separate sample as `positives`."
            )
        return rows, flags
    positive_rows = read_data_frame(positives, "positives")
    positive_rows = align_spellings(align_columns(positive_rows, rows.columns, "positives"), rows)
    combined = concatenate_frames(rows, positive_rows)
    return combined, np.arange(len(combined)) >= len(rows)


def require_min_pu_rows(flags: np.ndarray) -> None:
    """Raise unless the mask `flags` has `MIN_PU_ROW_COUNT` positives and as many other rows."""
    counts = {"known positives": flags.sum(), "other rows": (~flags).sum()}
    require_min_rows(counts, MIN_PU_ROW_COUNT)


def require_min_rows(counts: dict[str, int], min_count: int) -> None:
    """Raise if a sample has fewer than `min_count` rows. `counts` is {description: row count}."""
    if min(counts.values()) < min_count:
        sizes = " and ".join(f"{count:,} {name}" for name, count in counts.items())
        raise WermError(
            f"There are {sizes}, too few to compare. Give at least {min_count} of each."
        )


def align_columns(frame: pd.DataFrame, columns: pd.Index, name: str) -> pd.DataFrame:
    """Return the second sample with the columns of `X`, in their order.

    Args:
        frame: The second sample.
        columns: The columns of `X`. They match by name, or by position if either side has no names.
        name: The second sample's argument name, for error messages.
    """
    is_unnamed = any(isinstance(index, pd.RangeIndex) for index in (columns, frame.columns))
    if is_unnamed and len(frame.columns) == len(columns):
        return frame.set_axis(columns, axis=1)
    if unmatched := set(columns) ^ set(frame.columns):
        names = format_items(sorted(map(str, unmatched)))
        raise WermError(
            f"Only one of X and {name} has the column {names}. Give both the same columns."
        )
    return frame[columns]


def align_spellings(
    rows: pd.DataFrame, reference: pd.DataFrame, rules: SpellingRules | None = None
) -> pd.DataFrame:
    """Return `rows` with each category spelled as its match in `reference`, if it has one.

    Call it before two samples are encoded together. Otherwise a sample that writes NORTH for North
    gets a separate input, which reveals the sample that a row came from.

    Args:
        rows: The second sample, with the columns of `reference`.
        reference: The first sample.
        rules: How spellings are compared. None selects the defaults.
    """
    rules, aligned = rules or SpellingRules(), rows.copy(deep=False)
    for name in [name for name, dtype in reference.dtypes.items() if dtype.kind == "O"]:
        codes, spellings = rules.factorize(rows[name])
        reference_codes, reference_spellings = rules.factorize(reference[name])
        if not (unknown := set(spellings).difference(reference_spellings)):
            continue
        _, levels = fit_levels(reference_codes, reference_spellings, rules)
        index = LevelIndex(levels, rules)
        matches = {text: levels[i] for text in unknown if (i := index.find_level(text)) != UNSEEN}
        if matches:
            values = np.array([matches.get(text, text) for text in spellings], object)[codes]
            is_categorical = isinstance(rows[name].dtype, pd.CategoricalDtype)
            aligned[name] = pd.Categorical(values) if is_categorical else values
    return aligned


def concatenate_frames(*frames: pd.DataFrame) -> pd.DataFrame:
    """Concatenate rows. Unlike in `pd.concat`, columns with different levels stay categorical."""
    combined = pd.concat(frames, ignore_index=True)
    for frame in frames:
        for name in frame.select_dtypes("category"):
            combined[name] = combined[name].astype("category")
    return combined
