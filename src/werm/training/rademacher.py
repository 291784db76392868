"""The Rademacher average in the excess-risk bound, estimated by training on random signs."""

import numpy as np
import torch
from torch import Tensor

from werm.risk.bounds import compute_signed_supremum
from werm.risk.losses import is_symmetric
from werm.risk.rewrite import Rewrite
from werm.training.module import BaseStackModule, Member
from werm.utils.random import create_generator


def list_bounded_members(module: BaseStackModule) -> list[int]:
    """Return the indices of the members that get a bound: known weights, and a loss in [0, 1]."""
    if module.fold_count > 1 or not module.fit.rademacher_draws or not is_symmetric(module.loss):
        return []
    return [
        index
        for index, member in enumerate(module.members)
        if member.sampler.rewrite.known_weights
        and member.sampler.rewrite.is_diagonal
        and not member.diverged
    ]


def build_signed_rewrite(member: Member, draw: int) -> Rewrite:
    """Return the risk mean(σ·loss) on `member`'s rows, for the random signs σ number `draw`."""
    rewrite = member.sampler.rewrite
    signs = create_generator(member.seed, "signs", draw).choice([-1.0, 1.0], len(rewrite.rows))
    return Rewrite(rewrite.rows, rewrite.groups, rewrite.sizes / len(signs), signs)


def compute_suprema(module: BaseStackModule) -> Tensor:
    """Estimate each member's supremum, after `module` was trained on signed rewrites.

    Returns:
        (members,) in float64, with NaN for a member that diverged.
    """
    suprema = []
    for member, scores in zip(module.members, module.compute_sample_scores().cpu(), strict=True):
        rewrite = member.sampler.rewrite
        losses = module.loss(scores[: len(rewrite.rows)], torch.tensor(rewrite.groups)[:, None])
        supremum = compute_signed_supremum(rewrite.row_weights, losses[:, 0].numpy())
        suprema.append(np.nan if member.diverged else supremum)
    return torch.tensor(suprema, dtype=torch.float64)
