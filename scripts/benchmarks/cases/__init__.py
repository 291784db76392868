"""The cases of suite.py. Their inputs are simulated, and serve only for timing.

To add a case, decorate a function `prepare_NAME` with `register_case`. It receives a size and an
empty directory, creates the input, and returns the calls to time: "werm", and one for each peer.
It may add "error", a function of each call's result.
"""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import NamedTuple

Prepare = Callable[[int, Path], dict[str, Callable]]


class Case(NamedTuple):
    """One feature's benchmark.

    Attributes:
        title: The feature, as shown in the table.
        input_format: A format string that describes the input, given its size.
        sizes: The input sizes, smallest first.
        prepare: The decorated function.
        warm_up: Whether to make an untimed first call, which excludes imports from the time.
    """

    title: str
    input_format: str
    sizes: tuple[int, ...]
    prepare: Prepare
    warm_up: bool


_CASES: dict[str, Case] = {}


def register_case(
    title: str, input_format: str, *sizes: int, warm_up: bool = True, name: str | None = None
) -> Callable[[Prepare], Prepare]:
    """Return a decorator that adds a `Case`, by default under the NAME in `prepare_NAME`."""

    def register(prepare: Prepare) -> Prepare:
        case = Case(title, input_format, sizes, prepare, warm_up)
        _CASES[name or prepare.__name__.removeprefix("prepare_")] = case
        return prepare

    return register


def load_cases() -> dict[str, Case]:
    """Import the modules that register cases, and return all cases by name."""
    for module in ("commands", "estimators", "losses", "weights"):
        import_module(f"{__name__}.{module}")
    return _CASES
