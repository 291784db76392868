"""Inverse probability of censoring weights (IPCW) for right-censored times."""

import math
import warnings
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from pandas.api.types import infer_dtype

from werm.errors import WermError
from werm.preprocessing.validation import read_column, read_flags
from werm.utils.messages import format_items

# A small tail is tolerated, because the last row of any sample can be censored by chance.
_MAX_TAIL_PROPORTION = 0.05


class FollowUp(NamedTuple):
    """Right-censored times. A row is complete if its event or the horizon was observed.

    Attributes:
        times: The duration of each row's follow-up, shape (rows,).
        events: True where follow-up ended in the event and False where it was censored.
        horizon: The time at which follow-up is truncated, or None for no truncation.
    """

    times: np.ndarray
    events: np.ndarray
    horizon: float | None = None

    def select(self, rows: np.ndarray) -> "FollowUp":
        """Return the follow-up of `rows`, given as indices or as a mask."""
        return FollowUp(self.times[rows], self.events[rows], self.horizon)


class CensoringWeights(NamedTuple):
    """Censoring weights, with the part of the distribution that they cannot identify.

    Attributes:
        weights: One weight per row, with mean 1 − `tail_proportion`.
        tail_proportion: The proportion of the population whose event comes after follow-up ends.
        suggested_horizon: A time that 10% of the rows reach in every stratum that has a tail.
        stratum_count: The number of strata, each with its own censoring curve.
    """

    weights: np.ndarray
    tail_proportion: float
    suggested_horizon: float
    stratum_count: int

    def format_tail_warning(self, horizon_key: str) -> str | None:
        """Return a message if the tail exceeds 5%. It suggests setting the option `horizon_key`."""
        if self.tail_proportion <= _MAX_TAIL_PROPORTION:
            return None
        scope = " for some values of x" if self.stratum_count > 1 else ""
        return (
            f"Follow-up ends{scope} while {self.tail_proportion:.0%} of the population has had no "
            "event, so the tail of its times cannot be identified and the weights omit it. Give a "
            f"horizon that follow-up reaches, such as {horizon_key}={self.suggested_horizon:.6g}."
        )

    def require_identified(self) -> np.ndarray:
        """Return the weights, or raise `WermError` if the tail exceeds 5%."""
        if message := self.format_tail_warning("dataset.horizon"):
            raise WermError(message)
        return self.weights


def censoring_weights(
    time: ArrayLike, event: ArrayLike, X: Any = None, *, horizon: float | None = None
) -> np.ndarray:
    """Compute inverse probability of censoring weights, δ / G(t−).

    δ is 1 for a complete row, and G(t−) = P(C ≥ t) is the probability of remaining uncensored until
    the row's time. At tied times, events precede censorings. Without `X`, the weights equal n times
    the Kaplan–Meier jumps, divided equally among tied events. They are valid if the event time and
    the censoring time are independent given `X`.

    Args:
        time: The duration of each row's follow-up, shape (rows,).
        event: Whether follow-up ended in the event, shape (rows,), as 1/0, 1/−1, true/false or
            yes/no.
        X: Covariates that the censoring may depend on, as an array or a data frame of shape
            (rows, columns). G is then estimated within strata of similar censoring hazard.
        horizon: If given, the weights apply to min(time, horizon) and to whether the event occurred
            by then. A row that is followed until the horizon is complete.

    Returns:
        The weights, shape (rows,): 0 for a censored row and at least 1 for a complete one. Their
        mean is 1 minus the proportion of the population whose event comes after follow-up ends.
        A warning is issued if that proportion exceeds 5%.

    References:
        Vogel et al. 2020, Weighted Empirical Risk Minimization, arXiv:2002.05145.
    """
    result = compute_censoring_weights(parse_follow_up(time, event, horizon), X)
    if message := result.format_tail_warning("horizon"):
        warnings.warn(message, stacklevel=2)
    return result.weights


def compute_censoring_weights(
    follow_up: FollowUp, X: Any = None, row_weights: np.ndarray | None = None
) -> CensoringWeights:
    """Compute Kaplan–Meier weights, within strata of similar censoring hazard if `X` is given.

    With `row_weights`, of shape (rows,), the curves are weighted. The result excludes them.
    """
    times, is_complete = truncate_at_horizon(follow_up)
    masses = np.ones(len(times)) if row_weights is None else row_weights
    strata: list[Any] = [slice(None)]
    if X is not None:
        from werm.stats.cox import stratify_by_censoring  # scipy.optimize is slow to import

        strata = stratify_by_censoring(X, times, is_complete)

    weights, tail_weight, horizon = np.empty(len(times)), 0.0, math.inf
    for rows in strata:
        stratum_times, stratum_complete = times[rows], is_complete[rows]
        weights[rows] = _compute_kaplan_meier_weights(stratum_times, stratum_complete, masses[rows])
        has_mass = masses[rows] > 0
        is_last = has_mass & (stratum_times == stratum_times[has_mass].max(initial=0))
        if not stratum_complete[is_last].all():
            tail_weight += masses[rows].sum() - (masses[rows] * weights[rows]).sum()
            horizon = min(horizon, np.quantile(stratum_times, 0.9, method="lower"))
    return CensoringWeights(weights, float(tail_weight / masses.sum()), float(horizon), len(strata))


def truncate_at_horizon(follow_up: FollowUp) -> tuple[np.ndarray, np.ndarray]:
    """Return min(time, horizon) and a mask of the complete rows, each of shape (rows,)."""
    times, events, horizon = follow_up
    if not events.any():
        raise WermError(
            f"None of the {len(events):,} rows has an event, so the event time cannot be "
            "estimated. Check that event is 1 for an event and 0 for a censored row."
        )
    if horizon is None:
        return times, events
    if not (events & (times <= horizon)).any():
        raise WermError(
            f"No event occurs by the horizon of {horizon:g}: the first is at "
            f"{times[events].min():g}. Give a later horizon, in the unit of the times."
        )
    return np.minimum(times, horizon), events | (times >= horizon)


def parse_follow_up(time: Any, event: Any, horizon: float | None) -> FollowUp:
    """Validate and convert the arguments of `censoring_weights`."""
    event = read_column(event, "event", "flag")
    times, events = _parse_times(time), read_flags(event, "event")
    if len(times) != len(events):
        raise WermError(
            f"time has {len(times):,} rows and event has {len(events):,}. Give both for each row."
        )
    # A missing value means censored only if no other value does.
    if len(missing := np.flatnonzero(event.isna())) not in (0, np.count_nonzero(~events)):
        raise WermError(
            "event marks some rows as censored and is missing at position "
            f"{format_items(missing)}. Fill or drop these rows."
        )
    if horizon is not None and not (isinstance(horizon, Real) and 0 < horizon < math.inf):
        raise WermError(
            f"The horizon is {horizon!r}. Give a number above 0, in the unit of the times."
        )
    return FollowUp(times, events, horizon)


def _parse_times(time: Any) -> np.ndarray:
    column = read_column(time, "time", "time")
    if not len(column):
        raise WermError("There are no rows to weight.")
    if isinstance(column.dtype, pd.CategoricalDtype):
        column = column.astype(object)
    if (value_type := infer_dtype(column)).startswith(("date", "time", "period", "boolean")):
        raise WermError(
            f"time holds {value_type} values. Give the duration of each row's follow-up as a "
            "number, such as (end - start).dt.days."
        )
    times = pd.to_numeric(column, errors="coerce").to_numpy(float, na_value=np.nan)
    checks = {"not a finite number": ~np.isfinite(times), "negative": times < 0}
    for reason, is_invalid in checks.items():
        if count := np.count_nonzero(is_invalid):
            index = is_invalid.argmax()
            raise WermError(
                f"time is {reason} in {count:,} of the rows, first at position {index} "
                f"({column.iloc[index]}). It is the duration of follow-up: fix or drop these rows."
            )
    return times


def _compute_kaplan_meier_weights(
    times: np.ndarray, is_complete: np.ndarray, masses: np.ndarray
) -> np.ndarray:
    """Redistribute each censored row's mass to the later rows, in proportion (Efron)."""
    order = np.lexsort((~is_complete, times))
    is_complete, masses = is_complete[order], masses[order]
    later_masses = np.append(masses[:0:-1].cumsum()[::-1], 0)
    increments = ~is_complete * masses / np.where(later_masses > 0, later_masses, np.inf)
    weights = np.empty(len(times))
    weights[order] = np.cumprod(1 + increments) * is_complete
    return weights
