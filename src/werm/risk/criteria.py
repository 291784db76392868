"""The rewritten risks as PyTorch modules, for a custom training loop."""

from collections.abc import Sequence

import numpy as np
import torch
from numpy.typing import ArrayLike
from torch import Tensor, nn

from werm.errors import WermError
from werm.risk.correction import (
    build_correction,
    compute_corrected_objective,
    compute_corrected_risk,
)
from werm.risk.losses import (
    TRAINABLE_LOSSES,
    Loss,
    Margin,
    MarginFunction,
    Softmax,
    compute_negated_loss,
    sigmoid,
)
from werm.risk.mixing import pu
from werm.risk.rewrite import compute_pairwise_risk, compute_partial_risks
from werm.stats.proportions import validate_prior
from werm.utils.messages import format_suggestion

_NO_LABELS_HINT = (
    "This loss takes no labels: pass the model's floating-point scores for each group, such as "
    "criterion(scores[is_labelled], scores) for a single sample."
)


class RewrittenLoss(nn.Module):
    """The risk of any mixing matrix M, such as one from `werm.mixing`.

    The partial risk of class k is r_k = Σ_j M[j, k] · (mean loss of group j against class k). With
    the correction, the value is Σ max(0, r_k), which is the number to log. The gradient is that of
    Σ r_k while every r_k ≥ −beta, and otherwise that of −discount·Σ r_k over those below −beta.

    Args:
        mixing: M, shape (groups, classes). With two classes, the columns are (negative, positive).
        loss: "cross_entropy" takes one score for each class. "sigmoid", "logistic", "ramp",
            "squared", "double_hinge" and any elementwise function of the margin take a single
            score, which is high for the positive class.
        nonnegative: Whether to apply the correction. False gives the unbiased risk Σ r_k.
        beta: The tolerance for a negative partial risk, at least 0.
        discount: The factor on a correcting step, from 0 to 1.

    References:
        Kiryo et al. 2017, arXiv:1703.00593, for the correction.
    """

    def __init__(
        self,
        mixing: ArrayLike,
        loss: str | MarginFunction = "cross_entropy",
        *,
        nonnegative: bool = True,
        beta: float = 0.0,
        discount: float = 1.0,
    ) -> None:
        super().__init__()
        self.mixing = np.array(mixing, dtype=float)
        if self.mixing.ndim != 2 or not np.isfinite(self.mixing).all():
            raise WermError("mixing must hold finite numbers, with shape (groups, classes).")
        self.loss = _resolve_loss(loss)
        self.outputs = self.loss.outputs(self.mixing.shape[1])
        self.correction = build_correction(nonnegative, beta, discount)
        self.groups = [f"group {index}" for index in range(len(self.mixing))]

    def forward(self, *scores: Tensor, weights: Sequence[Tensor] | None = None) -> Tensor:
        """Compute the risk of a batch.

        Args:
            *scores: The raw scores of each group, in the order of the rows of M, each of shape
                (rows, outputs), or (rows,) for a single score. Compute them in one forward pass,
                so that BatchNorm normalises all groups together.
            weights: The non-negative row weights of each group, each of shape (rows,).

        Returns:
            The risk, as a scalar.
        """
        if len(scores) != len(self.groups):
            raise WermError(f"Give the scores of {len(self.groups)} groups, not {len(scores)}.")
        tensors = _validate_scores(scores, self.groups, self.outputs)
        if weights is not None:
            _validate_weights(weights, tensors)
            weights = [weights[j].view(len(tensor), 1) for j, tensor in enumerate(tensors)]
            tensors = [tensor.view(len(tensor), -1) for tensor in tensors]
        if isinstance(self.loss, Margin):
            risks = self._compute_margin_risks(self.loss.function, tensors, weights)
        else:
            risks = self._compute_softmax_risks(tensors, weights)
        if self.correction is None:
            return risks.sum()
        step = compute_corrected_objective(risks, self.correction.beta, self.correction.discount)
        return compute_corrected_risk(risks.detach()) + (step - step.detach())

    def _compute_softmax_risks(
        self, scores: list[Tensor], weights: Sequence[Tensor] | None
    ) -> Tensor:
        """Concatenate the groups, so that the operation count does not depend on their number."""
        batch, sizes = torch.cat(scores), [len(tensor) for tensor in scores]
        factors = batch.new_tensor(self.mixing.T / sizes).repeat_interleave(
            torch.tensor(sizes, device=batch.device), dim=1, output_size=len(batch)
        )
        factors = factors.T if weights is None else factors.T * torch.cat(list(weights))
        classes = torch.arange(self.outputs, device=batch.device)
        return compute_partial_risks(self.loss, batch, classes, factors)

    def _compute_margin_risks(
        self, loss: MarginFunction, scores: list[Tensor], weights: Sequence[Tensor] | None
    ) -> Tensor:
        """Specialise `compute_partial_risks` to the non-zero entries of a two-class M.

        It scales each group's total and not each row's loss, which is 1.2 to 2 times as fast on a
        CPU as calling `compute_partial_risks` for each entry.
        """
        risks = [scores[0].new_zeros(())] * 2
        for j, (tensor, factors) in enumerate(zip(scores, self.mixing.tolist(), strict=True)):
            size = tensor.shape[0]
            totals: list[Tensor] = []
            for k in (k for k in (0, 1) if factors[k]):
                if totals and loss is sigmoid and weights is None:
                    totals.append(size - totals[0])  # ℓ(t) + ℓ(−t) = 1
                else:
                    losses = loss(tensor) if k else compute_negated_loss(loss, tensor)
                    totals.append((losses if weights is None else losses * weights[j]).sum())
                risks[k] = risks[k].add(totals[-1], alpha=factors[k] / size)
        return torch.stack(risks)


class PULoss(RewrittenLoss):
    """The non-negative risk (nnPU) or the unbiased risk (uPU) of positive and unlabelled rows.

    With R₊ = π·E_p ℓ(g) and r = E_u ℓ(−g) − π·E_p ℓ(−g), the value is R₊ + max(0, r). The gradient
    is that of R₊ + r while r ≥ −beta, and otherwise that of −discount·r.

    Args:
        prior: π, the proportion of positives in the population that the unlabelled rows sample.
        loss: "logistic", "sigmoid", "ramp", "squared", "double_hinge", "cross_entropy", or an
            elementwise function of the margin. The paper uses "sigmoid". Its gradient also vanishes
            on misclassified rows, so with a prior far from 0.5 it converges to a constant model.
        nonnegative: Whether to apply the correction. False gives uPU, R₊ + r.
        beta: The tolerance for a negative r, at least 0.
        discount: The factor on a correcting step, from 0 to 1.

    References:
        Kiryo et al. 2017, Positive-Unlabeled Learning with Non-Negative Risk Estimator,
        arXiv:1703.00593. du Plessis et al. 2014, for uPU.
    """

    def __init__(
        self,
        prior: float,
        loss: str | MarginFunction = "logistic",
        *,
        nonnegative: bool = True,
        beta: float = 0.0,
        discount: float = 1.0,
    ) -> None:
        mixing = pu(float(prior))
        super().__init__(mixing, loss, nonnegative=nonnegative, beta=beta, discount=discount)
        self.prior, self.groups = float(prior), ["positive", "unlabelled"]

    def forward(self, scores_positive: Tensor, scores_unlabeled: Tensor) -> Tensor:  # type: ignore[override]
        """Compute the risk of a batch, from the raw scores of one forward pass.

        Args:
            scores_positive: The scores of the labelled positives, shape (rows,) or (rows, 1), or
                (rows, 2) for "cross_entropy". A high score means positive.
            scores_unlabeled: The scores of a sample of the whole population. If one table has some
                of its positives labelled, these are the scores of all its rows.

        Returns:
            The risk, as a scalar.
        """
        return super().forward(scores_positive, scores_unlabeled)


class PUAUCLoss(nn.Module):
    """A differentiable estimate of 1 − AUC from positive and unlabelled rows.

    The value is (E_{p,u} ℓ(g_p − g_u) − π·E_{p,p′} ℓ(g_p − g_p′)) / (1 − π), over all distinct
    pairs in the batch. It trains a ranking, and leaves the decision threshold undetermined.

    Args:
        prior: π, the proportion of positives in the population that the unlabelled rows sample.
        loss: ℓ, with the same choices as in `PULoss`.

    References:
        Sakai et al. 2018, Semi-Supervised AUC Optimization Based on Positive-Unlabeled Learning.
    """

    def __init__(self, prior: float, loss: str | MarginFunction = "sigmoid") -> None:
        super().__init__()
        self.prior, self.loss = validate_prior(float(prior)), _resolve_loss(loss)
        self.outputs = self.loss.outputs(2)

    def forward(self, scores_positive: Tensor, scores_unlabeled: Tensor) -> Tensor:
        """Compute the risk of a batch, from the raw scores of one forward pass.

        Args:
            scores_positive: The scores of at least two labelled positives, shape (rows,) or
                (rows, 1), or (rows, 2) for "cross_entropy". A high score means positive.
            scores_unlabeled: The scores of a sample of the whole population.

        Returns:
            The risk, as a scalar.
        """
        positive, unlabelled = _validate_scores(
            (scores_positive, scores_unlabeled), ("positive", "unlabelled"), self.outputs
        )
        if len(positive) < 2:
            raise WermError("The batch has one positive row, and pairs of positives need two.")
        if positive.ndim != unlabelled.ndim:
            positive, unlabelled = positive.flatten(), unlabelled.flatten()
        rows = [torch.arange(len(positive), device=positive.device)]
        return compute_pairwise_risk(self.loss, [positive, unlabelled], rows, self.prior)


def _resolve_loss(loss: str | MarginFunction) -> Loss:
    if not isinstance(loss, str):
        return Margin(loss)
    losses: dict[str, Loss] = {name: Margin(value) for name, value in TRAINABLE_LOSSES.items()}
    losses["cross_entropy"] = Softmax()
    if loss not in losses:
        raise WermError(f"There is no trainable loss {loss!r}. {format_suggestion(loss, losses)}")
    return losses[loss]


def _validate_scores(scores: Sequence[Tensor], groups: Sequence[str], outputs: int) -> list[Tensor]:
    """Return each group's scores in at least single precision."""
    tensors = [_validate_group(*pair, outputs) for pair in zip(scores, groups, strict=True)]
    # Detect `criterion(scores, labels.float())`. Only such a call reads values from the device.
    first, last = tensors[0], tensors[-1]
    is_suspect = first.requires_grad and not last.requires_grad and len(first) == len(last)
    if is_suspect and ((last == 0) | (last.abs() == 1)).all():
        raise WermError(
            f"The {groups[-1]} scores have no gradient and only the values 0, 1 or -1. "
            + _NO_LABELS_HINT
        )
    return tensors


def _validate_group(scores: Tensor, group: str, outputs: int) -> Tensor:
    if not scores.is_floating_point():
        raise WermError(f"The {group} scores have dtype {scores.dtype}. {_NO_LABELS_HINT}")
    if not scores.ndim or (scores.shape[1:] or (1,)) != (outputs,):
        raise WermError(
            f"The {group} scores have shape {tuple(scores.shape)}. With this loss, give "
            f"{'one score' if outputs == 1 else f'{outputs} scores'} for each row."
        )
    if not scores.shape[0]:
        raise WermError(
            f"The batch has no {group} rows. Sample a fixed number of each group for every batch."
        )
    # A partial risk is a small difference of two means, which half precision would lose.
    return scores if scores.dtype in (torch.float32, torch.float64) else scores.float()


def _validate_weights(weights: Sequence[Tensor], scores: Sequence[Tensor]) -> None:
    sizes, expected = [tensor.numel() for tensor in weights], [len(tensor) for tensor in scores]
    if sizes != expected:
        raise WermError(f"weights has the sizes {sizes}, but the groups have {expected} rows.")
    # A compiled or captured graph cannot branch on values.
    is_capturing = weights[0].is_cuda and torch.cuda.is_current_stream_capturing()
    if is_capturing or torch.compiler.is_compiling():
        return
    values = torch.cat([tensor.detach().flatten() for tensor in weights])
    if not ((values >= 0) & values.isfinite()).all():
        raise WermError("weights has a negative or non-finite value. Each must be at least 0.")
