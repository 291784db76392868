"""Choose the members' settings and weights from their held-out scores."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.optimize import minimize
from scipy.special import log_softmax

from werm.blend.members import Member
from werm.blend.targets import Target
from werm.evaluation.folds import FoldPlan
from werm.stats.weights import effective_sample_size
from werm.utils.random import create_generator

_MAX_ROW_COUNT = 40_000
_LOG_SLOPE_STD = 2.0
# Stops a sequence of settings: a smaller improvement of the negative log-likelihood is noise.
_MIN_IMPROVEMENT = 0.1


class Stacking(NamedTuple):
    """A fitted combination of members.

    Attributes:
        weights: The weights of the standardised scores, shape (members,). They sum to 1.
        scales: The factors on the raw scores, shape (members,).
        loss: The penalised negative log-likelihood of the held-out labels.
    """

    weights: np.ndarray
    scales: np.ndarray
    loss: float


@dataclass(frozen=True)
class HeldOutSample:
    """The held-out rows that select settings: those of the forward folds, if there are any.

    Attributes:
        target: Their labels, in the order of the folds. A weight of 1 counts as one observation.
        fold_rows: {index into `FoldPlan.folds`: that fold's part of `target.rows`}.
    """

    target: Target
    fold_rows: dict[int, np.ndarray]

    @classmethod
    def from_plan(cls, plan: FoldPlan, target: Target) -> Self:
        """Sample the held-out rows of `target`."""
        rows = plan.problem.evaluation_set.rows
        row_folds = np.full(max(rows.max(), target.rows.max()) + 1, -1)
        first_fold = 0 if plan.forward_set is None else plan.ensemble_size
        for index, fold in enumerate(plan.folds[first_fold:], first_fold):
            row_folds[rows[fold.held_out]] = index
        target = target.select(row_folds[target.rows] >= 0)
        size = effective_sample_size(target.weights)
        target = replace(target, weights=target.weights * size / target.weights.sum())
        generator = create_generator(plan.problem.observed.seed, "blend selection")
        target = target.subsample(_MAX_ROW_COUNT / len(target.sum_by_class()), generator)
        target = target.select(np.argsort(row_folds[target.rows], kind="stable"))
        folds = row_folds[target.rows]
        return cls(target, {index: target.rows[folds == index] for index in np.unique(folds)})

    def compute_scores(
        self, member: Member, features: np.ndarray, sparse: Any = None
    ) -> np.ndarray:
        """Score the rows with their folds' models, from the whole split. Shape (n, outputs)."""
        parts = self.fold_rows.items()
        return np.vstack([member.score_rows(fold, rows, features, sparse) for fold, rows in parts])

    def select_candidate[Candidate](
        self, candidates: Iterable[tuple[Candidate, np.ndarray]]
    ) -> Candidate:
        """Return the last of the (candidate, held-out scores) pairs that lowered the loss.

        The iteration stops at the first that does not, so later candidates are never fitted.
        """
        accepted: list[Candidate] = []
        best_loss = np.inf
        for candidate, scores in candidates:
            loss = self.fit_stacking([scores], np.zeros(1)).loss
            if accepted and not loss < best_loss - _MIN_IMPROVEMENT:
                break
            accepted, best_loss = [candidate], loss
        return accepted[0]

    def fit_stacking(
        self, member_scores: Sequence[np.ndarray], pseudo_counts: np.ndarray
    ) -> Stacking:
        """Fit convex weights, a slope and intercepts by maximum a posteriori estimation.

        Args:
            member_scores: Each member's scores of `target.rows`, shape (n, outputs).
            pseudo_counts: A Dirichlet prior on the weights, shape (members,). With few labels, the
                weights stay close to its proportions.
        """
        target, count = self.target, len(member_scores)
        total = target.weights.sum()
        scores = np.array(member_scores)
        if target.output_count > 1:
            scores -= scores.mean(2, keepdims=True)
        scores -= (target.weights @ scores)[:, None] / total
        stds = np.sqrt(np.square(scores).mean(2) @ target.weights / total) + 1e-9
        scores = scores.reshape(count, -1) / stds[:, None]

        def compute_objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            logits, log_slope, shift = np.split(parameters, [count, count + 1])
            log_weights, slope = log_softmax(logits), np.exp(log_slope)
            weights = np.exp(log_weights)
            blended = (slope * weights @ scores).reshape(-1, len(shift)) + shift
            loss, gradient = target.compute_loss(blended)
            if not target.class_count:
                # The normal likelihood, with the variance at its optimum.
                variance = 2 * loss / total + 1e-9
                loss, gradient = total * np.log(variance) / 2, gradient / variance
            slopes = slope * weights * (scores @ gradient.ravel())
            loss += (log_slope[0] / _LOG_SLOPE_STD) ** 2 / 2 - pseudo_counts @ log_weights
            parts = [
                slopes - pseudo_counts - weights * (slopes - pseudo_counts).sum(),
                slopes.sum() + log_slope / _LOG_SLOPE_STD**2,
                gradient.sum(0),
            ]
            return loss, np.concatenate(parts)

        start = np.append(np.zeros(count + 1), target.compute_base_scores())
        bounds = [(-10, 10)] * (count + 1) + [(None, None)] * target.output_count
        optimum = minimize(compute_objective, start, jac=True, bounds=bounds, tol=1e-7)
        weights = np.exp(log_softmax(optimum.x[:count]))
        return Stacking(weights, np.exp(optimum.x[count]) * weights / stds, float(optimum.fun))
