"""Bounded samples of the cross-validated rows, each scored by the models that held it out."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from werm.evaluation.folds import FoldPlan
from werm.evaluation.sets import EvaluationSet, PUEvaluationSet
from werm.explanation.columns import ColumnModel, select_rows
from werm.explanation.reference import Reference
from werm.preprocessing.encoder import EncodedRows
from werm.utils.random import create_generator

# Each repeat of a row gets another donor, which averages out the noise of the permutation.
_MAX_REPEAT_COUNT = 5
_REFERENCE_SAMPLE_SIZE = 2000


class Sample(NamedTuple):
    """Rows of the evaluation set, which can repeat.

    Attributes:
        indices: Indices into the evaluation set, shape (rows,).
        weights: Their weights, with which they represent the whole set.
    """

    indices: np.ndarray
    weights: np.ndarray


@dataclass(frozen=True)
class HeldOutRows:
    """A cross-fitted model with its training split.

    Attributes:
        model: The model.
        plan: Its folds.
        inputs: The encoded rows of the whole training split.
    """

    model: ColumnModel
    plan: FoldPlan
    inputs: EncodedRows

    @property
    def evaluation_set(self) -> EvaluationSet:
        """The rows that the folds partition."""
        return self.plan.problem.evaluation_set

    @cached_property
    def fold_indices(self) -> np.ndarray:
        """The fold that held out each row of the evaluation set."""
        indices = np.empty(len(self.evaluation_set.rows), int)
        for index, fold in enumerate(self.plan.folds[: self.plan.ensemble_size]):
            indices[fold.held_out] = index
        return indices

    @cached_property
    def population_weights(self) -> np.ndarray:
        """The evaluation set's weights, with 0 for a separate sample of positives."""
        evaluation_set = self.evaluation_set
        if isinstance(evaluation_set, PUEvaluationSet):
            return evaluation_set.weights * evaluation_set.is_population_sample
        return evaluation_set.weights

    def create_generator(self, purpose: str) -> np.random.Generator:
        """Return a random stream that depends only on the run's seed and on `purpose`."""
        return create_generator(self.plan.problem.observed.seed, purpose)

    def sample_population(self, size: int) -> np.ndarray:
        """Return `size` indices into the evaluation set that represent the population equally."""
        totals = self.population_weights.cumsum()
        # A systematic sample has each row of a small table about equally often.
        offsets = np.arange(size) + self.create_generator("population sample").random(size)
        return totals.searchsorted(offsets / size * totals[-1], "right")

    def fit_reference(self) -> Reference:
        """Return the reference rows that represent the population."""
        rows = self.evaluation_set.rows[self.sample_population(_REFERENCE_SAMPLE_SIZE)]
        return Reference.fit(self.model.columns, select_rows(self.inputs, rows))

    def sample_by_label(self, size: int) -> Sample:
        """Draw at most about `size` rows, equally many of each label. A rare label keeps all."""
        evaluation_set, generator = self.evaluation_set, self.create_generator("label sample")
        labels = np.where(evaluation_set.weights > 0, evaluation_set.fold_labels, -1)
        counts = np.bincount(labels[labels >= 0])
        indices, factors = [], []
        # What a rare label leaves unused goes to the more frequent ones.
        present = [label for label in np.argsort(counts, kind="stable") if counts[label]]
        for position, label in enumerate(present):
            quota, members = max(size // (len(present) - position), 2), np.where(labels == label)[0]
            if repeat_count := min(quota // len(members), _MAX_REPEAT_COUNT):
                drawn = np.repeat(members, repeat_count)
            else:
                drawn = generator.choice(members, quota, replace=False)
            size -= len(drawn)
            indices.append(drawn)
            factors.append(np.full(len(drawn), len(members) / len(drawn)))
        drawn = np.concatenate(indices)
        return Sample(drawn, evaluation_set.weights[drawn] * np.concatenate(factors))

    def draw_donors(self, indices: np.ndarray) -> np.ndarray:
        """For each of `indices`, draw a row of the population that the same fold held out.

        Returns:
            Indices into the split, shape (rows,).
        """
        generator, donors = self.create_generator("donors"), np.empty(len(indices), int)
        for fold, mask in self.group_by_fold(indices):
            candidates = self.plan.folds[fold].held_out
            # The constant matters only if the fold has no row of the population.
            weights = self.population_weights[candidates] + 1e-100
            donors[mask] = generator.choice(candidates, mask.sum(), p=weights / weights.sum())
        return self.evaluation_set.rows[donors]

    def group_by_fold(self, indices: np.ndarray) -> list[tuple[int, np.ndarray]]:
        """Return each fold that held out some of `indices`, with a mask of those."""
        folds = self.fold_indices[indices]
        return [(fold, folds == fold) for fold in np.unique(folds).tolist()]

    def score_replacements(
        self, indices: np.ndarray, column_indices: np.ndarray, donors: np.ndarray
    ) -> np.ndarray:
        """Score held-out rows in several variants, each of which replaces one column.

        Args:
            indices: Indices into the evaluation set, shape (rows,).
            column_indices: The column that each variant replaces, or −1 for none, (variants,).
            donors: The rows of the split that give the new values, broadcast to (variants, rows).

        Returns:
            Calibrated scores of shape (variants, rows, outputs).
        """
        rows = self.evaluation_set.rows[indices]
        donors = np.broadcast_to(donors, (len(column_indices), len(rows)))

        def score_fold(fold: int, positions: np.ndarray) -> np.ndarray:
            return self.model.score_mixtures(
                self.inputs,
                (len(column_indices), len(positions)),
                lambda variant, row: (
                    rows[positions[row]],
                    donors[variant, positions[row]],
                    self.model.build_column_mask(column_indices[variant]),
                ),
                fold,
            )

        positions = {fold: np.flatnonzero(mask) for fold, mask in self.group_by_fold(indices)}
        scores = np.concatenate([score_fold(*item) for item in positions.items()], axis=1)
        return scores[:, np.concatenate(list(positions.values())).argsort()]
