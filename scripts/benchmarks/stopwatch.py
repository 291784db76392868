"""Measurement of the steady-state step time, from inside a training process."""

import statistics
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from timing import read_clock

_LAP_COUNT = 5


class Stopwatch:
    """Divides each run of `step_count` steps into laps, and discards the first as a warm-up."""

    def __init__(self, step_count: int, cpu_time: bool) -> None:
        self._lap_steps, self._cpu_time = max(1, step_count // _LAP_COUNT), cpu_time
        self._step_seconds: list[float] = []
        self._last_step, self._lap_start_step, self._lap_start_time = 0, 0, 0.0

    def read_time(self) -> float:
        """Wait for the GPU, if there is one, and read the clock."""
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        return read_clock(self._cpu_time)

    def record_step(self, step: int, model_count: int = 1) -> None:
        """Record that `model_count` models, which train together, have completed `step` steps."""
        if step <= self._last_step:  # A new run has started.
            self._lap_start_step = 0
        self._last_step = step
        if (step_count := step - self._lap_start_step) >= self._lap_steps:
            time = self.read_time()
            if self._lap_start_step:
                self._step_seconds.append((time - self._lap_start_time) / step_count / model_count)
            self._lap_start_step, self._lap_start_time = step, time

    def attach_module(self, module: Any) -> None:
        """Time a `StackModule`'s training, without its evaluations."""
        module.on_train_batch_end = lambda *_: self.record_step(module.step, len(module.members))
        module.record_evaluation = self.pause()(module.record_evaluation)

    @contextmanager
    def pause(self) -> Iterator[None]:
        start_time = self.read_time()
        yield
        self._lap_start_time += self.read_time() - start_time

    def get_summary(self) -> dict[str, float]:
        """Return the median seconds of one model's step, and the GPU's peak memory."""
        device_bytes = torch.cuda.max_memory_reserved() if torch.cuda.is_available() else 0
        return {"step_seconds": statistics.median(self._step_seconds), "device_bytes": device_bytes}
