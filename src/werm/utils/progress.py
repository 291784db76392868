"""A progress bar that a worker process can forward to its launcher."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

_listener: ContextVar[Callable[[float], None] | None] = ContextVar("listener", default=None)


class ProgressBar(tqdm):
    """A tqdm bar that also reports to the listener of `forward_progress`.

    It requires `total`, and is displayed on a terminal and in a worker's log.
    """

    def __init__(self, **options: Any) -> None:
        self._listener = _listener.get()
        super().__init__(disable=False if self._listener else None, **options)
        self.update(0)

    def update(self, n: float | None = 1) -> bool | None:
        """Advance the bar by `n` units."""
        is_displayed = super().update(n)
        if self._listener and self.total:
            self._listener(self.n / self.total)
        return is_displayed


@contextmanager
def forward_progress(listener: Callable[[float], None]) -> Iterator[None]:
    """Call `listener` with the completed proportion at each update of a `ProgressBar`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)
