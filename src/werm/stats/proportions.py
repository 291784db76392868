"""Population proportions that the user provides: the class prior and target proportions."""

from collections.abc import Mapping, Sequence
from typing import SupportsFloat

import numpy as np

from werm.errors import WermError
from werm.utils.messages import format_items

PRIOR_DEFINITION = "the proportion of positives in the whole population, labelled or not"
# Published proportions are rounded.
SUM_TOLERANCE = 0.02

_COUNT_TOLERANCE = 0.005
# Shares with a total up to this are a ratio, such as 3 to 7.
_MAX_RATIO_TOTAL = 10


def validate_prior(prior: float, labelled_proportion: float = 0.0) -> float:
    """Return `prior` if it lies in (0, 1) and is consistent with the labels.

    Args:
        prior: The class prior π.
        labelled_proportion: The proportion of rows labelled positive, which bounds π from below.
    """
    if not 0 < prior < 1:
        hint = f" For {prior:g}%, write {prior / 100:g}." if 1 < prior < 100 else ""
        raise WermError(
            f"The prior is {prior:g}, but it is {PRIOR_DEFINITION}: give a number strictly between "
            f"0 and 1.{hint}"
        )
    if prior < labelled_proportion * (1 - 1e-9):
        raise WermError(
            f"The prior is {prior:g}, but it is {PRIOR_DEFINITION}, and {labelled_proportion:.3g} "
            "of the rows are already labelled positive: give at least that."
        )
    return prior


def parse_prior(prior: object, labelled_proportion: float = 0.0) -> float:
    """Convert a number or a `PriorEstimate` to a float, and apply `validate_prior`."""
    if not isinstance(prior, SupportsFloat):
        raise WermError(f"The prior is {prior!r}. Give a number, or estimate_prior's result.")
    return validate_prior(float(prior), labelled_proportion)


def compute_proportion_ratios(
    counts: np.ndarray,
    shares: np.ndarray,
    names: Sequence[object],
    noun: str,
    split: str = "training",
) -> np.ndarray:
    """Divide each level's target proportion by its proportion of the sample.

    Args:
        counts: The number or total weight of the rows of each class or stratum, shape (levels,).
        shares: The target proportions, up to a common factor, shape (levels,).
        names: The name of each level, for error messages.
        noun: "class" or "stratum", for error messages.
        split: The name of the sample, for error messages.

    Returns:
        The ratios p/p′, shape (levels,).

    Raises:
        WermError: If a level has a positive target proportion and no row.
    """
    proportions = shares / shares.sum()
    if absent := np.flatnonzero((counts == 0) & (proportions > 0)).tolist():
        levels = format_items(f"{names[i]!r} ({proportions[i]:.2%})" for i in absent)
        raise WermError(
            f"No {split} row has the {noun} {levels}, so no weights can represent "
            f"{proportions[absent].sum():.2%} of the target. Add such rows, merge each with "
            f"another {noun}, or give it a target proportion of 0."
        )
    return proportions * counts.sum() / np.where(counts > 0, counts, 1)


def require_consistent_totals(totals: Mapping[str, float]) -> None:
    """Raise unless several margins can describe one population.

    A total near 1 or 100 is that of fractions or percentages. Other totals are counts, which must
    agree with each other, and be too large to be fractions or percentages with a level missing.

    Args:
        totals: The sum of each variable's proportions or counts.
    """
    scales = {
        name: scale
        for name, total in totals.items()
        for scale in (1, 100)
        if abs(total / scale - 1) <= SUM_TOLERANCE
    }
    if not (counts := [total for name, total in totals.items() if name not in scales]):
        return
    min_count = 2 * max(scales.values(), default=0)
    if max(counts) > (1 + _COUNT_TOLERANCE) * min(counts) or min(counts) <= min_count:
        names = sorted(totals, key=lambda name: list(totals.values()).count(totals[name]))
        details = format_items(f"{name} adds up to {totals[name]:,.10g}" for name in names)
        raise WermError(
            f"The margins have inconsistent totals: {details}. Check for a missing or mistyped "
            "level, or give each variable's proportions so that they add up to 1 or 100."
        )
    name, total = next(item for item in totals.items() if item[0] not in scales)
    if total < 1 or _MAX_RATIO_TOTAL < total < 100:
        raise WermError(
            f"{name} adds up to {total:.10g}, as fractions or percentages with a "
            "missing level do. Add the level, or scale the shares so that they add up to 1 or 100."
        )
