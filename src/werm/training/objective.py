"""The training objective and the training metrics of each member, from a batch's scores."""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from werm.risk.correction import Correction, compute_corrected_objective, compute_corrected_risk
from werm.risk.losses import (
    Loss,
    LossFunction,
    Margin,
    compute_zero_one_loss,
    convert_class_offsets,
    is_symmetric,
    logistic,
)
from werm.risk.rewrite import Rewrite, compute_partial_risks
from werm.training.sampler import Batch, Sampler


class Objective:
    """Evaluates the members' rewritten risks, without synchronising with the device.

    Args:
        samplers: One for each member, with its rewrite.
        loss: The loss that all members use.
        device: Where the scores are.

    Attributes:
        can_saturate: Whether some member needs `compute_logistic_objective` in its first steps.
        metric_names: The columns of `compute_metrics`.
    """

    def __init__(self, samplers: Sequence[Sampler], loss: Loss, device: torch.device) -> None:
        self._samplers, self._loss = samplers, loss
        rewrites = [sampler.rewrite for sampler in samplers]
        self._has_correction = any(rewrite.correction or rewrite.refresh for rewrite in rewrites)
        self._beta, self._discount = torch.empty(2, len(rewrites), 1, device=device)
        self.set_corrections(rewrites)
        self._retained_correction: tuple[Tensor, Tensor] | None = None
        if any(weights := [sampler.retained_weight for sampler in samplers]):
            # The retained factors include their weight, so β is scaled with them.
            scales = torch.tensor([[weight or 1.0] for weight in weights], device=device)
            self._retained_correction = scales * self._beta, self._discount.clone()

        # A pairwise term does not saturate, and Rademacher signs need a bounded loss.
        is_eligible = [not rewrite.term and rewrite.row_weights.min() >= 0 for rewrite in rewrites]
        self.can_saturate = is_symmetric(loss) and any(is_eligible)
        self._starts_logistic = torch.tensor(is_eligible, device=device)

        self._offsets: Tensor | None = None
        if any(rewrite.offsets is not None for rewrite in rewrites):
            zeros = np.zeros(rewrites[0].mixing.shape[-1])
            offsets = np.array([[zeros if r.offsets is None else r.offsets] for r in rewrites])
            offsets = convert_class_offsets(offsets, loss.outputs(len(zeros)))
            self._offsets = torch.tensor(offsets, dtype=torch.float32, device=device)

        self.metric_names = ["train_risk", "train_uncorrected_risk", "train_objective"]
        self._is_classification = rewrites[0].targets is None
        if self._is_classification:
            self.metric_names.append("train_zero_one_risk")

    def set_corrections(self, rewrites: Sequence[Rewrite]) -> None:
        """Copy each rewrite's correction in place, so that a captured CUDA graph sees it."""
        corrections = [rewrite.correction for rewrite in rewrites]
        # An infinite β never triggers the correction.
        self._beta.copy_(torch.tensor([[c.beta if c else math.inf] for c in corrections]))
        self._discount.copy_(torch.tensor([[(c or Correction()).discount] for c in corrections]))

    def __call__(self, scores: Tensor, batch: Batch) -> Tensor:
        """Return the (members,) values to minimise, from `scores` (members, rows, outputs)."""
        partial_risks = self._compute_partial_risks(self._loss, scores, batch)
        if not self._has_correction:
            return partial_risks.sum(-1)
        objective = compute_corrected_objective(partial_risks, self._beta, self._discount)
        if self._retained_correction is None:
            return objective
        retained = compute_partial_risks(self._loss, scores, batch.targets, batch.retained_factors)
        return objective + compute_corrected_objective(retained, *self._retained_correction)

    def compute_logistic_objective(self, scores: Tensor, batch: Batch) -> Tensor:
        """Return the (members,) objective of the first `fit.logistic_steps` steps.

        A bounded loss has no gradient on badly misclassified rows, so a model that drifts to one
        class before it learns to rank stays constant. The logistic loss is unbounded, so it always
        gets the non-negative correction.
        """
        partial_risks = self._compute_partial_risks(Margin(logistic), scores, batch)
        objective = compute_corrected_objective(partial_risks, 0, 1)
        return objective.where(self._starts_logistic, self(scores, batch))

    def compute_metrics(self, scores: Tensor, objective: Tensor, batch: Batch) -> Tensor:
        """Compute one batch's training metrics. A member's risks are corrected if its objective is.

        Args:
            scores: (members, rows, outputs).
            objective: (members,) the step's objective, including any regulariser.
            batch: The batch that was scored.

        Returns:
            (members, len(metric_names)).
        """

        def compute_risk(partial_risks: Tensor) -> Tensor:
            is_corrected = self._beta[:, 0].isfinite()
            return compute_corrected_risk(partial_risks).where(is_corrected, partial_risks.sum(-1))

        partial_risks = self._compute_partial_risks(self._loss, scores, batch)
        columns = [compute_risk(partial_risks), partial_risks.sum(-1), objective]
        if self._is_classification:
            zero_one_risks = self._compute_partial_risks(compute_zero_one_loss, scores, batch)
            columns.append(compute_risk(zero_one_risks))
        return torch.stack(columns, dim=-1)

    def _compute_partial_risks(self, loss: LossFunction, scores: Tensor, batch: Batch) -> Tensor:
        """Return (members, terms), with one more column if some rewrite has a `term`."""
        scores = scores if self._offsets is None else scores + self._offsets
        partial_risks = compute_partial_risks(loss, scores, batch.targets, batch.factors)
        if not any(sampler.rewrite.term for sampler in self._samplers):
            return partial_risks
        extra_terms = [
            term(loss, member_scores.split(sampler.quotas), rows.split(sampler.quotas))
            if (term := sampler.rewrite.term)
            else member_scores.new_zeros(())
            for sampler, member_scores, rows in zip(self._samplers, scores, batch.rows, strict=True)
        ]
        return torch.cat([partial_risks, torch.stack(extra_terms)[:, None]], dim=-1)
