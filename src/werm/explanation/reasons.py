"""The main reasons for a row's score: the columns and the terms that move it most."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.sparse import vstack

from werm.errors import WermError
from werm.explanation.columns import (
    Column,
    ColumnModel,
    list_columns,
    measure_row_size,
    select_rows,
    split_batches,
)
from werm.explanation.effects import compute_shapley_values, compute_term_effects
from werm.explanation.reference import Reference
from werm.explanation.storage import EXPLANATION_FILE, read_explanation
from werm.explanation.terms import select_distinct_terms
from werm.preprocessing.encoder import EncodedRows, TabularPreprocessor

DEFAULT_REASON_COUNT = 3
_TERM_COUNT = 3
# An effect below this proportion of a row's largest is not a reason.
_MIN_RELATIVE_EFFECT = 0.05
# Smaller effects are rounding errors.
_MIN_EFFECT = 1e-9


class Reasons(NamedTuple):
    """Each row's reasons, the strongest first. Every array has the shape (rows, count).

    Attributes:
        column_indices: Indices into the model's columns, or into its terms for a sparse `X`. −1
            pads a row that has fewer reasons.
        effects: The change of the score that each column accounts for.
        terms: For a text column, a tuple of its leading terms. Otherwise an empty tuple.
    """

    column_indices: np.ndarray
    effects: np.ndarray
    terms: np.ndarray

    @classmethod
    def create_empty(cls, row_count: int, count: int) -> "Reasons":
        """Return `row_count` rows without reasons."""
        terms = np.empty((row_count, count), object)
        terms.fill(())
        return cls(np.full(terms.shape, -1), np.zeros(terms.shape), terms)

    @classmethod
    def concatenate(cls, blocks: Iterable["Reasons"]) -> "Reasons":
        """Join the reasons of consecutive blocks of rows."""
        return cls(*map(np.concatenate, zip(*blocks, strict=True)))


@dataclass(frozen=True)
class Explainer:
    """Finds the reasons for a model's scores, relative to its reference rows."""

    model: ColumnModel
    reference: Reference

    @classmethod
    def load(
        cls,
        directory: Path,
        compute_scores: Callable[[np.ndarray, Any], np.ndarray],
        preprocessor: TabularPreprocessor | None,
    ) -> "Explainer":
        """Return the explainer of the run in `directory`, whose model is `compute_scores`."""
        if not preprocessor or not (content := read_explanation(directory)):
            raise WermError(
                f"{directory} has no {EXPLANATION_FILE}, which reasons need. Runs with "
                "dataset=table and validation=folds write it since werm 0.6. Train such a run in "
                "a new output_dir."
            )

        def score(features: np.ndarray, sparse: Any = None, /, fold: Any = None) -> np.ndarray:
            return compute_scores(features, sparse)

        model = ColumnModel(score, list_columns(preprocessor))
        return cls(model, Reference.from_dict(content["reference"]))

    @property
    def mixture_count(self) -> int:
        """About how many rows are scored to explain one, not counting those for its terms."""
        return 2 * len(self.reference.features) * len(self.model.columns)

    def find_reasons(self, rows: EncodedRows, count: int, fold: int | None = None) -> Reasons:
        """Find the columns that raise a high score most, or that lower a low score most.

        A score is high if it is at least the mean score of the reference rows. A row's reasons do
        not depend on the other rows.

        Args:
            rows: The rows to explain.
            count: The maximum number of reasons for each row.
            fold: The fold whose models score the rows, or None for the final model.
        """
        output_count = self.model.score(*self.reference.encode_like(rows), fold=fold).shape[1]
        row_size = self.mixture_count * output_count + measure_row_size(rows)
        return Reasons.concatenate(
            self._find_batch_reasons(select_rows(rows, batch), count, fold)
            for batch in split_batches(len(rows.features), row_size)
        )

    def _find_batch_reasons(self, rows: EncodedRows, count: int, fold: int | None) -> Reasons:
        model, row_count, baseline = self.model, len(rows[0]), self.reference.encode_like(rows)
        pool = EncodedRows(
            np.vstack([rows.features, baseline.features]),
            None if rows.sparse is None else vstack([rows.sparse, baseline.sparse], "csr"),
        )
        scores = model.score(*pool, fold=fold)
        effects = compute_shapley_values(model, pool, scores, row_count, fold)
        signs = np.where(effects.sum(axis=1) < 0, -1, 1)

        def list_terms(column: Column, indices: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
            """Yield the indices and the effects of the terms of each of the rows `indices`."""
            selected = select_rows(rows, indices)
            matrix = compute_term_effects(model, column, selected, scores[indices], fold)
            for start, stop in pairwise(matrix.indptr):
                yield matrix.indices[start:stop], matrix.data[start:stop]

        candidates: Iterable[tuple[np.ndarray, np.ndarray]]
        if is_sparse := model.columns[0].column_type == "sparse":
            candidates = list_terms(model.columns[0], np.arange(row_count))
        else:
            candidates = ((np.arange(len(model.columns)), values) for values in effects)
        reasons = Reasons.create_empty(row_count, count)
        for row, (indices, values) in enumerate(candidates):
            order = _rank_effects(signs[row] * values)[:count]
            reasons.column_indices[row, : len(order)] = indices[order]
            reasons.effects[row, : len(order)] = values[order]

        for index, column in enumerate(() if is_sparse else model.columns):
            if column.sparse_inputs and (is_reason := reasons.column_indices == index).any():
                indices, ranks = is_reason.nonzero()
                for row, rank, (terms, values) in zip(
                    indices, ranks, list_terms(column, indices), strict=True
                ):
                    leading = terms[_rank_effects(signs[row] * values)]
                    words = (str(column.terms[term]) for term in leading)
                    reasons.terms[row, rank] = select_distinct_terms(words, _TERM_COUNT)
        return reasons


def _rank_effects(effects: np.ndarray) -> np.ndarray:
    """Return the indices of the positive effects that are not negligible, the largest first."""
    threshold = max(_MIN_RELATIVE_EFFECT * effects.max(initial=0), _MIN_EFFECT)
    return np.argsort(-effects, kind="stable")[: np.count_nonzero(effects >= threshold)]
