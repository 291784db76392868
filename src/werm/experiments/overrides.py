"""Parse an override in Hydra's grammar into an axis of a sweep."""

import math
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import FloatRange, IntervalSweep, QuotedString, RangeSweep
from hydra.errors import HydraException

from werm.errors import WermError

MAX_RUN_COUNT = 100_000

# Rounding leaves at least this many distinct values in an interval of floats.
_INTERVAL_RESOLUTION = 1000
# The values of these keys are text from a user's table.
_TABLE_TEXT_KEYS = (
    "dataset.label",
    "dataset.strata",
    "dataset.ignore",
    "dataset.categories",
    "dataset.include",
    "dataset.missing_values",
    "dataset.group",
    "dataset.time",
    "dataset.weight",
    "dataset.event",
    "dataset.target_columns",
)


@dataclass(frozen=True)
class SearchInterval:
    """The range of `interval(low, high)`. Floats exclude `high`, and integers include it.

    Attributes:
        is_log: whether it has the tag `log`, so that values are sampled on a logarithmic scale.
    """

    low: float
    high: float
    is_log: bool = False

    @property
    def is_integer(self) -> bool:
        """Whether it is written `int(interval(low, high))`."""
        return isinstance(self.low, int)

    def __str__(self) -> str:
        text = f"interval({self.low},{self.high})"
        text = f"int({text})" if self.is_integer else text
        return f"tag(log,{text})" if self.is_log else text

    def round_value(self, value: float) -> float:
        """Return a value in the interval near `value`, with few digits.

        Tables stay readable, and a run's id does not depend on the last bits of a sample.
        """
        if self.is_integer:
            return value
        width = value * math.log(self.high / self.low) if self.is_log else self.high - self.low
        digits = -math.floor(math.log10(min(width, self.high - self.low) / _INTERVAL_RESOLUTION))
        return max(self.low, round(min(value, self.high - 10**-digits), digits))


@dataclass(frozen=True)
class Axis:
    """A dotted key and the values that it sweeps.

    Attributes:
        values: the values, or one `SearchInterval`.
        is_addition: whether it has Hydra's + prefix, so that the config need not have the key.
    """

    key: str
    values: tuple[Any, ...]
    is_addition: bool = False


Grid = dict[str, Axis]


def parse_axis(parser: OverridesParser, line: str) -> Axis:
    """Parse `key=value`, or raise `WermError`."""
    key, equals, text = line.partition("=")
    if not equals and not key.startswith("~"):
        raise WermError(f"{line!r} is not of the form key=value, such as seed=0.")
    # Paths and column names contain spaces, brackets and accents, which Hydra's grammar rejects.
    if key.endswith(("_dir", ".dir", "path")) and text[:1] not in "'\"" and text != "null":
        return Axis(key.lstrip("+"), (text,), key.startswith("+"))
    if key in _TABLE_TEXT_KEYS and text[:1] not in "'\"[" and text != "null":
        # Commas make a list: a sweep over dataset.ignore would select the run that keeps a leak.
        names = text.split(",")
        return Axis(key, tuple(names) if key == "dataset.label" or len(names) == 1 else (names,))
    try:
        [override] = parser.parse_overrides([line])
    except HydraException as error:
        raise WermError(
            f"Cannot read {line!r}. Write key=value, key=a,b,c or key='range(5)', and put special "
            f"characters in inner quotes: key=\"'a (b)'\". Hydra reports: {error}"
        ) from None
    if override.is_delete() or override.package:
        raise WermError(f"Cannot use {line!r}. Give {override.key_or_group} a value or a list.")
    value = override.value()
    if isinstance(value, RangeSweep) and not value.step:
        raise WermError(f"The step of {line!r} is 0. Write range(start, stop, step).")
    values: tuple[Any, ...]
    if isinstance(value, IntervalSweep):
        values = (_convert_interval(line, value),)
    elif isinstance(value, RangeSweep) and isinstance(value.range(), FloatRange):
        values = _expand_float_range(line, value)
    elif override.is_sweep_override():
        values = tuple(map(_unquote_strings, override.sweep_iterator()))
    else:
        values = (value,)
    if not values:
        raise WermError(f"{line!r} gives no value, so there would be no run.")
    return Axis(override.key_or_group, values, override.is_add() or override.is_force_add())


def _convert_interval(line: str, sweep: IntervalSweep) -> SearchInterval:
    low, high, is_log = sweep.start, sweep.end, "log" in sweep.tags
    if unknown_tags := sweep.tags - {"log"}:
        raise WermError(f"{line!r} has the tag {min(unknown_tags)}. The only tag is log.")
    if low is None or high is None or not -math.inf < low < high < math.inf:
        raise WermError(f"{line!r} must be interval(low, high), with finite low < high.")
    if is_log and low <= 0:
        raise WermError(f"{line!r} has the tag log, so its lower bound must be above 0.")
    return SearchInterval(low, high, is_log)


def _unquote_strings(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_unquote_strings, value))
    if isinstance(value, dict):
        return {_unquote_strings(key): _unquote_strings(item) for key, item in value.items()}
    return value.text if isinstance(value, QuotedString) else value


def _expand_float_range(line: str, sweep: RangeSweep) -> tuple[Any, ...]:
    """Expand in exact arithmetic. Hydra's range(0.1,0.4,0.1) has 0.30000000000000004 and 0.4."""
    try:
        # Twelve digits also remove the rounding error of Hydra's sort(range(...)).
        start, stop, step = (Fraction(f"{x:.12g}") for x in (sweep.start, sweep.stop, sweep.step))
    except ValueError:
        raise WermError(f"The arguments of range in {line!r} must be finite.") from None
    if (count := math.ceil((stop - start) / step)) > MAX_RUN_COUNT:
        raise WermError(f"{line!r} has over {MAX_RUN_COUNT:,} values. Use a larger step.")
    return tuple(float(start + index * step) for index in range(count))
