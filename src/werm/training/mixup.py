"""The mixup penalties of VPU and Dist-PU, for positive and unlabelled rows."""

import torch
import torch.nn.functional as F
from pydantic import NonNegativeFloat, PositiveFloat
from torch import Tensor, nn
from torch.distributions import Beta

from werm.stats.scores import compute_binary_scores
from werm.training.protocols import Context
from werm.training.regularisers import Regulariser, RowCount
from werm.utils.types import ProportionBelowOne


class Mixup(Regulariser):
    """Base class of penalties on convex combinations of two rows and of their soft labels.

    Args:
        context: The run's model, features and labelled positives.
        weight: Factor on the mean penalty.
        batch_size: Pairs of rows in each step's penalty.
        alpha: Each combination's coefficient is drawn from Beta(alpha, alpha).
    """

    needs_positives = True

    def __init__(self, context: Context, weight: float, batch_size: int, alpha: float) -> None:
        super().__init__(context, weight, 0, batch_size)
        self.is_positive = torch.isin(self.rows, context.positive_rows)
        self.alpha = nn.Buffer(torch.tensor(alpha), persistent=False)

    def compute_scores(self, features: Tensor) -> Tensor:
        """Return the (n,) log-odds of the positive class."""
        return compute_binary_scores(self.scores(features))

    def mix_pairs(self, features: Tensor, labels: Tensor) -> tuple[Tensor, Tensor]:
        """Combine the two halves of `features` (2, n, *shape) and of `labels` (2, n)."""
        coefficients = Beta(self.alpha, self.alpha, validate_args=False).sample(labels.shape[1:])
        per_row = coefficients.view(-1, *[1] * (features.ndim - 2))
        return features[0].lerp(features[1], per_row), labels[0].lerp(labels[1], coefficients)


class VpuMixup(Mixup):
    """The squared error in log φ between a positive and an unlabelled row (Chen et al. 2020)."""

    def __init__(
        self,
        context: Context,
        *,
        weight: NonNegativeFloat,
        batch_size: RowCount,
        alpha: PositiveFloat,
    ) -> None:
        super().__init__(context, weight, batch_size, alpha)
        self.positive_indices = self.is_positive.nonzero().squeeze(1)

    def penalty(self, indices: Tensor) -> Tensor:
        partners = self.positive_indices[torch.randint_like(indices, len(self.positive_indices))]
        features = self.features(torch.cat([indices, partners])).unflatten(0, (2, -1))
        probabilities = self.compute_scores(features[0]).sigmoid()
        labels = torch.stack([probabilities, torch.ones_like(probabilities)])
        mixed_features, mixed_labels = self.mix_pairs(features, labels)
        log_labels = mixed_labels.clamp(min=torch.finfo(torch.float32).tiny).log()
        return (log_labels - F.logsigmoid(self.compute_scores(mixed_features))).square()


class DistPuMixup(Mixup):
    """Entropy minimisation, and mixup of the model's own predictions (Zhao et al. 2022).

    Args:
        context: As in `Mixup`, like `batch_size` and `alpha`.
        weight: Factor on the cross-entropy of the mixed rows.
        start: The proportion of training before mixup begins.
        entropy_weight: Factor on the entropy of the rows' predictions.
        mixed_entropy_weight: Factor on the entropy of the mixed rows' predictions.
    """

    def __init__(
        self,
        context: Context,
        *,
        weight: NonNegativeFloat,
        batch_size: RowCount,
        alpha: PositiveFloat,
        start: ProportionBelowOne,
        entropy_weight: NonNegativeFloat,
        mixed_entropy_weight: NonNegativeFloat,
    ) -> None:
        super().__init__(context, weight, batch_size, alpha)
        self.start = start
        self.entropy_weight, self.mixed_entropy_weight = entropy_weight, mixed_entropy_weight

    def forward(self, progress: Tensor) -> Tensor:
        indices = self.sample_indices()
        features = self.features(indices)
        scores = self.compute_scores(features)
        labels = scores.detach().sigmoid().where(~self.is_positive[indices], 1)
        # The rows are shuffled, so the next one is a random partner.
        pairs = (torch.stack([values, values.roll(1, 0)]) for values in (features, labels))
        mixed_features, mixed_labels = self.mix_pairs(*pairs)
        mixed_scores = self.compute_scores(mixed_features)
        mixup = self.weight * F.binary_cross_entropy_with_logits(mixed_scores, mixed_labels)
        mixup = mixup + self.mixed_entropy_weight * _compute_mean_entropy(mixed_scores)
        return self.entropy_weight * _compute_mean_entropy(scores) + mixup * (
            progress >= self.start
        )


def _compute_mean_entropy(scores: Tensor) -> Tensor:
    return (F.softplus(scores) - scores * scores.sigmoid()).mean()
