"""`fit=solver`: training a model's last layer with a direct solver."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from pydantic import NonNegativeInt, PositiveFloat
from torch import Tensor, nn

from werm.errors import WermError
from werm.risk.losses import Loss, convert_class_offsets
from werm.risk.rewrite import Rewrite
from werm.training.config import BaseTrainingConfig
from werm.training.inputs import Inputs
from werm.training.module import BaseStackModule, Member
from werm.training.sampler import Sampler
from werm.training.solvers.discriminant import MAX_FEATURE_COUNT, fit_discriminant
from werm.training.solvers.linear import solve, validate_problem

_CHUNK_ROWS = 4096
_MAX_DISCRIMINANT_BATCH_SIZE = 16_384


@dataclass(frozen=True, kw_only=True)
class SolverConfig(BaseTrainingConfig):
    """Settings of `fit=solver`. `configs/fit/solver.yaml` documents each, with its default."""

    weight_decay: PositiveFloat
    decay_biases: bool
    rademacher_draws: NonNegativeInt

    # Without annotations, these are constants and not settings.
    device = "cpu"
    precision = 32
    cuda_graph = False
    teacher = None
    evaluations = 1
    checkpoint_seconds = math.inf
    # A signal takes effect only once the whole stack is solved.
    stack_size = 1

    def validate_run(self, model: nn.Module, rewrite: Rewrite, loss: Loss, noisy: bool) -> None:
        if noisy:
            name, alternative = _describe_solver(rewrite)
            raise WermError(
                f"{name} supports no regulariser, augmentation or dropout. Use {alternative}."
            )
        feature_count = _split_model(model, rewrite)[1].in_features
        if rewrite.discriminant is None:
            validate_problem(rewrite, loss, feature_count)
        elif feature_count > MAX_FEATURE_COUNT:
            raise WermError(
                f"estimator=lda takes {MAX_FEATURE_COUNT:,} features at most, and there are "
                f"{feature_count:,}. Use features=resnet50, or estimator=adjusted."
            )

    def create_sampler(
        self, rewrite: Rewrite, seed: int, held_out: np.ndarray | None = None
    ) -> Sampler:
        """Create a sampler whose one batch gives the solution's training metrics.

        The batch has all rows, except for LDA, whose rows × classes scores may not fit in memory.
        """
        batch_size = _MAX_DISCRIMINANT_BATCH_SIZE if rewrite.discriminant else len(rewrite.rows)
        return Sampler(rewrite, seed, batch_size, False, min_quota=1, held_out=held_out)

    def count_steps(self, row_count: int, batch_size: int) -> int:
        """A solve counts as one step in curves and progress bars."""
        return 1


# What estimator=lda uses in place of the `fit` group.
DISCRIMINANT_CONFIG = SolverConfig(weight_decay=0.0, decay_biases=False, rademacher_draws=0)


class SolverModule(BaseStackModule):
    """Sets each member's last layer to the minimiser of its objective or to LDA, and evaluates it.

    The arguments are those of `BaseStackModule`. The options of gradient descent are ignored, since
    `SolverConfig.validate_run` rejects the runs that need them.
    """

    def __init__(
        self,
        members: Sequence[Member],
        inputs: Inputs,
        loss: Loss,
        fit: BaseTrainingConfig,
        **_options: object,
    ) -> None:
        super().__init__(members, inputs, loss, fit)
        self.stack = self.result_stack = self._build_stack([member.model for member in members])

    def configure_optimizers(self) -> None:
        return None

    @torch.no_grad()
    def training_step(self, placeholder: int) -> None:
        [batch] = self.batches.get_batches(range(1))
        scores = torch.stack(list(map(self._solve_member, self.members, batch.rows)))
        objective = self.objective(scores, batch)
        self.window_sums += self.objective.compute_metrics(scores, objective, batch)
        self.step = 1
        self.record_evaluation()

    def _solve_member(self, member: Member, batch_rows: Tensor) -> Tensor:
        """Update `member.model` in place, and return its scores of `batch_rows`."""
        rewrite = member.sampler.rewrite
        basis, last_layer = _split_model(member.model, rewrite)
        if member.sampler.training_mask is not None:
            rewrite = rewrite.select(member.sampler.training_mask)
        if rewrite.discriminant:
            coefficients, biases = fit_discriminant(
                lambda rows: basis(self.inputs.take(torch.from_numpy(rows))).numpy(),
                rewrite,
                rewrite.discriminant,
            )
            output_count = last_layer.out_features
            coefficients = convert_class_offsets(coefficients.T, output_count).T
            last_layer.weight.copy_(torch.from_numpy(coefficients))
            last_layer.bias.copy_(torch.from_numpy(convert_class_offsets(biases, output_count)))
            return member.model(self.inputs.take(batch_rows))
        rows, inverse = np.unique(rewrite.rows, return_inverse=True)
        chunks = torch.from_numpy(rows).split(_CHUNK_ROWS)
        features = torch.cat([basis(self.inputs.take(chunk)) for chunk in chunks])
        solution = solve(
            features.numpy(),
            replace(rewrite, rows=inverse),
            self.loss,
            weight_decay=self.fit.weight_decay,
            decay_biases=self.fit.decay_biases,
        )
        last_layer.weight.copy_(torch.from_numpy(solution.coefficients))
        last_layer.bias.fill_(solution.bias)
        return last_layer(features)[np.searchsorted(rows, batch_rows.numpy())]


def _split_model(model: nn.Module, rewrite: Rewrite) -> tuple[nn.Module, nn.Linear]:
    """Return the parameter-free feature map, and the linear layer that follows it."""
    if isinstance(model, nn.Sequential):
        basis, layer = nn.Sequential(*list(model)[:-1]), model[-1]
        if isinstance(layer, nn.Linear) and layer.bias is not None and not [*basis.parameters()]:
            return basis, layer
    name, alternative = _describe_solver(rewrite)
    raise WermError(
        f"{name} needs a model without a hidden layer. Use model=linear or model=kernel, or "
        f"gradient descent with {alternative}."
    )


def _describe_solver(rewrite: Rewrite) -> tuple[str, str]:
    """Return the setting that selected the solver, and the one that selects gradient descent."""
    if rewrite.discriminant:
        return "estimator=lda", "another estimator"
    return "fit=solver", "fit=default"
