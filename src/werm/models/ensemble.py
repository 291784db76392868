"""The calibrated ensemble of a cross-validated run's models."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn


class Ensemble(nn.Module):
    """Computes `scale` · (the members' mean score) + `shift`.

    The result has shape (rows, outputs). It holds log-odds if `outputs` is 1, and logits otherwise.

    Args:
        members: One model for each fold.
        outputs: Number of scores for each row.

    Attributes:
        scale: Scalar slope of the calibration, initially 1.
        shift: (outputs,) intercepts of the calibration, initially 0.
    """

    scale: Tensor
    shift: Tensor

    def __init__(self, members: Sequence[nn.Module], outputs: int) -> None:
        super().__init__()
        self.members = nn.ModuleList(members)
        self.register_buffer("scale", torch.ones((), device="cpu"))
        self.register_buffer("shift", torch.zeros(outputs, device="cpu"))

    def forward(self, inputs: Tensor) -> Tensor:
        mean = torch.stack([member(inputs) for member in self.members]).to(self.scale.dtype).mean(0)
        return self.scale * mean + self.shift
