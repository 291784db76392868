"""The formulas of the semi-supervised regularisers, which need no labels.

Scores have shape (rows, outputs): one score for each class, or a single one that is high for class
1. The penalties are unreduced, with shape (rows,).
"""

from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor

_MAX_DISTANCES_IN_MEMORY = 2**24


def probabilities(scores: Tensor) -> Tensor:
    """Convert scores to class probabilities.

    Args:
        scores: Logits, shape (rows, classes), or the log-odds of class 1, shape (rows, 1).

    Returns:
        The probabilities, shape (rows, classes), with two columns for a single score.
    """
    return _compute_log_probabilities(scores).exp()


def squared_distance(predictions: Tensor, targets: Tensor) -> Tensor:
    """Compute the consistency penalty ‖p − q‖² of temporal ensembling and the mean teacher.

    Args:
        predictions: The probabilities p, shape (..., classes).
        targets: The probabilities q, broadcastable to that shape.

    Returns:
        The squared Euclidean distances, shape (...).

    References:
        Laine and Aila 2017. Tarvainen and Valpola 2017.
    """
    return (predictions - targets).square().sum(-1)


def kl_divergence(target_scores: Tensor, scores: Tensor) -> Tensor:
    """Compute the Kullback–Leibler divergence KL(p ‖ q) from raw scores.

    Args:
        target_scores: The scores whose probabilities are p, shape (rows, outputs).
        scores: The scores whose probabilities are q, shape (rows, outputs).

    Returns:
        The divergences, shape (rows,).
    """
    log_p, log_q = _compute_log_probabilities(target_scores), _compute_log_probabilities(scores)
    return (log_p.exp() * (log_p - log_q)).sum(-1)


def ramp_up(progress: Tensor, length: float) -> Tensor:
    """Compute the factor exp(−5·(1 − t)²) on a penalty, where t = min(1, progress / length).

    Args:
        progress: The completed fraction of training, of any shape.
        length: The fraction at which the factor reaches 1. With 0, it is always 1.

    Returns:
        The factor, with the shape of `progress`.

    References:
        Laine and Aila 2017, Temporal Ensembling for Semi-Supervised Learning.
    """
    if not length:
        return torch.ones_like(progress)
    return (-5 * (1 - progress / length).clamp(min=0).square()).exp()


def nearest_neighbours(features: Tensor, count: int) -> Tensor:
    """Find each row's nearest other rows in Euclidean distance.

    Args:
        features: Shape (rows, ...). Each row is flattened.
        count: The number of neighbours.

    Returns:
        Row indices in order of increasing distance, shape (rows, count).
    """
    # Centred, because the expanded square would lose small distances in a large common offset.
    points = features.flatten(1).float()
    points = points - points.mean(0)
    norms, chunk_size = points.square().sum(1), max(1, _MAX_DISTANCES_IN_MEMORY // len(points))
    neighbours = []
    for start in range(0, len(points), chunk_size):
        distances = torch.addmm(norms, points[start : start + chunk_size], points.T, alpha=-2)
        distances.diagonal(start).fill_(torch.inf)
        neighbours.append(distances.topk(count, largest=False).indices)
    return torch.cat(neighbours)


def manifold_penalty(predictions: Tensor, neighbours: Tensor) -> Tensor:
    """Compute the mean of ‖f_i − f_j‖² over each row's k neighbours j.

    Over a whole graph with adjacency A, it sums to fᵀLf / k, where L is the Laplacian of A + Aᵀ.

    Args:
        predictions: The probabilities f of the rows, shape (rows, classes).
        neighbours: The probabilities of their neighbours, shape (rows, k, classes).

    Returns:
        The penalties, shape (rows,).

    References:
        Belkin et al. 2006.
    """
    return squared_distance(predictions.unsqueeze(1), neighbours).mean(1)


def virtual_adversarial_penalty(
    model: Callable[[Tensor], Tensor],
    features: Tensor,
    radius: float,
    divergence: Callable[[Tensor, Tensor], Tensor] = kl_divergence,
    probe: float = 0.25,
) -> Tensor:
    """Compute the divergence of each row's prediction under its worst small perturbation.

    One power iteration finds the direction. No gradient flows through the unperturbed scores. The
    model is called three times in its current mode, so BatchNorm's statistics change in training.

    Args:
        model: Maps features to scores of shape (rows, outputs).
        features: Shape (rows, ...).
        radius: The Euclidean norm of the perturbation.
        divergence: Maps the unperturbed and the perturbed scores to a penalty for each row.
        probe: The norm of the initial random perturbation, relative to `radius`. The paper's 10⁻⁶
            would round to 0 in bf16.

    Returns:
        The penalties, shape (rows,).

    References:
        Miyato et al. 2016, Distributional Smoothing with Virtual Adversarial Training.
    """
    with torch.no_grad():
        target = model(features)
    with torch.enable_grad():
        step = (probe * radius * _normalize_rows(torch.randn_like(features))).requires_grad_()
        [gradient] = torch.autograd.grad(divergence(target, model(features + step)).sum(), step)
    return divergence(target, model(features + radius * _normalize_rows(gradient)))


def ensembled(mean: Tensor, predictions: Tensor, visits: Tensor, momentum: float) -> Tensor:
    """Update the bias-corrected running mean of each row's predictions (temporal ensembling).

    The result equals Z / (1 − α^t), where Z ← α·Z + (1 − α)·z starts at 0.

    Args:
        mean: The previous result, shape (rows, classes).
        predictions: The new probabilities z, shape (rows, classes).
        visits: t, the number of predictions of each row including this one, shape (rows,).
        momentum: α, at least 0 and below 1.

    Returns:
        The updated mean, shape (rows, classes).

    References:
        Laine and Aila 2017, Temporal Ensembling for Semi-Supervised Learning.
    """
    return mean.lerp(predictions, ((1 - momentum) / (1 - momentum**visits)).unsqueeze(-1))


def _compute_log_probabilities(scores: Tensor) -> Tensor:
    return (F.pad(scores, (1, 0)) if scores.shape[-1] == 1 else scores).log_softmax(-1)


def _normalize_rows(rows: Tensor) -> Tensor:
    # The square of a confident row's gradient underflows, so it is first scaled by its maximum.
    flat = F.normalize(rows.flatten(1), p=torch.inf, eps=torch.finfo(rows.dtype).tiny)
    return F.normalize(flat).view_as(rows)
