"""Unreduced losses.

A margin loss is a function of the margin t = y·g, where g is the score and y is +1 for class 1
(positive) and −1 for class 0 (Kiryo et al. 2017, table 1). Each is elementwise: it takes margins of
any shape and returns losses of the same shape. `Margin`, `Softmax` and `SquaredError` implement
`Loss`, the interface that the risk uses.

A model has one output for each class, or a single output that is high for class 1.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import ImportString
from torch import Tensor

from werm.errors import WermError

MarginFunction = Callable[[Tensor], Tensor]
# The signature of `Loss.__call__`.
LossFunction = Callable[[Tensor, Tensor], Tensor]


def zero_one(margin: Tensor) -> Tensor:
    """Compute the 0-1 loss (1 − sign t)/2. It is symmetric, and has no gradient."""
    return (1 - margin.sign()) / 2


def ramp(margin: Tensor) -> Tensor:
    """Compute the ramp loss max(0, min(1, (1 − t)/2)). It is symmetric: ℓ(t) + ℓ(−t) = 1."""
    return ((1 - margin) / 2).clamp(0, 1)


def sigmoid(margin: Tensor) -> Tensor:
    """Compute the sigmoid loss 1/(1 + exp t). It is symmetric: ℓ(t) + ℓ(−t) = 1."""
    return torch.sigmoid(-margin)


def squared(margin: Tensor) -> Tensor:
    """Compute the squared loss (t − 1)²/4. It is linear-odd: ℓ(t) − ℓ(−t) = −t."""
    return (margin - 1).square() / 4


def logistic(margin: Tensor) -> Tensor:
    """Compute the logistic loss log(1 + exp −t). It is linear-odd: ℓ(t) − ℓ(−t) = −t."""
    return F.softplus(-margin)


def double_hinge(margin: Tensor) -> Tensor:
    """Compute the double hinge loss max(0, (1 − t)/2, −t). It is linear-odd: ℓ(t) − ℓ(−t) = −t."""
    return torch.maximum(F.relu((1 - margin) / 2), -margin)


TRAINABLE_LOSSES: dict[str, MarginFunction] = {
    function.__name__: function for function in (ramp, sigmoid, squared, logistic, double_hinge)
}


def compute_negated_loss(loss: MarginFunction, margin: Tensor) -> Tensor:
    """Compute ℓ(−t), which for the sigmoid loss takes one operation in place of three."""
    return margin.sigmoid() if loss is sigmoid else loss(-margin)


class Loss(Protocol):
    """A loss on a model's scores."""

    def outputs(self, classes: int) -> int:
        """Return the number of scores per row for `classes` classes, which is 0 in regression."""

    def __call__(self, scores: Tensor, targets: Tensor) -> Tensor:
        """Compute the loss of each row against each of m targets.

        Args:
            scores: Shape (..., rows, outputs).
            targets: Class indices or real values, broadcastable to (..., rows, m).

        Returns:
            The losses, shape (..., rows, m).
        """


@dataclass(frozen=True)
class Margin:
    """A margin loss on a single score, for the targets 0 (negative) and 1 (positive).

    Attributes:
        function: The loss as a function of the margin. A config gives its import path.
    """

    function: ImportString[MarginFunction]

    def outputs(self, classes: int) -> int:
        _require_classes(classes)
        if classes != 2:
            raise WermError(
                f"The {self.function.__name__} loss is for two classes, and the data set has "
                f"{classes}. Use loss=cross_entropy, or a data set of two classes."
            )
        return 1

    def __call__(self, scores: Tensor, targets: Tensor) -> Tensor:
        return self.function(scores * (2 * targets - 1))


@dataclass(frozen=True)
class Softmax:
    """Softmax cross-entropy, on one score for each class."""

    def outputs(self, classes: int) -> int:
        _require_classes(classes)
        return classes

    def __call__(self, scores: Tensor, targets: Tensor) -> Tensor:
        targets = targets.expand(*scores.shape[:-1], -1)
        if scores.is_cpu and scores.shape[-1] < 16:
            # So few classes do not fill a vector register. Transposed, it is ten times as fast.
            return -scores.mT.log_softmax(-2).gather(-2, targets.mT).mT
        return -scores.log_softmax(-1).gather(-1, targets)


@dataclass(frozen=True)
class SquaredError:
    """The squared error (g − y)², for a real target y."""

    def outputs(self, classes: int) -> int:
        if classes:
            raise WermError("loss=squared_error is for a real target. Use loss=cross_entropy.")
        return 1

    def __call__(self, scores: Tensor, targets: Tensor) -> Tensor:
        return (scores - targets).square()


def compute_zero_one_loss(scores: Tensor, targets: Tensor) -> Tensor:
    """Compute the 0-1 loss for either layout of scores, with the shapes of `Loss.__call__`."""
    if scores.shape[-1] == 1:
        return Margin(zero_one)(scores, targets)
    return (scores.argmax(-1, keepdim=True) != targets).to(scores.dtype)


def is_symmetric(loss: Loss) -> bool:
    """Return whether ℓ(t) + ℓ(−t) = 1, which also bounds the loss by 1."""
    margins = torch.tensor([0, 0.3, 1, 2, 50])
    return isinstance(loss, Margin) and torch.allclose(
        loss.function(margins) + loss.function(-margins), torch.ones(())
    )


def gives_log_odds(loss: Loss) -> bool:
    """Return whether the scores that minimise `loss` are log-odds or logits."""
    return isinstance(loss, Softmax) or loss == Margin(logistic)


def convert_class_offsets(per_class: np.ndarray, outputs: int) -> np.ndarray:
    """Convert logit offsets of shape (..., classes) to score offsets of shape (..., outputs)."""
    return np.diff(per_class) if outputs == 1 else per_class


def _require_classes(classes: int) -> None:
    if not classes:
        raise WermError("The data set's target is a number, not a class. Use loss=squared_error.")
