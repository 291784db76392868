"""PU estimators whose objective depends on the distribution of the predictions, not on row losses.

Both papers add a mixup penalty. Those are in `werm.training.mixup`, and each estimator's config
selects its own.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from werm.risk.estimators.pu import Prior, build_upu_rewrite
from werm.risk.losses import LossFunction
from werm.risk.observed import Observed
from werm.risk.rewrite import Rewrite
from werm.stats.scores import compute_binary_scores


def compute_variational_loss(positive_scores: Tensor, unlabelled_scores: Tensor) -> Tensor:
    """Compute log E_u[φ] − E_p[log φ], with φ = sigmoid(score) (Chen et al. 2020).

    Its minimisers are proportional to P(positive | x).

    Args:
        positive_scores: (n_p,) scores of labelled positives.
        unlabelled_scores: (n_u,) scores of an unlabelled sample of the population.
    """
    log_mean = F.logsigmoid(unlabelled_scores).logsumexp(0) - math.log(len(unlabelled_scores))
    return log_mean - F.logsigmoid(positive_scores).mean()


def compute_label_distribution_loss(
    positive_scores: Tensor, unlabelled_scores: Tensor, prior: float
) -> Tensor:
    """Compute 2π·|E_p[φ] − 1| + |E_u[φ] − π|, with φ = sigmoid(score) (Zhao et al. 2022).

    Args:
        positive_scores: (n_p,) scores of labelled positives.
        unlabelled_scores: (n_u,) scores of an unlabelled sample of the population.
        prior: π, the proportion of positives.
    """
    positive_error = 1 - positive_scores.sigmoid().mean()
    return 2 * prior * positive_error + (unlabelled_scores.sigmoid().mean() - prior).abs()


def build_vpu_rewrite(observed: Observed, *, prior: Prior = None) -> Rewrite:
    """Variational PU learning: minimise `compute_variational_loss`, and normalise φ by its maximum.

    Args:
        observed: Positives that are selected completely at random, and an unlabelled sample.
        prior: The proportion of positives, for validation only.
    """

    def compute_term(_: LossFunction, scores: Sequence[Tensor], __: Sequence[Tensor]) -> Tensor:
        return compute_variational_loss(*map(compute_binary_scores, scores))

    def compute_threshold(scores: np.ndarray) -> float:
        # The score at which φ is half of its maximum.
        return -float(np.logaddexp(0, np.log(2) - scores.max()))

    pu = build_upu_rewrite(observed, prior=prior)
    return replace(
        pu,
        mixing=np.zeros((2, 2)),
        term=compute_term,
        threshold=compute_threshold,
        needs_loss="log_odds",
    )


def build_dist_pu_rewrite(observed: Observed, *, prior: Prior = None) -> Rewrite:
    """Dist-PU: minimise `compute_label_distribution_loss`.

    Args:
        observed: Positives that are selected completely at random, and an unlabelled sample.
        prior: π, the proportion of positives.
    """
    pu = build_upu_rewrite(observed, prior=prior)
    compute_loss = partial(compute_label_distribution_loss, prior=pu.get_prior())

    def compute_term(_: LossFunction, scores: Sequence[Tensor], __: Sequence[Tensor]) -> Tensor:
        return compute_loss(*map(compute_binary_scores, scores))

    return replace(pu, mixing=np.zeros((2, 2)), term=compute_term, needs_loss="log_odds")
