"""Select the leading terms of a sparse block, which has too many to explain them all."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from werm.explanation.columns import Column, ColumnModel
from werm.preprocessing.encoder import EncodedRows


def rank_correlated_terms(block: Any, scores: np.ndarray) -> np.ndarray:
    """Order the terms of `block` (rows, terms) by their correlation with `scores` (rows, outputs).

    Returns:
        The terms' indices, the highest absolute correlation with any output first.
    """
    squares = block.power(2).sum(axis=0, dtype=float) - block.sum(axis=0) ** 2 / len(scores)
    covariances = np.abs(block.T @ (scores - scores.mean(axis=0))).max(axis=1)
    return np.argsort(-covariances / np.sqrt(squares.clip(1e-9)), kind="stable")


def select_distinct_terms(terms: Iterable[str], count: int) -> tuple[str, ...]:
    """Return the first `count` of `terms` that share no word with one that is already selected."""
    selected: list[str] = []
    words: set[str] = set()
    for term in terms:
        if len(selected) < count and words.isdisjoint(term.split()):
            selected.append(term)
            words.update(term.split())
    return tuple(selected)


def split_sparse_column(
    model: ColumnModel, sparse: csr_array, terms: np.ndarray
) -> tuple[ColumnModel, EncodedRows]:
    """View some terms of a sparse `X` as separate columns.

    Args:
        model: A model whose only column has the type "sparse".
        sparse: The rows' sparse block.
        terms: Indices into its terms.

    Returns:
        An equivalent model and its inputs. Its columns are `terms`, followed by one for the others.
    """
    [column] = model.columns
    shape = len(terms), sparse.shape[1]
    selector = csr_array((np.ones(len(terms), sparse.dtype), (np.arange(len(terms)), terms)), shape)

    def score(values: np.ndarray, block: Any = None, /, fold: int | None = None) -> np.ndarray:
        block = block + csr_array(values - block[:, terms].toarray()) @ selector
        features = column.project(block) if column.project else values[:, :0]
        return model.score(features, block, fold=fold)

    columns = [Column(column.terms[term], "number", np.array([i])) for i, term in enumerate(terms)]
    others = column._replace(inputs=np.arange(0), project=None)
    inputs = EncodedRows(sparse[:, terms].toarray(), sparse)
    return replace(model, score=score, columns=[*columns, others]), inputs
