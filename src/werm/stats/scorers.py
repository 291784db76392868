"""Held-out ranks of labelled positives under several fast scorers, for estimating the prior.

A fold is held out by treating its positives as unlabelled. They are then exchangeable with the
other unlabelled positives, however much a scorer overfits. No scorer needs tuning or the prior.

In this module, `fold_labels` has shape (rows, folds) and is 1 for a labelled positive that the fold
trains on. Scores have the same shape, and each column depends only on that fold's labels.
"""

from collections.abc import Iterator

import numpy as np
from scipy.sparse import csr_array, diags_array
from scipy.special import expit
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.neighbors import NearestNeighbors

from werm.stats.kernels import generate_gaussian_bases, reduce_dimension
from werm.stats.sampling import assign_round_robin_folds

_FOLD_COUNT = 5
_NEIGHBOUR_COUNT = 10
_MAX_TREE_ROWS, _MAX_TREE_COLUMNS = 5000, 30


def compute_held_out_ranks(
    features: np.ndarray, is_labelled: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Rank each labelled positive among the unlabelled rows, by scores that exclude its label.

    Args:
        features: The encoded rows in random order, shape (rows, columns).
        is_labelled: True for a labelled positive, shape (rows,).
        rng: Breaks ties, identically for all scorers.

    Returns:
        The proportion of unlabelled rows with a higher score, shape (scorers, labelled rows).
    """
    positives = np.flatnonzero(is_labelled)
    folds = assign_round_robin_folds(len(positives), _FOLD_COUNT)
    fold_labels = np.zeros((len(is_labelled), _FOLD_COUNT))
    fold_labels[positives] = folds[:, None] != np.arange(_FOLD_COUNT)
    tie_breaks = rng.random(len(positives))

    def compute_ranks(scores: np.ndarray) -> np.ndarray:
        low, high = np.empty((2, len(positives)))
        for fold, column in enumerate(-scores.T):
            unlabelled, held_out = np.sort(column[~is_labelled]), column[positives[folds == fold]]
            low[folds == fold] = unlabelled.searchsorted(held_out)
            high[folds == fold] = unlabelled.searchsorted(held_out, "right")
        return (low + tie_breaks * (high - low + 1)) / ((~is_labelled).sum() + 1)

    return np.array([compute_ranks(scores) for scores in _generate_scores(features, fold_labels)])


def _generate_scores(features: np.ndarray, fold_labels: np.ndarray) -> Iterator[np.ndarray]:
    """Ridge models suit few labels, propagation suits clusters, and trees suit noisy columns."""
    points = reduce_dimension(features)
    yield _score_by_ridge(points / points.std(axis=0).clip(0.05), fold_labels, penalty=0.3)
    yield _score_by_ridge(next(generate_gaussian_bases(points, [0.5])), fold_labels, penalty=1.0)
    transitions = _build_transition_matrix(points)
    for step_count in (6, 18):
        yield _score_by_propagation(transitions, fold_labels, step_count)
    yield np.column_stack([_score_by_boosting(features, labels > 0) for labels in fold_labels.T])


def _score_by_ridge(basis: np.ndarray, fold_labels: np.ndarray, penalty: float) -> np.ndarray:
    centred = basis - basis.mean(axis=0, dtype=float)
    gram = centred.T @ centred
    # The penalty decreases with the number of labelled positives.
    ridge = penalty * gram.trace() / fold_labels.sum(axis=0).mean() + 1e-9
    return centred @ np.linalg.solve(gram + ridge * np.eye(len(gram)), centred.T @ fold_labels)


def _build_transition_matrix(points: np.ndarray) -> csr_array:
    """Return a random walk on the nearest-neighbour graph, with a bandwidth for each row."""
    distances, neighbours = NearestNeighbors(n_neighbors=_NEIGHBOUR_COUNT).fit(points).kneighbors()
    weights = np.exp(-5 * np.square(distances / distances[:, -1:].clip(1e-12)))
    starts = np.arange(len(points) + 1) * _NEIGHBOUR_COUNT
    edges = csr_array((weights.ravel(), neighbours.ravel(), starts), shape=(len(points),) * 2)
    edges = edges + edges.T
    return diags_array(1 / edges.sum(axis=1)) @ edges


def _score_by_propagation(
    transitions: csr_array, fold_labels: np.ndarray, step_count: int
) -> np.ndarray:
    """Propagate the labels, and repeat three times with high-scoring rows as further positives.

    On MNIST, the repetitions remove at least half of the negatives among the top rows.
    """

    def propagate_values(values: np.ndarray, count: int) -> np.ndarray:
        for _ in range(count):
            values = transitions @ values
        return values

    scores = propagate_values(fold_labels, step_count)
    for _ in range(3):
        positive_means = np.average(scores, axis=0, weights=fold_labels)
        soft_labels = np.maximum(expit(8 * (scores / positive_means - 0.35)), fold_labels)
        scores = propagate_values(soft_labels, step_count // 2)
    return scores


def _score_by_boosting(features: np.ndarray, is_labelled: np.ndarray) -> np.ndarray:
    is_training = is_labelled | (np.arange(len(features)) < _MAX_TREE_ROWS)
    rows, labels = features[is_training], is_labelled[is_training]
    effects = np.abs(rows[labels].mean(axis=0) - rows.mean(axis=0)) / rows.std(axis=0).clip(1e-6)
    columns = np.argsort(-effects)[:_MAX_TREE_COLUMNS]
    trees = HistGradientBoostingClassifier(
        max_iter=25,
        learning_rate=0.15,
        max_leaf_nodes=6,
        min_samples_leaf=10,
        l2_regularization=5.0,
        max_features=0.5,
        max_bins=63,
        early_stopping=False,
        random_state=0,
    )
    return trees.fit(rows[:, columns], labels).decision_function(features[:, columns])
