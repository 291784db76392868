"""Speed-ups of the training step: batched kernels, `torch.compile` and CUDA graphs.

No choice here depends on a timing, so a resumed run rounds exactly as an uninterrupted one.

This is the only module that uses private PyTorch names. There are two, and neither has a public
equivalent: the compiler's exception class, and the optimiser's graph-capture check.
"""

import gc
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from werm.models.dense import Dense
from werm.training.config import TrainingConfig
from werm.training.sampler import Batch
from werm.training.stack import DenseStack, LoopStack, Stack, VmapStack
from werm.utils.messages import summarize_error

logger = logging.getLogger(__name__)

# Takes one optimiser step, and returns the batch's scores and each member's objective.
StepFunction = Callable[[Batch], tuple[Tensor, Tensor]]

# Fusion saves a few memory passes over each activation. At a GPU's 3 TB/s, this many activations
# should save more time than compiling takes.
_MIN_COMPILED_ACTIVATIONS = 10**12
_GRAPH_WARM_UP_STEPS = 3


@dataclass(frozen=True)
class Acceleration:
    """Chooses a stack's implementation, and resolves `auto` in `fit.cuda_graph` and `fit.compile`.

    Attributes:
        fit: The training settings.
        device: Where the stack trains.
        runs_user_code: Whether the step calls code from outside the package. A graph would silently
            freeze its Python side effects, such as random draws and counters.
        values_per_row: As in `ModelProfile`.
        is_vectorisable: As in `ModelProfile`.
    """

    fit: TrainingConfig
    device: torch.device
    runs_user_code: bool = False
    values_per_row: int = 0
    is_vectorisable: bool = True

    @property
    def uses_cuda_graph(self) -> bool:
        setting = self.fit.cuda_graph
        is_enabled = not self.runs_user_code if setting == "auto" else setting
        return is_enabled and self.device.type == "cuda"

    def build_stack(
        self, models: Sequence[nn.Module], dtype: torch.dtype, are_folds: bool
    ) -> Stack:
        """Build the fastest type of stack.

        Args:
            models: The members.
            dtype: The precision in which they compute.
            are_folds: Whether they are the folds of one cross-validated run.
        """
        # A user's function may have changed the layers of a dense model.
        is_dense = isinstance(models[0], Dense) and not self.runs_user_code
        if self.device.type == "cuda":
            if self.is_vectorisable and len(models) > 1:
                return (DenseStack if is_dense else VmapStack)(models, self.device)
        elif is_dense and dtype == torch.float32:
            return DenseStack(models, self.device, alignment=1)
        elif is_dense and are_folds:
            return DenseStack(models, self.device)
        return LoopStack(models, self.device)

    def compile_function[**P, T](self, function: Callable[P, T], row_count: int) -> Callable[P, T]:
        """Return `function` compiled if `fit.compile` calls for it, and otherwise unchanged.

        Args:
            function: The forward pass and the objective.
            row_count: The rows that it will process, summed over all steps and members.
        """
        is_auto = self.fit.compile == "auto"
        is_long = row_count * self.values_per_row >= _MIN_COMPILED_ACTIVATIONS
        is_worthwhile = is_long and self.device.type == "cuda" and not self.runs_user_code
        if not (is_worthwhile if is_auto else self.fit.compile):
            return function
        # Autotuning chooses kernels by timing them, which would change the rounding between runs.
        compiled = torch.compile(function, dynamic=False, options={"deterministic": True})
        # The default limit of 8 variants would leave a sweep's later stacks uncompiled.
        compiled = torch.compiler.config.patch(recompile_limit=256)(compiled)  # type: ignore[attr-defined]
        return _add_eager_fallback(compiled, function) if is_auto else compiled


class GraphedStep:
    """Replays a step as a CUDA graph on the current device. Each call overwrites the last results.

    Capture needs the optimiser's state and the libraries' workspaces to exist, so the first steps
    run eagerly, on a side stream. They are real steps: nothing is repeated or undone. Capture
    executes no kernel, so if it fails the remaining steps run eagerly with the same results.
    """

    def __init__(
        self, step: StepFunction, optimizer: torch.optim.Optimizer, device: torch.device
    ) -> None:
        self._step, self._optimizer = step, optimizer
        self._call_count = 0
        self._stream = torch.cuda.Stream(device)
        self._graph: torch.cuda.CUDAGraph | None = None

    def __call__(self, batch: Batch) -> tuple[Tensor, Tensor]:
        self._call_count += 1
        if self._call_count == _GRAPH_WARM_UP_STEPS + 1:
            self._graph = self._try_capture(batch)
        if self._graph is None:
            return self._run_eagerly(batch)
        for static, tensor in zip(self._batch, batch, strict=True):
            static.copy_(tensor)
        self._graph.replay()
        return self._results

    def _run_eagerly(self, batch: Batch) -> tuple[Tensor, Tensor]:
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            results = self._step(batch)
        torch.cuda.current_stream().wait_stream(self._stream)
        return results

    def _try_capture(self, batch: Batch) -> torch.cuda.CUDAGraph | None:
        # Garbage-collecting an earlier stack's graph during the capture would invalidate it.
        gc.collect()
        self._batch = Batch(*(tensor.clone() for tensor in batch))
        graph = torch.cuda.CUDAGraph()
        try:
            # The outer context restores the stream if ending the capture raises.
            with torch.cuda.stream(self._stream), torch.cuda.graph(graph, stream=self._stream):
                self._results = self._step(self._batch)
        except RuntimeError as error:
            reason = summarize_error(error.__context__ or error)
            logger.warning("Training without a CUDA graph, since its capture failed. %s", reason)
            self._optimizer.zero_grad()
            # The generator stays in capture mode until some capture ends normally.
            with torch.cuda.graph(torch.cuda.CUDAGraph(), stream=self._stream):
                self._batch.rows.zero_()
            return None
        return graph


def disable_capture_check(optimizer: torch.optim.Optimizer) -> None:
    """Skip the optimiser's check for a graph capture.

    Under Lightning it queries the GPU driver at each step, which takes an eighth of a small step.
    """
    optimizer._accelerator_graph_capture_health_check = lambda: None  # type: ignore[method-assign]


def _add_eager_fallback[**P, T](compiled: Callable[P, T], eager: Callable[P, T]) -> Callable[P, T]:
    """Switch to `eager` if compilation fails, as it does without a C compiler."""

    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        nonlocal compiled
        try:
            return compiled(*args, **kwargs)
        except torch._dynamo.exc.TorchDynamoException as error:
            reason = summarize_error(error)
        logger.warning("Training uncompiled, since torch.compile failed. %s", reason)
        compiled = eager
        return eager(*args, **kwargs)

    return call
