"""The weighted labels that the trees and the linear models learn, derived from a `Rewrite`."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import expit, log_softmax

from werm.evaluation.folds import FoldPlan
from werm.risk.rewrite import Rewrite
from werm.utils.random import create_generator

# More rows of the largest class than this multiple of the second largest add little information.
_MAX_CLASS_RATIO = 15
_MIN_SAMPLE_SIZE = 500


@dataclass(frozen=True)
class Target:
    """A weighted sample for supervised learning.

    Attributes:
        rows: Distinct indices into the training split, shape (n,).
        labels: Class indices, or standardised real targets, shape (n,).
        weights: Positive weights, shape (n,).
        class_count: The number of classes, some of which may have no rows. It is 0 in regression.
    """

    rows: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    class_count: int

    @property
    def output_count(self) -> int:
        """The number of scores for each row, which is 1 for two classes."""
        return self.class_count if self.class_count > 2 else 1

    @property
    def classes(self) -> np.ndarray:
        """The class index of each row. In regression, all rows have class 0."""
        return self.labels if self.class_count else np.zeros(len(self.rows), int)

    def sum_by_class(self, values: np.ndarray | None = None) -> np.ndarray:
        """Return each class's total of `values` (n,), or its row count, shape (classes,)."""
        return np.bincount(self.classes, values, max(self.class_count, 1))

    def select(self, mask: np.ndarray) -> Self:
        """Return the rows where `mask`, shape (n,), is true."""
        arrays = {name: getattr(self, name)[mask] for name in ("rows", "labels", "weights")}
        return replace(self, **arrays)

    def subsample(self, max_size: float, generator: np.random.Generator) -> Self:
        """Keep about `max_size` rows of each class at most, with the same expected weights.

        A row's probability is proportional to its weight, so that the heaviest rows are kept.
        """
        counts, totals = self.sum_by_class(), self.sum_by_class(self.weights)
        probabilities = np.minimum(1, max_size * self.weights / totals[self.classes])
        probabilities[(counts <= max_size)[self.classes]] = 1
        reweighted = replace(self, weights=self.weights / probabilities)
        return reweighted.select(generator.random(len(self.rows)) < probabilities)

    def balance_classes(self, exponent: float) -> Self:
        """Divide each class's weights by the `exponent`-th power of their total.

        This shifts the optimal logits by constants, which calibration removes. The weights are
        scaled so that the class with the fewest rows has mean 1.
        """
        weights = self.weights / self.sum_by_class(self.weights)[self.classes] ** exponent
        rarest = self.classes[self.sum_by_class()[self.classes].argmin()]
        return replace(self, weights=weights / weights[self.classes == rarest].mean())

    def compute_base_scores(self) -> np.ndarray:
        """Return the best constant scores, smoothed for absent classes, shape (outputs,)."""
        if not self.class_count:
            return np.zeros(1)
        logits = np.log(self.sum_by_class(self.weights) + self.weights.mean() / 2)
        return np.diff(logits) if self.class_count == 2 else logits - logits.mean()

    def compute_loss(self, scores: np.ndarray) -> tuple[float, np.ndarray]:
        """Return the total log loss or half squared error, and its gradient.

        Args:
            scores: Shape (n, outputs), which is also that of the gradient.
        """
        if self.class_count > 2:
            indices = np.arange(len(scores)), self.labels
            log_probabilities = log_softmax(scores, axis=1)
            losses, residuals = -log_probabilities[indices], np.exp(log_probabilities)
            residuals[indices] -= 1
        elif self.class_count:
            residuals = expit(scores) - self.labels[:, None]
            losses = -np.log(np.maximum(1 - np.abs(residuals[:, 0]), 1e-300))
        else:
            residuals = scores - self.labels[:, None]
            losses = np.square(residuals[:, 0]) / 2
        return float(self.weights @ losses), self.weights[:, None] * residuals


def can_blend(rewrite: Rewrite) -> bool:
    """Return whether weighted labels can express the risk, so that trees can minimise it."""
    extensions = ("term", "refresh", "offsets", "threshold", "soft_labels", "discriminant")
    is_plain = all(getattr(rewrite, name) is None for name in extensions)
    if rewrite.is_diagonal:
        return is_plain and bool((rewrite.compute_importance_weights() >= 0).all())
    return is_plain and rewrite.mixing.shape[1] == 2


def build_target(rewrite: Rewrite, class_count: int) -> Target:
    """Convert a risk for which `can_blend` holds to weighted labels.

    Trees overfit negative weights without bound. So with a two-dimensional M, each row gets the
    class for which its net weight is larger. For PU labels, this separates the labelled positives
    from the rest. Both are mixtures of the two classes, so the ranking is that of the true classes.
    """
    if rewrite.is_diagonal:
        labels = rewrite.groups if rewrite.targets is None else rewrite.targets
        weights = rewrite.compute_importance_weights()
        return Target(rewrite.rows, labels, weights, class_count).select(weights > 0)
    factors = rewrite.compute_row_terms()[1]
    negative, positive = (np.bincount(rewrite.rows, column) for column in factors.T)
    rows = np.flatnonzero(np.maximum(negative, positive) > 0)
    labels, weights = (positive > negative)[rows].astype(int), np.maximum(negative, positive)[rows]
    # With mean 1 in each class, the weights do not depend on the prior, which may be a loose bound.
    means = np.bincount(labels, weights) / np.maximum(np.bincount(labels), 1)
    return Target(rows, labels, weights / means[labels], class_count)


def generate_training_samples(
    target: Target, plan: FoldPlan, max_size: int, max_ratio: float = _MAX_CLASS_RATIO
) -> Iterator[Target]:
    """Yield the training rows of each of `plan.folds`, down-sampled independently.

    Args:
        target: The rows of all folds.
        plan: The folds.
        max_size: The approximate maximum number of rows, divided equally between the classes.
        max_ratio: The maximum size of the largest class, relative to the second largest.
    """
    problem, counts = plan.problem, np.sort(target.sum_by_class())
    class_size = max_size / int(np.count_nonzero(counts))
    if len(counts) > 1:
        class_size = min(class_size, max(_MIN_SAMPLE_SIZE, max_ratio * counts[-2]))
    for index, fold in enumerate(plan.folds):
        is_excluded = np.isin(target.rows, problem.evaluation_set.rows[fold.excluded])
        generator = create_generator(problem.observed.seed, "blend sample", index)
        yield target.select(~is_excluded).subsample(class_size, generator)
