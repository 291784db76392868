"""Cross-validated training: a run is a stack of folds, each scored on its held-out rows."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import torch
from pydantic import PositiveInt
from torch import Tensor, nn

from werm.errors import WermError
from werm.evaluation import CRITERION
from werm.evaluation.folds import FoldPlan
from werm.evaluation.problem import Problem
from werm.evaluation.result import CrossValidationResult
from werm.evaluation.sets import Rule
from werm.models.ensemble import Ensemble
from werm.risk.losses import Loss
from werm.risk.rewrite import Rewrite
from werm.training.config import BaseTrainingConfig
from werm.training.inputs import Inputs
from werm.training.module import BaseStackModule, Member, StackModule
from werm.training.optimizer import copy_frozen_models
from werm.training.scoring import compute_training_scores
from werm.training.solvers.module import SolverModule
from werm.training.stack import Stack
from werm.utils.random import create_generator
from werm.utils.types import FoldCount

_FIRST_EVALUATION_STEP = 20
# If the label depends only on an interaction of features, the criterion is flat at first.
_MIN_STEPS_BEFORE_STOPPING = 200
# Early stopping ignores smaller improvements of the criterion. The threshold grows with the step,
# because on separable data the loss keeps falling and each further evaluation takes longer.
_MIN_IMPROVEMENT, _MIN_IMPROVEMENT_PER_STEP = 1e-3, 1e-6


@dataclass(frozen=True, kw_only=True)
class CrossValidationConfig:
    """Settings of `validation=folds`. `configs/validation/folds.yaml` documents each."""

    folds: FoldCount
    rule: Literal["auto", "last"] | Rule
    patience: PositiveInt | None
    balanced: bool

    def resolve_rule(self, problem: Problem) -> Rule:
        """Return the criterion to compute. `auto` and `last` use the evaluation set's default."""
        if self.rule == "auc" and (class_count := len(problem.observed.class_names)) != 2:
            raise WermError(
                f"validation.rule=auc is for two classes, but there are {class_count}. "
                "Use log_loss or error."
            )
        return problem.evaluation_set.default_rule if self.rule in ("auto", "last") else self.rule

    def build_training_rewrite(self, problem: Problem) -> Rewrite:
        """Return the rewrite that the folds minimise, with equal class weights if `balanced`."""
        # With 1% positives, weight decay would dominate the unbalanced risk.
        if self.balanced and problem.prior and not problem.rewrite.is_diagonal:
            return problem.rewrite.balance_classes(problem.prior)
        return problem.rewrite


class BaseCrossValidationModule(BaseStackModule):
    """Trains one member for each fold, and keeps the weights with the lowest criterion.

    Every member's curve is the whole run's. Instantiate `CrossValidationModule` or
    `CrossValidationSolverModule`, which add a training method.

    Args:
        plan: The folds, and the problem that they split.
        build: Builds an untrained model from a seed.
        settings: The validation settings.
        inputs: As in `BaseStackModule`, like `loss` and `fit`.
        **options: Further arguments of `StackModule`.
    """

    def __init__(
        self,
        plan: FoldPlan,
        build: Callable[[int], nn.Module],
        settings: CrossValidationConfig,
        inputs: Inputs,
        loss: Loss,
        fit: BaseTrainingConfig,
        **options: Any,
    ) -> None:
        self.plan, self.problem, self.fold_count = plan, plan.problem, len(plan.folds)
        rows = plan.problem.evaluation_set.rows
        rewrite = settings.build_training_rewrite(plan.problem)
        generator = create_generator(plan.problem.observed.seed, "fold seeds")
        seeds = generator.integers(2**31, size=self.fold_count).tolist()
        members = [
            Member(seed, build(seed), fit.create_sampler(rewrite, seed, rows[fold.excluded]))
            for seed, fold in zip(seeds, plan.folds, strict=True)
        ]
        best_models = copy_frozen_models([member.model for member in members])
        self._keeps_last = settings.rule == "last"
        # A rewrite with a refresh changes its labels on a schedule, so it never stops early.
        self._patience = None if self._keeps_last or rewrite.refresh else settings.patience
        super().__init__(members, inputs, loss, fit, **options)
        self.rule = settings.resolve_rule(plan.problem)
        warm_up = rewrite.refresh.times[0] if rewrite.refresh and rewrite.refresh.is_warm_up else 0
        self._warm_up_steps = round(warm_up * self.total_steps)
        self._best_stack = self._build_stack(best_models).eval()

    @property
    def done(self) -> bool:
        return super().done or self._should_stop_early()

    @property
    def best_point(self) -> dict[str, float]:
        """The point of the curve whose weights are kept."""
        curve = self.members[0].curve
        points = [point for point in curve if point["step"] > self._warm_up_steps]
        if self._keeps_last or not points:
            return curve[-1]
        return min(points, key=lambda point: point[CRITERION])

    def get_named_stacks(self) -> dict[str, Stack]:
        return super().get_named_stacks() | {"kept": self._best_stack}

    def build_result(self) -> CrossValidationResult:
        """Score each fold's held-out rows with its best weights."""
        return self.plan.build_result(self._compute_held_out_scores(self._best_stack))

    def build_ensemble(self, result: CrossValidationResult) -> Ensemble:
        """Return the best weights as a frozen model on the CPU, with `result`'s calibration."""
        models = [
            copy.deepcopy(self.members[0].model).cpu() for _ in range(self.plan.ensemble_size)
        ]
        for fold, model in enumerate(models):
            slices = self._best_stack.get_tensor_slices(fold).items()
            model.load_state_dict({name: tensor[index] for name, (tensor, index) in slices})
        ensemble = Ensemble(models, result.scores.shape[1])
        ensemble.scale.fill_(result.calibration.scale)
        ensemble.shift.copy_(torch.from_numpy(result.calibration.shift))
        return ensemble.requires_grad_(False).eval()

    def _list_evaluation_steps(self) -> list[int]:
        """With early stopping the steps are spaced geometrically, since any length may be best."""
        if self._patience is None or self.total_steps <= _FIRST_EVALUATION_STEP:
            return super()._list_evaluation_steps()
        steps = np.geomspace(self.total_steps, _FIRST_EVALUATION_STEP, self.fit.evaluations)
        return np.unique(steps.round().astype(int)).tolist()

    @torch.no_grad()
    def _compute_curve_metrics(self) -> dict[str, Tensor]:
        """Compute the criterion, and keep the current weights if it is the lowest so far."""
        scores, criterion = self._compute_held_out_scores(self.result_stack), np.nan
        if all(np.isfinite(fold_scores).all() for fold_scores in scores):
            criterion = self.plan.build_result(scores).compute_criterion(self.rule)
        curve = self.members[0].curve
        is_first = not curve or curve[-1]["step"] <= self._warm_up_steps
        if self._keeps_last or is_first or criterion < self.best_point[CRITERION]:
            current = self.result_stack.list_tensors()
            for best, tensor in zip(self._best_stack.list_tensors(), current, strict=True):
                best.copy_(tensor)
        values = [criterion, *self.window_sums.mean(0).tolist()]
        return {
            name: torch.full((self.fold_count,), value, dtype=torch.float64)
            for name, value in zip([CRITERION, *self.objective.metric_names], values, strict=True)
        }

    def _compute_held_out_scores(self, stack: Stack) -> list[np.ndarray]:
        rows = [self.problem.evaluation_set.rows[fold.held_out] for fold in self.plan.folds]
        padded = compute_training_scores(stack, self.inputs, rows).cpu().numpy()
        return [scores[: len(indices)] for indices, scores in zip(rows, padded, strict=True)]

    def _should_stop_early(self) -> bool:
        """The result changes only at evaluations, so it does not depend on the block lengths."""
        criteria = [point[CRITERION] for point in self.members[0].curve]
        return has_converged(criteria, self._patience, self._get_next_evaluation_step())


class CrossValidationModule(BaseCrossValidationModule, StackModule):
    """Trains the folds by gradient descent."""


class CrossValidationSolverModule(BaseCrossValidationModule, SolverModule):
    """Solves each fold with `fit=solver`."""


def has_converged(criteria: Sequence[float], patience: int | None, next_step: int) -> bool:
    """Return whether the last `patience` of `criteria` improved too little to continue."""
    if patience is None or len(criteria) <= patience or next_step <= _MIN_STEPS_BEFORE_STOPPING:
        return False
    improvement = min(criteria[:-patience]) - min(criteria[-patience:])
    return improvement < max(_MIN_IMPROVEMENT, _MIN_IMPROVEMENT_PER_STEP * next_step)
