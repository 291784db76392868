"""The Lightning modules that hold a stack's state and train it by gradient descent."""

import math
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np
import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from werm.errors import WermError
from werm.models.output import find_output_bias
from werm.risk.losses import Loss
from werm.risk.observed import POSITIVE, Observed
from werm.stats.scores import compute_binary_scores
from werm.training.acceleration import Acceleration, GraphedStep, StepFunction
from werm.training.config import BaseTrainingConfig, TrainingConfig
from werm.training.inputs import Inputs
from werm.training.objective import Objective
from werm.training.optimizer import (
    EmaUpdater,
    build_optimizer,
    clip_gradients,
    copy_frozen_models,
    flush_tiny_values,
)
from werm.training.protocols import Augment, Context, apply_augmentation
from werm.training.sampler import Batch, Sampler, StackBatches
from werm.training.scoring import Evaluation, compute_training_scores, evaluate_stack
from werm.training.stack import LoopStack, Stack
from werm.utils.random import derive_torch_seed

# The training metrics are means over this many steps before each evaluation.
_METRIC_WINDOW_STEPS = 16
# Lightning's overhead for one `training_step` equals a small optimiser step, so each call takes a
# block of optimiser steps. These limit a block's duration and the memory of its batches.
_MAX_BLOCK_SECONDS = 0.25
_MAX_BLOCK_TERMS = 2**23
# A weight takes more steps than this to decay from the flush threshold to a subnormal number.
_FLUSH_INTERVAL_STEPS = 128


@dataclass
class Member:
    """One run of a stack, or one fold of a cross-validated run.

    Attributes:
        seed: The seed of its initial weights, batches and noise.
        model: The initial model. A stack may train a copy, so read the trained weights with
            `snapshot.get_member_weights`.
        sampler: Its batches, and its rewrite.
        curve: The step, epoch and metrics of each evaluation so far.
    """

    seed: int
    model: nn.Module
    sampler: Sampler
    curve: list[dict[str, float]] = field(default_factory=list)

    @property
    def diverged(self) -> bool:
        # A curve ends with its first point that is not finite.
        return bool(self.curve) and not all(map(math.isfinite, self.curve[-1].values()))


class BaseStackModule(pl.LightningModule):
    """The state and evaluation of a stack. A subclass builds the stack and trains it.

    Args:
        members: Runs with the same architecture, batch shape and step count.
        inputs: Their features and test split.
        loss: Their loss.
        fit: Their training settings.

    Attributes:
        fold_count: The number of members that make up one run.
        stack: The models that are trained.
        result_stack: The models that are evaluated and stored: the EMA teachers if there are any,
            and otherwise `stack`.
        step: The number of completed steps.
        window_sums: (members, metrics) training metrics, accumulated for the next evaluation.
        suprema: (members, draws) results of the Rademacher draws, or −1 for those not yet made.
    """

    fold_count = 1
    stack: Stack
    result_stack: Stack

    def __init__(
        self, members: Sequence[Member], inputs: Inputs, loss: Loss, fit: BaseTrainingConfig
    ) -> None:
        super().__init__()
        self.automatic_optimization = False
        self.members, self.inputs, self.loss, self.fit = members, inputs, loss, fit
        self.samplers = [member.sampler for member in members]
        rewrites, device = [sampler.rewrite for sampler in self.samplers], inputs.device
        self.batches = StackBatches(self.samplers, rewrites, device)
        self.objective = Objective(self.samplers, loss, device)
        metric_count = len(self.objective.metric_names)
        self.window_sums = torch.zeros(len(members), metric_count, device=device)
        self.suprema = torch.full((len(members), fit.rademacher_draws), -1, dtype=torch.float64)
        self.step = 0
        self.total_steps = fit.count_steps(len(rewrites[0].rows), self.samplers[0].batch_size)
        self._evaluation_steps = [0, *self._list_evaluation_steps()]
        self._evaluation: Evaluation | None = None

    @property
    def done(self) -> bool:
        return self.step == self.total_steps or all(member.diverged for member in self.members)

    def train_dataloader(self) -> range:
        """Return placeholders: `training_step` draws its own batches, and stops the trainer."""
        return range(self.total_steps)

    def log(self, name: str, *args: Any, **kwargs: Any) -> NoReturn:
        """Refuse a callback's metric, which a trainer without a logger would silently discard."""
        raise WermError(
            f"A callback called log({name!r}), which werm does not support: one module holds "
            "several runs. Write the value from the callback, or use logger=tensorboard or "
            "logger=wandb for the learning curves."
        )

    def get_evaluation(self) -> Evaluation:
        """Return the latest test metrics, computing them if this module has none yet."""
        return self._evaluation or evaluate_stack(self.result_stack, self.inputs, self.loss)

    def get_named_stacks(self) -> dict[str, Stack]:
        """Return the stacks that a checkpoint holds, by the prefix of their keys."""
        has_teacher = self.result_stack is not self.stack
        return {"model": self.stack} | ({"teacher": self.result_stack} if has_teacher else {})

    def compute_sample_scores(self, augment: Augment | None = None) -> Tensor:
        """Return the (members, rows, outputs) scores of each member's `rewrite.rows`."""
        rows = [sampler.rewrite.rows for sampler in self.samplers]
        return compute_training_scores(self.result_stack, self.inputs, rows, augment)

    def record_evaluation(self) -> None:
        """Add a point to the curve of each member that has not diverged."""
        metrics = self._compute_curve_metrics()
        member_values = zip(*(values.tolist() for values in metrics.values()), strict=True)
        self.window_sums.zero_()
        for member, values in zip(self.members, member_values, strict=True):
            if not member.diverged:
                epoch = self.step * member.sampler.batch_size / len(member.sampler.rewrite.rows)
                point = dict(zip(metrics, values, strict=True))
                member.curve.append({"step": self.step, "epoch": epoch} | point)

    def _build_stack(self, models: Sequence[nn.Module]) -> Stack:
        return LoopStack(models, self.inputs.device)

    def _list_evaluation_steps(self) -> list[int]:
        count = min(self.fit.evaluations, self.total_steps)
        return [self.total_steps * i // count for i in range(1, count + 1)]

    def _get_next_evaluation_step(self) -> int:
        return min(step for step in self._evaluation_steps if step > self.step)

    def _compute_curve_metrics(self) -> dict[str, Tensor]:
        """Return each metric of the curves' next points, as (members,)."""
        self._evaluation = evaluate_stack(self.result_stack, self.inputs, self.loss)
        training_metrics = zip(self.objective.metric_names, self.window_sums.T, strict=True)
        return self._evaluation.means | dict(training_metrics)


class StackModule(BaseStackModule):
    """Trains a stack by gradient descent.

    No result depends on how the steps are divided into blocks, so training can stop after any
    block and resume exactly.

    Args:
        members: As in `BaseStackModule`, like `inputs`, `loss` and `fit`.
        noisy: Whether a step draws random numbers. They follow the first member's seed.
        augment: The augmentation of each batch.
        acceleration: The default is that for built-in models.

    Attributes:
        run_step: `run_optimizer_step`, or its CUDA graph.
        refresh_scores: The (members, rows, outputs) scores that the latest refresh used.
    """

    fit: TrainingConfig

    def __init__(
        self,
        members: Sequence[Member],
        inputs: Inputs,
        loss: Loss,
        fit: TrainingConfig,
        noisy: bool = False,
        augment: Augment | None = None,
        acceleration: Acceleration | None = None,
    ) -> None:
        super().__init__(members, inputs, loss, fit)
        device, models = inputs.device, [member.model for member in members]
        self.noisy, self.augment = noisy, augment
        self.acceleration = acceleration or Acceleration(fit, device)
        self.regulariser: nn.Module | None = None
        self._teachers = copy_frozen_models(models) if fit.teacher else []
        self.stack = self._build_stack(models)
        self.result_stack = self._build_stack(self._teachers).eval() if fit.teacher else self.stack
        self._ema = EmaUpdater(self.result_stack, self.stack, fit.teacher or 0, self.total_steps)

        rewrite, total_steps = self.samplers[0].rewrite, self.total_steps
        refresh_times = rewrite.refresh.times if rewrite.refresh else ()
        self._refresh_steps = {max(1, round(t * total_steps)) for t in refresh_times}
        self._refresh_steps.discard(total_steps)
        self.refresh_scores: Tensor | None = None
        can_saturate = self.objective.can_saturate
        self._logistic_step_count = fit.count_logistic_steps(total_steps) if can_saturate else 0
        self._is_logistic_step = False
        self._next_block, self._block_length = range(0), 1

        self._lr = torch.tensor(fit.lr, device=device)
        self._progress = torch.tensor(0.0, device=device)
        uses_graph = self.acceleration.uses_cuda_graph
        weight_decay = fit.compute_weight_decay(rewrite)
        self.optimizer = build_optimizer(self.stack, fit, weight_decay, self._lr, uses_graph)
        row_count = len(members) * self.samplers[0].batch_size * total_steps
        self._compiled_forward = self.acceleration.compile_function(self._run_forward, row_count)
        self.run_step: StepFunction = self.run_optimizer_step
        if uses_graph:
            self.run_step = GraphedStep(self.run_optimizer_step, self.optimizer, device)

    def attach_regulariser(self, build: Callable[[Context], nn.Module], observed: Observed) -> None:
        """Add a regulariser to a stack of one.

        Args:
            build: The regulariser's constructor, with its config bound.
            observed: The run's sample.
        """
        [member], device = self.members, self.inputs.device
        rewrite = member.sampler.rewrite
        context = Context(
            model=member.model,
            teacher=self._teachers[0] if self._teachers else None,
            inputs=self.inputs,
            rows=torch.tensor(observed.get_all_rows(), device=device),
            augment=self.augment or (lambda features: features),
            classes=rewrite.mixing.shape[-1] if rewrite.targets is None else 0,
            seed=member.seed,
            positive_rows=torch.tensor(observed.of_class(POSITIVE), device=device),
        )
        self.regulariser = build(context).to(device)

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.optimizer

    def training_step(self, placeholder: int) -> None:
        """Take a block of optimiser steps, then evaluate and refresh if either is due."""
        evaluation_step = self._get_next_evaluation_step()
        steps = self._next_block or self._plan_block()
        start_time = time.perf_counter()
        self._run_block(steps, evaluation_step)
        self.step = steps.stop
        self._next_block = self._plan_block()
        if self.inputs.device.type == "cuda":
            # The host samples the next block while the GPU finishes this one.
            if self._next_block and self.step not in self._refresh_steps:
                self.batches.prefetch_indices(self._next_block)
            torch.cuda.synchronize()
        time_limit = int(_MAX_BLOCK_SECONDS * len(steps) / (time.perf_counter() - start_time))
        memory_limit = _MAX_BLOCK_TERMS // self.batches.terms_per_step
        self._block_length = max(1, min(time_limit, memory_limit))

        # Cross-validation calibrates its models, which would undo a threshold.
        if self.step == self.total_steps and self.fold_count == 1:
            self._apply_thresholds()
        if self.step == evaluation_step:
            self.record_evaluation()
        if self.step in self._refresh_steps:
            self._seed_generator("refresh", self.step)
            augment = getattr(self.augment, "apply_weak_augmentation", None)
            self.refresh_rewrites(self.compute_sample_scores(augment))
        if self.done:
            self.trainer.should_stop = True

    def run_optimizer_step(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Take one optimiser step. It never synchronises, so a CUDA graph can capture it.

        Returns:
            The batch's scores (members, rows, outputs) and objectives (members,), before the step.
        """
        # A user's model may modify its input in place, so it does not share a batch.
        stride = 1 if self.acceleration.runs_user_code else self.batches.members_per_batch
        features = apply_augmentation(self.inputs.take(batch.rows[::stride]), self.augment)
        forward = self._run_forward if self._is_logistic_step else self._compiled_forward
        scores, objective = forward(features, batch)
        if self.regulariser is not None:
            objective = objective + self.regulariser(self._progress)
        objective.sum().backward()
        if self.fit.gradient_clip_val is not None:
            clip_gradients(self.stack, self.fit.gradient_clip_val, self.fit.gradient_clip_algorithm)
        self.optimizer.step()
        self.optimizer.zero_grad()
        return scores.detach(), objective.detach()

    def refresh_rewrites(self, scores: Tensor) -> None:
        """Apply each member's `rewrite.refresh` to the latest refresh step's `scores`."""
        self.refresh_scores = scores = scores.cpu()
        progress = max(step for step in self._refresh_steps if step <= self.step) / self.total_steps
        rewrites = [sampler.rewrite for sampler in self.samplers]
        for index, rewrite in enumerate(rewrites):
            # A diverged member keeps its initial rewrite.
            if (refresh := rewrite.refresh) and scores[index].isfinite().all():
                mask = self.samplers[index].training_mask
                mask = np.ones(len(rewrite.rows), bool) if mask is None else mask
                masks = [mask] if refresh.reads_labels else []
                rewrites[index] = refresh.rewrite(progress, scores[index].numpy(), *masks)
        self.batches = StackBatches(self.samplers, rewrites, self.inputs.device)
        self.objective.set_corrections(rewrites)

    def _build_stack(self, models: Sequence[nn.Module]) -> Stack:
        if self.noisy and len(models) == 1:
            # A regulariser calls the model directly, so the stack must not copy its weights.
            return LoopStack(models, self.inputs.device)
        return self.acceleration.build_stack(models, self.inputs.dtype, self.fold_count > 1)

    @torch.no_grad()
    def _apply_thresholds(self) -> None:
        """Shift the output bias of each member whose rewrite has a `threshold`."""
        if not any(sampler.rewrite.threshold for sampler in self.samplers):
            return
        scores = compute_binary_scores(self.compute_sample_scores()).cpu().numpy()
        for index, member in enumerate(self.members):
            rewrite = member.sampler.rewrite
            if rewrite.threshold:
                slices = self.result_stack.get_tensor_slices(index)
                tensor, position = slices[find_output_bias(member.model)]
                tensor[position][-1] -= rewrite.threshold(scores[index, : len(rewrite.rows)])

    def _plan_block(self) -> range:
        """Return the next block's steps. It ends at the next evaluation or refresh, or earlier."""
        stops = (*self._evaluation_steps, *self._refresh_steps)
        next_stop = min((step for step in stops if step > self.step), default=0)
        return range(self.step, min(self.step + self._block_length, next_stop))

    def _run_block(self, steps: range, evaluation_step: int) -> None:
        previous_evaluation = max(step for step in self._evaluation_steps if step <= steps.start)
        window = min(_METRIC_WINDOW_STEPS, evaluation_step - previous_evaluation)
        for step, batch in zip(steps, self.batches.get_batches(steps), strict=True):
            self._prepare_step(step)
            # The logistic steps run eagerly, so the graph and the compiled code hold one loss.
            run_step = self.run_optimizer_step if self._is_logistic_step else self.run_step
            scores, objective = run_step(batch)
            if (step + 1) % _FLUSH_INTERVAL_STEPS == 0 and scores.is_cpu:
                weights = {*self.stack.parameters(), *self.result_stack.parameters()}
                flush_tiny_values(self.optimizer, weights)
            if self.fit.teacher:
                self._ema.update(step)
            if step >= evaluation_step - window:
                metrics = self.objective.compute_metrics(scores, objective, batch)
                self.window_sums += metrics / window

    def _prepare_step(self, step: int) -> None:
        self._seed_generator("noise", step)
        self._is_logistic_step = step < self._logistic_step_count
        if self.fit.schedule != "constant" or self.fit.warm_up:
            self._lr.fill_(self.fit.compute_learning_rate(step, self.total_steps))
        if self.regulariser is not None:
            self._progress.fill_(step / self.total_steps)

    def _run_forward(self, features: Tensor, batch: Batch) -> tuple[Tensor, Tensor]:
        with self.inputs.autocast():
            scores = self.stack(features).float()
        if self._is_logistic_step:
            return scores, self.objective.compute_logistic_objective(scores, batch)
        return scores, self.objective(scores, batch)

    def _seed_generator(self, purpose: str, step: int) -> None:
        if self.noisy:
            seed = derive_torch_seed(self.members[0].seed, purpose, step)
            # `torch.manual_seed` would seed every device, and is much slower.
            device = self.inputs.device
            if device.type == "cpu":
                torch.default_generator.manual_seed(seed)
            else:
                torch.get_device_module(device).manual_seed(seed)
