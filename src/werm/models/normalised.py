"""A linear head that ignores the norm of a row's features."""

import math

from pydantic import PositiveFloat
from torch import nn

from werm.models.dense import linear


def build_normalised_linear(
    shape: tuple[int, ...], outputs: int, *, std: PositiveFloat | None = None
) -> nn.Module:
    """Build a linear model on rows of unit root mean square. The arguments are those of `mlp`."""
    flatten, layer = linear(shape, outputs, std=std).children()
    normalisation = nn.RMSNorm(math.prod(shape), eps=1e-12, elementwise_affine=False)
    return nn.Sequential(flatten, normalisation, layer)
