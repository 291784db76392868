"""Semi-supervised regularisers for the training step. `werm.risk.smoothness` has the formulas."""

from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor, nn
from torch.func import functional_call

from werm.risk import smoothness
from werm.training.protocols import Context
from werm.utils.random import create_generator
from werm.utils.types import Proportion, ProportionBelowOne

RowCount = Annotated[int, Field(ge=2)]

_RADIUS_SAMPLE_SIZE = 4096


class Regulariser(nn.Module):
    """Base class of penalties that need no labels. A subclass implements `penalty`.

    Each step adds weight · ramp · (the mean `penalty` of a separate batch of observed rows) to the
    objective. Buffers are checkpointed.

    Args:
        context: The run's model, features and seed.
        weight: Factor on the mean penalty.
        ramp_up: The proportion of training over which the ramp rises to 1.
        batch_size: Rows in each step's penalty.

    Attributes:
        rows: All observed rows, as shuffled indices into the training split.
        needs_teacher: Set it to True in a subclass that uses `context.teacher`.
        needs_positives: Likewise for `context.positive_rows`.
    """

    needs_teacher = False
    needs_positives = False

    def __init__(self, context: Context, weight: float, ramp_up: float, batch_size: int) -> None:
        super().__init__()
        self.context, self.weight, self.ramp_up = context, weight, ramp_up
        self.batch_size = batch_size
        order = create_generator(context.seed, "regulariser").permutation(len(context.rows))
        self.rows = context.rows[torch.from_numpy(order)]

    def forward(self, progress: Tensor) -> Tensor:
        ramp = smoothness.ramp_up(progress, self.ramp_up)
        return self.weight * ramp * self.penalty(self.sample_indices()).mean()

    def penalty(self, indices: Tensor) -> Tensor:
        """Return the (batch_size,) penalties of `indices`, which index `self.rows`."""
        raise NotImplementedError

    def sample_indices(self) -> Tensor:
        """Draw `batch_size` distinct indices into `self.rows`, each with equal probability."""
        # One index from each of `size` equal intervals, which start at a random offset.
        row_count, device = len(self.rows), self.rows.device
        size = min(self.batch_size, row_count)
        interval = row_count // size
        offset = torch.randint(row_count, (), device=device)
        starts = interval * torch.arange(size, device=device) + offset
        return (starts + torch.randint(interval, (size,), device=device)) % row_count

    def features(self, indices: Tensor, noise: float = 0.0) -> Tensor:
        """Return a new augmented variant of some rows.

        Args:
            indices: (n,) indices into `self.rows`.
            noise: Standard deviation of Gaussian noise that is added after the augmentation.

        Returns:
            (n, *shape) features in fp32.
        """
        features = self.context.augment(self.context.inputs.take(self.rows[indices])).float()
        return features.add(torch.randn_like(features), alpha=noise) if noise else features

    def scores(self, features: Tensor, model: nn.Module | None = None) -> Tensor:
        """Run a model in training mode, without updating its BatchNorm statistics.

        Args:
            features: (n, *shape).
            model: The default is `context.model`.

        Returns:
            (n, outputs) scores in fp32.
        """
        model, inputs = self.context.model if model is None else model, self.context.inputs
        buffers = {name: buffer.clone() for name, buffer in model.named_buffers()}
        was_training = model.training
        with inputs.autocast():
            scores = functional_call(model.train(), buffers, inputs.cast_features(features))
        model.train(was_training)
        return scores.float()

    def predictions(self, features: Tensor, model: nn.Module | None = None) -> Tensor:
        """Like `scores`, but return (n, classes) probabilities unless the target is real."""
        scores = self.scores(features, model)
        return smoothness.probabilities(scores) if self.context.classes else scores


class Manifold(Regulariser):
    """Manifold regularisation (Belkin et al. 2006), on one random neighbour of each row.

    Args:
        neighbours: The number of nearest neighbours of each row in the graph.
        nodes: The maximum number of rows in the graph.
    """

    def __init__(
        self,
        context: Context,
        *,
        weight: NonNegativeFloat,
        ramp_up: Proportion,
        batch_size: RowCount,
        neighbours: PositiveInt,
        nodes: RowCount,
    ) -> None:
        super().__init__(context, weight, ramp_up, batch_size)
        self.rows = self.rows[:nodes]
        count = min(neighbours, len(self.rows) - 1)
        self.graph = nn.Buffer(smoothness.nearest_neighbours(context.inputs.take(self.rows), count))

    def penalty(self, indices: Tensor) -> Tensor:
        neighbours = self.graph[indices, torch.randint_like(indices, self.graph.shape[1])]
        features = self.features(torch.cat([indices, neighbours]))
        predictions, neighbour_predictions = self.predictions(features).chunk(2)
        return smoothness.manifold_penalty(predictions, neighbour_predictions.unsqueeze(1))


class VirtualAdversarial(Regulariser):
    """Virtual adversarial training (Miyato et al. 2016).

    Args:
        radius: The perturbation's norm. None gives a quarter of the rows' root mean square distance
            from their mean, which on MNIST is about the usual value of 2.
    """

    def __init__(
        self,
        context: Context,
        *,
        weight: NonNegativeFloat,
        ramp_up: Proportion,
        batch_size: RowCount,
        radius: PositiveFloat | None,
    ) -> None:
        super().__init__(context, weight, ramp_up, batch_size)
        sample = context.inputs.take(self.rows[:_RADIUS_SAMPLE_SIZE]).float()
        self.radius = radius or float(sample.var(0, correction=0).sum().sqrt()) / 4

    def penalty(self, indices: Tensor) -> Tensor:
        divergence = (
            smoothness.kl_divergence if self.context.classes else smoothness.squared_distance
        )
        return smoothness.virtual_adversarial_penalty(
            self.scores, self.features(indices), self.radius, divergence
        )


class TemporalEnsembling(Regulariser):
    """Temporal ensembling (Laine and Aila 2017): consistency with a row's earlier predictions.

    Args:
        noise: Standard deviation of Gaussian noise on the features.
        momentum: Decay of a row's running mean, each time that the row is drawn.
    """

    def __init__(
        self,
        context: Context,
        *,
        weight: NonNegativeFloat,
        ramp_up: Proportion,
        batch_size: RowCount,
        noise: NonNegativeFloat,
        momentum: ProportionBelowOne,
    ) -> None:
        super().__init__(context, weight, ramp_up, batch_size)
        self.noise, self.momentum = noise, momentum
        self.means = nn.Buffer(torch.zeros(len(self.rows), max(1, context.classes)))
        self.visits = nn.Buffer(torch.zeros(len(self.rows)))

    def penalty(self, indices: Tensor) -> Tensor:
        predictions = self.predictions(self.features(indices, self.noise))
        means, visits = self.means[indices], self.visits[indices]
        self.visits[indices] = visits + 1
        self.means[indices] = smoothness.ensembled(
            means, predictions.detach(), visits + 1, self.momentum
        )
        return smoothness.squared_distance(predictions, means) * (visits > 0)


class MeanTeacher(Regulariser):
    """Mean teacher (Tarvainen and Valpola 2017): consistency with the EMA teacher.

    The model and the teacher see independent variants of each row.

    Args:
        noise: Standard deviation of Gaussian noise on the features.
    """

    needs_teacher = True

    def __init__(
        self,
        context: Context,
        *,
        weight: NonNegativeFloat,
        ramp_up: Proportion,
        batch_size: RowCount,
        noise: NonNegativeFloat,
    ) -> None:
        super().__init__(context, weight, ramp_up, batch_size)
        self.noise = noise

    def penalty(self, indices: Tensor) -> Tensor:
        with torch.no_grad():
            targets = self.predictions(self.features(indices, self.noise), self.context.teacher)
        predictions = self.predictions(self.features(indices, self.noise))
        return smoothness.squared_distance(predictions, targets)
