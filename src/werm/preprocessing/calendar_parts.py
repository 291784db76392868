"""Encode the hour, the weekday and the month of dates, each as a point on a circle."""

from collections.abc import Sequence

import numpy as np

_SECONDS_PER_DAY = 86_400
_MAX_SECONDS = 500 * 365 * _SECONDS_PER_DAY
# Stored encoders hold these names.
_PERIODS = {"hour": 24, "weekday": 7, "month": 12}


def select_calendar_parts(seconds: np.ndarray) -> list[str]:
    """Return the parts that vary among dates, given in seconds since 1970 with NaN if missing."""
    seconds = seconds[~np.isnan(seconds)]
    parts = [part for part in _PERIODS if len(seconds) and np.ptp(_compute_part(seconds, part))]
    days = _to_days(seconds)
    # The weekday of a monthly or yearly date, such as 2024-12, is arbitrary.
    is_monthly = (days == days.astype("datetime64[M]")).all()
    return [part for part in parts if not (is_monthly and part == "weekday")]


def encode_calendar_parts(seconds: np.ndarray, parts: Sequence[str]) -> np.ndarray:
    """Return each part's sine and cosine as (rows, 2 * parts). Both are 0 for a missing date."""
    is_known = ~np.isnan(seconds)
    inputs = np.zeros((len(seconds), len(parts), 2), np.float32)
    for index, part in enumerate(parts):
        angles = 2 * np.pi / _PERIODS[part] * _compute_part(seconds[is_known], part)
        inputs[is_known, index] = np.column_stack([np.sin(angles), np.cos(angles)])
    return inputs.reshape(len(seconds), 2 * len(parts))


def is_sentinel_date(seconds: np.ndarray) -> np.ndarray:
    """Return whether each date is over 500 years from 1970, as 9999-12-31 for "no end" is."""
    return np.abs(seconds) > _MAX_SECONDS


def _compute_part(seconds: np.ndarray, part: str) -> np.ndarray:
    """Return the fractional hour, the weekday from Monday, or the month from January, from 0."""
    if part == "hour":
        return seconds % _SECONDS_PER_DAY / 3600
    if part == "weekday":
        # 1 January 1970 was a Thursday.
        return (_to_days(seconds).astype(int) + 3) % 7
    return _to_days(seconds).astype("datetime64[M]").astype(int) % 12


def _to_days(seconds: np.ndarray) -> np.ndarray:
    return (seconds // _SECONDS_PER_DAY).astype(np.int64).astype("datetime64[D]")
