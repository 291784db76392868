"""The non-negative correction of Kiryo et al. 2017, for any number of partial risks.

A true partial risk is never negative, so a negative estimate indicates overfitting. The functions
do not branch on tensor values, so a CUDA graph can capture them.
"""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from werm.errors import WermError


@dataclass(frozen=True)
class Correction:
    """The parameters of the non-negative correction.

    While every partial risk r_k is at least −beta, a step minimises Σ r_k. Otherwise it minimises
    −discount·Σ r_k over only those below −beta. For PU learning, this is nnPU.

    Attributes:
        beta: The tolerance for a negative partial risk, at least 0.
        discount: The factor on a correcting step, from 0 to 1. The paper calls it γ.

    References:
        Kiryo et al. 2017, Positive-Unlabeled Learning with Non-Negative Risk Estimator,
        arXiv:1703.00593.
    """

    beta: float = 0.0
    discount: float = 1.0

    def __post_init__(self) -> None:
        if not 0 <= self.beta < math.inf:
            raise WermError(
                f"beta is {self.beta}, but it is the tolerance for a negative partial risk: give a "
                "number that is at least 0."
            )
        if not 0 <= self.discount <= 1:
            raise WermError(
                f"discount is {self.discount}, but it is the factor on a correcting step: give a "
                "number from 0 to 1."
            )


def build_correction(nonnegative: bool, beta: float, discount: float) -> Correction | None:
    """Return `Correction(beta, discount)`, or None if `nonnegative` is false."""
    correction = Correction(beta, discount)
    if not nonnegative and correction != Correction():
        raise WermError("beta and discount apply only when nonnegative is true.")
    return correction if nonnegative else None


def compute_corrected_risk(partial_risks: Tensor) -> Tensor:
    """Compute the risk to report, Σ max(0, r_k), from partial risks of shape (..., m)."""
    return partial_risks.clamp(min=0).sum(-1)


def compute_corrected_objective(
    partial_risks: Tensor, beta: Tensor | float, discount: Tensor | float
) -> Tensor:
    """Compute the objective of a training step, as `Correction` defines it.

    Args:
        partial_risks: The r_k, shape (..., m).
        beta: Broadcastable to (..., 1). An infinite value disables the correction.
        discount: Broadcastable to (..., 1).

    Returns:
        The objective, shape (...).
    """
    is_below = partial_risks < -beta
    factors = torch.where(is_below.any(-1, keepdim=True), -discount * is_below, 1)
    return (factors * partial_risks).sum(-1)
