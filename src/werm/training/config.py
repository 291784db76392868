"""Training settings: the `fit` group of the config."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt
from torch import nn

from werm.errors import WermError
from werm.models.output import find_output_bias
from werm.risk.losses import Loss, Margin, zero_one
from werm.risk.rewrite import Rewrite
from werm.training.sampler import Sampler
from werm.utils.device import DeviceName, Precision
from werm.utils.types import ProportionBelowOne


class BaseTrainingConfig(ABC):
    """What planning and running a sweep need to know, for gradient descent and for a solver."""

    weight_decay: float
    decay_biases: bool
    teacher: float | None
    evaluations: int
    rademacher_draws: int
    precision: Precision
    device: str
    cuda_graph: bool | Literal["auto"]
    stack_size: int | None
    checkpoint_seconds: float

    @abstractmethod
    def validate_run(self, model: nn.Module, rewrite: Rewrite, loss: Loss, noisy: bool) -> None:
        """Raise `WermError` unless this method can train the run.

        Args:
            model: The untrained model.
            rewrite: The estimator's result.
            loss: The loss function.
            noisy: Whether the run has dropout, augmentation or a regulariser.
        """

    @abstractmethod
    def create_sampler(
        self, rewrite: Rewrite, seed: int, held_out: np.ndarray | None = None
    ) -> Sampler:
        """Create one member's sampler. The arguments are those of `Sampler`."""

    @abstractmethod
    def count_steps(self, row_count: int, batch_size: int) -> int:
        """Return the number of steps for a rewrite with `row_count` rows."""

    def compute_weight_decay(self, rewrite: Rewrite) -> float:
        """Return λ in the objective: mean loss + ½·λ·‖W‖²."""
        return self.weight_decay


@dataclass(frozen=True, kw_only=True)
class TrainingConfig(BaseTrainingConfig):
    """Settings of gradient descent. `configs/fit/default.yaml` documents each, with its default."""

    epochs: PositiveFloat | None
    steps: PositiveInt | None
    batch_size: PositiveInt
    replacement: bool
    least_quota: PositiveInt
    optimizer: Literal["adam", "adamw", "sgd"]
    lr: PositiveFloat
    momentum: ProportionBelowOne | None = None
    gradient_clip_val: PositiveFloat | None = None
    gradient_clip_algorithm: Literal["norm", "value"] = "norm"
    schedule: Literal["constant", "linear", "cosine"]
    warm_up: ProportionBelowOne
    hold: ProportionBelowOne
    logistic_steps: NonNegativeInt | Literal["auto"] = "auto"
    teacher: ProportionBelowOne | None
    weight_decay: NonNegativeFloat
    decay_per_row: bool = False
    decay_biases: bool
    evaluations: PositiveInt
    rademacher_draws: NonNegativeInt
    precision: Precision
    device: DeviceName
    cuda_graph: bool | Literal["auto"]
    compile: bool | Literal["auto"] = False
    stack_size: PositiveInt | None
    checkpoint_seconds: NonNegativeFloat

    def __post_init__(self) -> None:
        if (self.epochs is None) == (self.steps is None):
            raise WermError(
                f"Set either fit.epochs or fit.steps. They are {self.epochs} and {self.steps}."
            )
        if self.hold and self.schedule == "constant":
            raise WermError(
                f"fit.hold={self.hold} delays the learning rate's decay, so it needs "
                "fit.schedule=linear or cosine."
            )
        if self.gradient_clip_val is None and self.gradient_clip_algorithm != "norm":
            raise WermError(
                f"fit.gradient_clip_algorithm={self.gradient_clip_algorithm} has no effect without "
                "fit.gradient_clip_val. Set that too."
            )

    def validate_run(self, model: nn.Module, rewrite: Rewrite, loss: Loss, noisy: bool) -> None:
        if isinstance(loss, Margin) and loss.function is zero_one:
            raise WermError(
                "loss=zero_one has no gradient to train with, and test_error already reports it. "
                "Use its smooth form, loss=sigmoid, or fit=solver if there is only one feature."
            )
        if rewrite.threshold:
            find_output_bias(model)

    def create_sampler(
        self, rewrite: Rewrite, seed: int, held_out: np.ndarray | None = None
    ) -> Sampler:
        return Sampler(rewrite, seed, self.batch_size, self.replacement, self.least_quota, held_out)

    def count_steps(self, row_count: int, batch_size: int) -> int:
        if self.epochs is None:
            return self.steps or 0
        return math.ceil(self.epochs * row_count / batch_size)

    def compute_weight_decay(self, rewrite: Rewrite) -> float:
        return self.weight_decay / (rewrite.effective_row_count if self.decay_per_row else 1)

    def count_logistic_steps(self, total_steps: int) -> int:
        """Return how many initial steps replace a bounded loss with the logistic loss."""
        if self.logistic_steps != "auto":
            return self.logistic_steps
        # The published protocols for the sigmoid loss have lower rates, and no such steps.
        return min(50, total_steps // 4) if self.lr >= 0.01 else 0

    def compute_learning_rate(self, step: int, total_steps: int) -> float:
        """Return the learning rate at `step`, counted from 0."""
        warm_up = min(1, (step + 1) / (self.warm_up * total_steps)) if self.warm_up else 1
        decay = min(1, (1 - step / total_steps) / (1 - self.hold))
        if self.schedule == "cosine":
            decay = (1 - math.cos(math.pi * decay)) / 2
        return self.lr * warm_up * (1 if self.schedule == "constant" else decay)
