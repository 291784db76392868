"""A linear model on Gaussian kernels that are centred on observed rows."""

import math
from collections.abc import Callable

import torch
from pydantic import PositiveFloat, PositiveInt
from torch import Tensor, nn

from werm.errors import WermError
from werm.models.initialisation import initialize_weights


class GaussianBasis(nn.Module):
    """Computes exp(−‖x − c‖²/2σ²) for each centre c. `adapt` sets the centres and σ, as buffers."""

    centres: Tensor
    sigma: Tensor

    def __init__(self, input_count: int, centre_count: int, bandwidth: float) -> None:
        super().__init__()
        self.bandwidth = bandwidth
        self.register_buffer("centres", torch.zeros(centre_count, input_count))
        self.register_buffer("sigma", torch.ones(()))

    def adapt(self, sample: Callable[[int], Tensor]) -> None:
        """Set the centres and σ. `sample(n)` returns the features of up to n observed rows."""
        rows = sample(len(self.centres))
        if len(rows) < len(self.centres):
            raise WermError(
                f"model.centres is {len(self.centres):,}, but only {len(rows):,} rows are "
                "observed. Lower model.centres."
            )
        self.centres.copy_(rows.flatten(1))
        distances = torch.pdist(self.centres)
        # Duplicate rows could make the median 0.
        nonzero = distances[distances > 0]
        self.sigma.fill_(self.bandwidth * (nonzero.median() if len(nonzero) else 1))

    def forward(self, x: Tensor) -> Tensor:
        # ‖x‖² + ‖c‖² − 2x·c loses precision by cancellation, so it is centred and in fp32.
        with torch.autocast(x.device.type, enabled=False):
            mean = self.centres.mean(0)
            x, centres = x.float() - mean, self.centres - mean
            squared_norms = x.norm(dim=-1, keepdim=True) ** 2 + centres.norm(dim=-1) ** 2
            squared_distances = squared_norms - x @ (2 * centres.T)
            return torch.exp(squared_distances.clamp(min=0) / (-2 * self.sigma**2))


def gaussian_kernel(
    shape: tuple[int, ...], outputs: int, *, centres: PositiveInt, bandwidth: PositiveFloat
) -> nn.Module:
    """Build a `GaussianBasis` followed by a linear layer.

    Args:
        shape: Shape of one row's features.
        outputs: Number of scores for each row.
        centres: Number of kernels.
        bandwidth: σ, as a multiple of the median distance between two centres.
    """
    basis = GaussianBasis(math.prod(shape), centres, bandwidth)
    return initialize_weights(nn.Sequential(nn.Flatten(), basis, nn.Linear(centres, outputs)))
