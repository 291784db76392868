"""The effects of a row's columns, and of the terms in its text, on its score."""

import numpy as np
from scipy.sparse import csr_array
from scipy.special import logsumexp

from werm.explanation.columns import (
    Column,
    ColumnModel,
    measure_row_size,
    select_rows,
    split_batches,
)
from werm.preprocessing.encoder import EncodedRows
from werm.stats.scores import compute_binary_scores
from werm.utils.random import create_generator

# Each candidate costs a copy of its row, so a long text keeps those with the largest values.
_MAX_CANDIDATE_TERM_COUNT = 200


def select_explained_scores(scores: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """Reduce scores (rows, ..., outputs) to the explained one, of shape (rows, ...).

    That is the prediction of a regression, the log-odds of class 1 if there are two classes, and
    otherwise the log-odds of each row's entry in `classes`, (rows,).
    """
    if scores.shape[-1] <= 2:
        return compute_binary_scores(scores)
    is_own = classes.reshape(-1, *[1] * (scores.ndim - 1)) == np.arange(scores.shape[-1])
    return (scores * is_own).sum(axis=-1) - logsumexp(np.where(is_own, -np.inf, scores), axis=-1)


def compute_shapley_values(
    model: ColumnModel, pool: EncodedRows, scores: np.ndarray, row_count: int, fold: int | None
) -> np.ndarray:
    """Estimate each column's Shapley value from antithetic permutations.

    A row is changed into each reference row one column at a time, in a fixed random order and in
    its reverse. This is exact if the model has no interaction of more than two columns.

    Args:
        model: The model to explain.
        pool: The rows to explain, followed by the reference rows.
        scores: The model's scores of `pool`, shape (pool rows, outputs).
        row_count: The number of rows to explain.
        fold: The fold whose models gave `scores`, or None for the final model.

    Returns:
        An array (rows, columns). A row sums to its score minus the reference rows' mean score.
    """
    classes, column_count = scores[:row_count].argmax(axis=1), len(model.columns)
    reference_count = len(scores) - row_count
    orders = np.tile(np.arange(column_count), (reference_count, 1))
    forward = create_generator(0, "column orders").permuted(orders, axis=1)
    # For each path, the step after which each column is that of the path's reference row.
    steps = np.vstack([forward, column_count - 1 - forward])
    donors = row_count + np.tile(np.arange(reference_count), 2)

    paths = np.empty((row_count, len(steps), column_count + 1, scores.shape[1]))
    paths[:, :, 0], paths[:, :, -1] = scores[:row_count, None], scores[donors]
    # A step to an equal value keeps the score, which saves half of the work on binary columns.
    is_different = np.tile(_find_different_columns(model, pool, row_count), (1, 2, 1))
    is_scored = np.take_along_axis(is_different, steps.argsort(axis=1)[None], axis=2)[:, :, :-1]
    row_indices, path_indices, step_indices = is_scored.nonzero()

    def select_mixtures(batch: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        path = path_indices[batch]
        return row_indices[batch], donors[path], steps[path] <= step_indices[batch, None]

    if len(row_indices):
        mixed = model.score_mixtures(pool, row_indices.shape, select_mixtures, fold)
        paths[row_indices, path_indices, step_indices + 1] = mixed
    for step in range(column_count - 1):
        np.copyto(paths[:, :, step + 1], paths[:, :, step], where=~is_scored[:, :, step, None])
    decreases = -np.diff(select_explained_scores(paths, classes), axis=2)
    return np.take_along_axis(decreases, steps[None], axis=2).mean(axis=1)


def compute_term_effects(
    model: ColumnModel, column: Column, rows: EncodedRows, scores: np.ndarray, fold: int | None
) -> csr_array:
    """Compute how far each row's score falls if one term is removed from it.

    Args:
        model: The model to explain.
        column: One of its columns that has sparse inputs.
        rows: The rows to explain.
        scores: Their scores, shape (rows, outputs).
        fold: The fold whose models gave `scores`, or None for the final model.

    Returns:
        A matrix (rows, terms of `column`), with an entry for each term that was tested.
    """
    part = column.sparse_inputs
    assert part is not None
    block = rows.sparse[:, part]
    entries = block.tocoo()
    order = np.lexsort((-np.abs(entries.data), entries.row))
    order = order[np.arange(len(order)) - block.indptr[entries.row] < _MAX_CANDIDATE_TERM_COUNT]
    row_indices, terms, effects = entries.row[order], entries.col[order], np.empty(len(order))
    projected = column.project(block) if column.project else None

    classes = scores.argmax(axis=1)
    explained = select_explained_scores(scores, classes)
    longest_row = select_rows(rows, np.diff(rows.sparse.indptr).argmax(keepdims=True))
    for batch in split_batches(len(order), measure_row_size(longest_row)):
        indices = row_indices[batch]
        features, sparse = select_rows(rows, indices)
        removed = np.repeat(terms[batch] + part.start, np.diff(sparse.indptr))
        sparse.data[sparse.indices == removed] = 0
        sparse.eliminate_zeros()
        if column.project and projected is not None:
            features[:, column.inputs] += column.project(sparse[:, part]) - projected[indices]
        changed = model.score(features, sparse, fold=fold)
        effects[batch] = explained[indices] - select_explained_scores(changed, classes[indices])
    return csr_array((effects, (row_indices, terms)), block.shape)


def _find_different_columns(model: ColumnModel, pool: EncodedRows, row_count: int) -> np.ndarray:
    """Return a mask (rows, reference rows, columns). A sparse column always counts as different."""
    is_different = pool.features[:row_count, None] != pool.features[row_count:]
    masks = [
        is_different[:, :, column.inputs].any(axis=2) | bool(column.sparse_inputs)
        for column in model.columns
    ]
    return np.stack(masks, axis=2)
