"""Route the package's log records to standard error."""

import logging
import sys
from collections.abc import Iterable
from functools import cache

logger = logging.getLogger("werm")


class _ConsoleHandler(logging.Handler):
    """Writes to the current `sys.stderr`, above any progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        # Imported here, because a command that logs nothing need not load it.
        from tqdm import tqdm

        prefix = "werm: " if record.levelno >= logging.WARNING else ""
        # The handler has its own lock, and tqdm's would start a multiprocessing helper process.
        tqdm.write(prefix + self.format(record), file=sys.stderr, nolock=True)


@cache
def configure_logging() -> None:
    """Show records of level INFO and above. Commands and workers call this, library code never."""
    logger.addHandler(_ConsoleHandler())
    logger.setLevel(logging.INFO)


def log_warnings(messages: Iterable[str]) -> None:
    """Log each message at level WARNING."""
    for message in messages:
        logger.warning(message)
