"""Fully connected networks."""

import math
from collections.abc import Iterable
from typing import Any

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from werm.models.initialisation import initialize_weights


class Dense(nn.Sequential):
    """`Flatten`, an optional `Gate`, and then only `Linear`, `BatchNorm1d` and `ReLU` layers.

    The type marks a model that `werm.training.stack.DenseStack` can train.
    """


class Gate(nn.Module):
    """Multiplies each of `input_count` features by a learned factor."""

    def __init__(self, input_count: int) -> None:
        super().__init__()
        # A matrix, because weight decay treats vectors as biases and skips them.
        self.weight = nn.Parameter(torch.ones(1, input_count))

    def forward(self, inputs: Tensor) -> Tensor:
        return inputs * self.weight


def linear(shape: tuple[int, ...], outputs: int, *, std: PositiveFloat | None = None) -> nn.Module:
    """Build a linear model. The arguments are those of `mlp`."""
    return initialize_weights(Dense(nn.Flatten(), nn.Linear(math.prod(shape), outputs)), std)


def mlp(
    shape: tuple[int, ...],
    outputs: int,
    *,
    width: PositiveInt | None = None,
    depth: PositiveInt = 1,
    batch_norm: bool = False,
    std: PositiveFloat | None = None,
) -> nn.Module:
    """Build a multilayer perceptron with ReLU activations.

    Args:
        shape: Shape of one row's features, which the model flattens.
        outputs: Number of scores for each row.
        width: Units in each hidden layer. The default is the mean of the input and output sizes.
        depth: Number of hidden layers.
        batch_norm: Whether BatchNorm precedes each ReLU.
        std: Standard deviation of the initial weights. The default is LeCun's, 1/√fan-in.

    Returns:
        A module that maps (rows, *shape) to (rows, outputs).
    """
    input_count = math.prod(shape)
    width = width or (input_count + outputs) // 2
    layers: list[nn.Module] = [nn.Flatten()]
    for fan_in in [input_count] + [width] * (depth - 1):
        layers.append(nn.Linear(fan_in, width, bias=not batch_norm))
        if batch_norm:
            layers.append(nn.BatchNorm1d(width))
        layers.append(nn.ReLU(inplace=True))
    return initialize_weights(Dense(*layers, nn.Linear(width, outputs)), std)


def gated(shape: tuple[int, ...], outputs: int, *, width: PositiveInt = 64) -> nn.Module:
    """Build a `Gate` followed by one hidden layer. The arguments are those of `mlp`.

    Weight decay on both the gate and the first layer acts as a group lasso, which removes
    uninformative features.
    """
    flatten, *layers = mlp(shape, outputs, width=width).children()
    return Dense(flatten, Gate(math.prod(shape)), *layers)


def bottleneck(
    shape: tuple[int, ...], outputs: int, *, dimensions: PositiveInt = 2, width: PositiveInt = 64
) -> nn.Sequential:
    """Build a linear projection followed by one hidden layer (Sakai et al. 2018).

    Args:
        shape: Shape of one row's features.
        outputs: Number of scores for each row.
        dimensions: Output size of the projection, whose matrix is the parameter `1.weight`.
        width: Units in the hidden layer.
    """
    projection = initialize_weights(nn.Linear(math.prod(shape), dimensions, bias=False))
    return nn.Sequential(nn.Flatten(), projection, mlp((dimensions,), outputs, width=width))


@torch.no_grad()
def merge_gated_models(models: Iterable[Any]) -> nn.Module:
    """Concatenate the hidden layers of several `gated` models into one frozen network.

    Returns:
        A module that maps (rows, features) to the models' mean scores, (rows, outputs).
    """
    _, gates, hidden_layers, _, output_layers = zip(*models, strict=True)
    gated_layers = zip(hidden_layers, gates, strict=True)
    hidden = _build_frozen_linear(
        torch.cat([layer.weight * gate.weight for layer, gate in gated_layers]),
        torch.cat([layer.bias for layer in hidden_layers]),
    )
    output = _build_frozen_linear(
        torch.cat([layer.weight for layer in output_layers], dim=1) / len(output_layers),
        torch.stack([layer.bias for layer in output_layers]).mean(0),
    )
    return nn.Sequential(hidden, nn.ReLU(inplace=True), output)


def _build_frozen_linear(weight: Tensor, bias: Tensor) -> nn.Module:
    layer = nn.Linear(weight.shape[1], len(weight), device="meta").requires_grad_(False)
    layer.load_state_dict({"weight": weight, "bias": bias}, assign=True)
    return layer
