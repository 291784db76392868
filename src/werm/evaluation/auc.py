"""The weighted area under the ROC curve (AUC), with ties counting one half.

It is computed on tensors, so that a whole stack's test scores stay on their device.
"""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from werm.stats.metrics import ProportionEstimate, compute_effective_size, compute_influences


def compute_auc(scores: Tensor, is_positive: Tensor, weights: Tensor) -> Tensor:
    """Compute the probability that a positive row has a higher score than a negative one.

    Args:
        scores: Shape (..., rows).
        is_positive: False for a negative row, shape (rows,).
        weights: Row weights in float64, shape (rows,).

    Returns:
        The AUC, shape (...). It is 0 if either class has no weight.
    """
    placements = _compute_placements(_compute_dense_ranks(scores), weights * ~is_positive)
    positive_weights = weights * is_positive
    return (placements * positive_weights).sum(-1) / positive_weights.sum().clamp(min=1e-300)


def estimate_auc(
    scores: np.ndarray,
    is_positive: np.ndarray,
    weights: np.ndarray,
    group_ids: np.ndarray | None = None,
) -> ProportionEstimate:
    """Estimate the AUC with DeLong's variance.

    Args:
        scores: Shape (rows,).
        is_positive: False for a negative row, shape (rows,).
        weights: Row weights in float64, shape (rows,).
        group_ids: If given, the variance is cluster-robust over these groups.

    Returns:
        The value of `compute_auc`, with its effective sample size.
    """
    auc, influences = compute_auc_influences(scores, is_positive, weights)
    # Perfectly separated classes show no variance. Hanley and McNeil's formula then limits the
    # effective size to about four times the smaller class.
    samples = [weights * is_positive, weights * ~is_positive]
    size = compute_effective_size(auc, influences, group_ids, samples, max_factor=4)
    return ProportionEstimate(auc, size)


def compute_auc_influences(
    scores: np.ndarray, is_positive: np.ndarray, weights: np.ndarray
) -> tuple[float, np.ndarray]:
    """Return the AUC, and each row's contribution to its sampling error. See `estimate_auc`."""
    ranks = _compute_dense_ranks(torch.from_numpy(scores.copy()))
    means, influences = [], np.empty(len(scores))
    for mask, sign in ((is_positive, 1), (~is_positive, -1)):
        placements = _compute_placements(ranks, torch.from_numpy(weights * ~mask)).numpy()
        mean, class_influences = compute_influences(placements[mask], weights[mask])
        means.append(mean)
        influences[mask] = sign * class_influences
    return means[0], influences


def _compute_dense_ranks(scores: Tensor) -> Tensor:
    """Return the number of distinct lower scores for each row, shape (..., rows)."""
    # On a CPU, NumPy sorts several times as fast as PyTorch.
    order = torch.from_numpy(scores.numpy().argsort()) if scores.is_cpu else scores.argsort()
    ascending = scores.gather(-1, order)
    ranks = F.pad((ascending[..., 1:] != ascending[..., :-1]).cumsum(-1), (1, 0))
    return torch.empty_like(order).scatter_(-1, order, ranks)


def _compute_placements(ranks: Tensor, weights: Tensor) -> Tensor:
    """Return the proportion of `weights` below each row's rank, with ties counting one half."""
    totals = weights.new_zeros(ranks.shape).scatter_add_(-1, ranks, weights.expand_as(ranks))
    below = totals.cumsum(-1).sub_(totals, alpha=0.5)
    return below.gather(-1, ranks).div_(weights.sum().clamp(min=1e-300))
