"""Process-wide settings for a command or a worker. Library calls never use this module."""

import atexit
import gc
import os
import sys
from functools import cache
from importlib import import_module

# Each is read once, when its library is imported. A value that the user has set takes precedence.
_ENVIRONMENT_DEFAULTS = {
    # Without huge pages, page faults take a third of a large training step.
    "THP_MEM_ALLOC_ENABLE": "1",
    # A step can alternate between NumPy's and PyTorch's thread pools. By default an idle pool
    # busy-waits for milliseconds, which starves the other.
    "OPENBLAS_THREAD_TIMEOUT": "12",
    "GOMP_SPINCOUNT": "10000",
}


@cache
def configure_process() -> None:
    """Set the numerical libraries' environment variables. Call it before importing any of them."""
    for name, value in _ENVIRONMENT_DEFAULTS.items():
        os.environ.setdefault(name, value)
    # wandb sends telemetry even in offline mode. Workers inherit this variable.
    os.environ["WANDB_ERROR_REPORTING"] = "false"
    # Registered first, so that it runs after every library's exit handler.
    atexit.register(_skip_final_collection)


@cache
def preload_module(module: str) -> None:
    """Import `module`, and exclude all objects that exist by then from garbage collection.

    Libraries live as long as the process. Traversing their objects during the import, and again at
    exit, would take a third of a short command's time.
    """
    configure_process()
    gc.disable()
    try:
        import_module(module)
        gc.freeze()
    finally:
        gc.enable()


def _skip_final_collection() -> None:
    gc.freeze()
    # Triton's bindings would report the frozen objects as leaks during interpreter shutdown.
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
