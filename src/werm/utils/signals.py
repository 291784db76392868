"""Handle termination signals at points where the work can be saved."""

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager

# submitit requeues a job on this signal, which Windows lacks.
_REQUEUE_SIGNAL: int = getattr(signal, "SIGUSR2", 0)
_STOP_SIGNALS = [number for number in (signal.SIGINT, signal.SIGTERM, _REQUEUE_SIGNAL) if number]


class SignalInterrupt(KeyboardInterrupt):
    """The process received the termination signal `signal_number`."""

    def __init__(self, signal_number: int = signal.SIGINT) -> None:
        super().__init__(signal_number)
        self.signal_number = signal_number


def raise_on_sigterm() -> None:
    """Make SIGTERM raise `SignalInterrupt`, so that it unwinds the stack as Ctrl-C does."""

    def handle_signal(signal_number: int, _: object) -> None:
        raise SignalInterrupt(signal_number)

    signal.signal(signal.SIGTERM, handle_signal)


@contextmanager
def defer_signals() -> Iterator[list[int]]:
    """Defer termination signals until the block exits, and then deliver one of them.

    The first signal is delivered, unless a requeue was requested, as in a Slurm pre-emption.

    Yields:
        The signals received so far, for the block to poll. Empty outside the main thread.
    """
    received: list[int] = []
    if threading.current_thread() is not threading.main_thread():
        yield received
        return
    previous_handlers = {
        number: signal.signal(number, lambda signal_number, _: received.append(signal_number))
        for number in _STOP_SIGNALS
    }
    try:
        yield received
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
    if received:
        number = _REQUEUE_SIGNAL if _REQUEUE_SIGNAL in received else received[0]
        signal.raise_signal(number)
        raise SignalInterrupt(number)
