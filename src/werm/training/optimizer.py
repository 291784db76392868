"""Weight updates: gradient clipping, a stack's optimiser, and its moving average (the EMA teacher).

Norms are computed per member and updates are elementwise, so no member of a stack affects another.
"""

import copy
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn

from werm.training.acceleration import disable_capture_check
from werm.training.config import TrainingConfig
from werm.training.stack import LoopStack, Stack

_OPTIMIZERS = {"adam": torch.optim.Adam, "adamw": torch.optim.AdamW, "sgd": torch.optim.SGD}
_ADAM_BETA_2 = 0.999
# As in `torch.nn.utils.clip_grad_norm_`.
_NORM_EPSILON = 1e-6
_FLUSH_THRESHOLD = 1e-28
_FLUSHED_MOMENTS = ("exp_avg", "momentum_buffer")
# In a short run, a slow average would end far behind the trained weights. So the decay is lowered
# until the run spans this many of its time constants.
_MIN_EMA_TIME_CONSTANTS = 15


def build_optimizer(
    stack: Stack, fit: TrainingConfig, weight_decay: float, lr: Tensor, capturable: bool
) -> torch.optim.Optimizer:
    """Build the fused optimiser that `fit.optimizer` names.

    Args:
        stack: The stack to optimise.
        fit: The training settings.
        weight_decay: λ. It applies to vectors too only if `fit.decay_biases` is set.
        lr: The learning rate, as a tensor, so that a schedule can change it under a CUDA graph.
        capturable: Whether a CUDA graph will capture the step.
    """
    matrices = {
        tensor
        for member in range(stack.size)
        for tensor, index in stack.get_tensor_slices(member).values()
        if tensor[index].ndim > 1
    }
    by_decay: dict[float, list[Tensor]] = {}
    for tensor in stack.parameters():
        is_decayed = fit.decay_biases or tensor in matrices
        by_decay.setdefault(weight_decay if is_decayed else 0.0, []).append(tensor)
    groups = [{"params": tensors, "weight_decay": decay} for decay, tensors in by_decay.items()]
    options: dict[str, Any] = {}
    if fit.optimizer == "sgd":
        options["momentum"] = fit.momentum or 0
    else:
        options["capturable"] = capturable
        if fit.momentum is not None:
            options["betas"] = fit.momentum, _ADAM_BETA_2
    optimizer = _OPTIMIZERS[fit.optimizer](groups, lr=lr, fused=True, **options)
    disable_capture_check(optimizer)
    return optimizer


@torch.no_grad()
def clip_gradients(stack: Stack, limit: float, algorithm: str) -> None:
    """Clip each member's gradient in place. No value is read on the host.

    Args:
        stack: The stack, after the backward pass.
        limit: The maximum of each member's 2-norm, or of each element's magnitude.
        algorithm: `norm` or `value`.
    """
    if algorithm == "value":
        nn.utils.clip_grad_value_(stack.parameters(), limit)
    elif isinstance(stack, LoopStack):
        for model in stack.members:
            nn.utils.clip_grad_norm_(model.parameters(), limit)
    else:
        # The first axis of each tensor is the member. Padding has a zero gradient.
        gradients = [tensor.grad for tensor in stack.parameters() if tensor.grad is not None]
        norms = torch.stack([each.reshape(stack.size, -1).norm(dim=1) for each in gradients])
        scales = (limit / (norms.norm(dim=0) + _NORM_EPSILON)).clamp(max=1)
        for gradient in gradients:
            gradient.mul_(scales.view(-1, *[1] * (gradient.ndim - 1)))


@torch.no_grad()
def flush_tiny_values(optimizer: torch.optim.Optimizer, weights: Iterable[Tensor]) -> None:
    """Zero the `weights` and the optimiser's first moments that are close to being subnormal.

    Under Adam, a dead unit's weights decay to subnormal numbers, which many CPUs process slowly.
    """
    states = optimizer.state.values()
    moments = [state[name] for state in states for name in _FLUSHED_MOMENTS if name in state]
    for tensor in (*weights, *moments):
        tensor.masked_fill_(tensor.abs() < _FLUSH_THRESHOLD, 0)


def copy_frozen_models(models: Sequence[nn.Module]) -> list[nn.Module]:
    """Return deep copies in evaluation mode, without gradients."""
    return [copy.deepcopy(model).requires_grad_(False).eval() for model in models]


class EmaUpdater:
    """Keeps `teacher` at the exponential moving average of `student` (Tarvainen and Valpola 2017).

    The average covers the weights and the BatchNorm statistics.

    Args:
        teacher: The stack that is updated.
        student: The trained stack, with the same layout.
        decay: The weight of the previous average in each update. A short run lowers it.
        total_steps: The length of the run.
    """

    def __init__(self, teacher: Stack, student: Stack, decay: float, total_steps: int) -> None:
        self._teacher, self._student = _list_float_tensors(teacher), _list_float_tensors(student)
        self._rate = max(1 - decay, min(0.1, _MIN_EMA_TIME_CONSTANTS / total_steps))

    def update(self, step: int) -> None:
        """Update the teacher after the optimiser step `step`, counted from 0."""
        # The first updates compute the plain mean, which gives the initial weights no influence.
        rate = max(self._rate, 1 / (step + 1))
        get_ema_multi_avg_fn(1 - rate)(self._teacher, self._student, step)


def _list_float_tensors(stack: Stack) -> list[Tensor]:
    return [tensor for tensor in stack.list_tensors() if tensor.is_floating_point()]
