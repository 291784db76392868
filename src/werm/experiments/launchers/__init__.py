"""Launchers, which execute a sweep's tasks in this process, in local workers or on Slurm."""

from collections.abc import Callable, Sequence
from typing import Protocol

# A task must be safe to restart: it reads its progress from the output directory.
Task = Callable[[], None]


class Launcher(Protocol):
    """Built as `Launcher(output_dir, devices=..., **config)`, with the values of `fit.device`.

    Attributes:
        workers: the maximum number of tasks in one call of `run`.
        in_process: whether tasks execute in this process. Otherwise they are pickled.
    """

    workers: int
    in_process: bool

    def run(self, tasks: Sequence[Task]) -> None:
        """Execute the tasks, and wait until all have ended."""
