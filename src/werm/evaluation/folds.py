"""Cross-validation folds: stratified, grouped by entity, and forward in time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from werm.errors import WermError
from werm.evaluation.problem import Problem
from werm.evaluation.result import CrossValidationResult, ForwardScores
from werm.evaluation.sets import EvaluationSet, RegressionEvaluationSet
from werm.stats.duplicates import group_equal_rows, group_near_duplicates
from werm.stats.sampling import assign_round_robin_folds
from werm.utils.random import create_generator

# The proportion of the rows, in time order, that forward folds only train on.
_INITIAL_PROPORTION = 0.5
# Rows close in time are dependent, so intervals count contiguous periods if there are enough.
_MIN_PERIOD_COUNT, _MAX_PERIOD_COUNT = 5, 20


class Fold(NamedTuple):
    """The rows of one model, as indices into the evaluation set.

    Attributes:
        held_out: The rows that the model scores.
        excluded: The rows that it must not train on, which include `held_out`.
    """

    held_out: np.ndarray
    excluded: np.ndarray


class Duplicates(NamedTuple):
    """Duplicate rows, which must share a fold.

    Attributes:
        ids: An id for each row of the evaluation set, equal for duplicates.
        share_labels: Whether they were found to share labels, so that intervals count them once.
    """

    ids: np.ndarray
    share_labels: bool


@dataclass(frozen=True)
class FoldPlan:
    """The folds of a problem.

    Attributes:
        problem: The problem, with any near-duplicate rows added to its grouping.
        folds: The first `ensemble_size` partition the rows and form the final model. Any others are
            forward-in-time folds, which select the step and give the estimates.
        ensemble_size: The number of folds in the partition.
        forward_set: The rows that the forward folds score, in the order of those folds.
    """

    problem: Problem
    folds: list[Fold]
    ensemble_size: int
    forward_set: EvaluationSet | None = None

    def build_result(self, fold_scores: Sequence[np.ndarray]) -> CrossValidationResult:
        """Combine the scores of each of `folds`, each of shape (held-out rows, outputs)."""
        size = self.ensemble_size
        scores = np.empty((len(self.problem.evaluation_set.rows), fold_scores[0].shape[1]))
        for fold, values in zip(self.folds[:size], fold_scores[:size], strict=True):
            scores[fold.held_out] = values
        if self.forward_set is None:
            return CrossValidationResult(self.problem, scores)
        forward = ForwardScores(self.forward_set, np.vstack(fold_scores[size:], dtype=float))
        return CrossValidationResult(self.problem, scores, forward)


def plan_folds(problem: Problem, fold_count: int, features: np.ndarray) -> FoldPlan:
    """Run `find_duplicates` on the training split's `features`, and then `build_fold_plan`."""
    return build_fold_plan(problem, fold_count, find_duplicates(problem, features))


def find_duplicates(problem: Problem, features: np.ndarray) -> Duplicates | None:
    """Group near-duplicates that leak their labels, or else equal rows.

    Args:
        problem: The problem, whose evaluation set is searched.
        features: The features of the whole training split, shape (rows, ...).

    Returns:
        The duplicates, or None if the rows are already grouped by an entity key.
    """
    evaluation_set = problem.evaluation_set
    if evaluation_set.group_ids is not None:
        return None
    if problem.observed.grouping.allows_detection:
        ids = group_near_duplicates(features, evaluation_set.rows, evaluation_set.fold_labels)
        if ids is not None:
            return Duplicates(ids, share_labels=True)
    return Duplicates(group_equal_rows(features, evaluation_set.rows), share_labels=False)


def build_fold_plan(problem: Problem, fold_count: int, duplicates: Duplicates | None) -> FoldPlan:
    """Partition the evaluation set, and add forward-in-time folds if its rows have times.

    Args:
        problem: The problem. Its seed determines the partition.
        fold_count: The maximum number of folds in the partition.
        duplicates: The result of `find_duplicates`, or None to ignore duplicates.
    """
    if duplicates and duplicates.share_labels:
        problem = _add_duplicate_groups(problem, duplicates.ids)
    duplicate_ids = duplicates.ids if duplicates else None
    evaluation_set, times = problem.evaluation_set, problem.observed.grouping.times
    partition = assign_folds(evaluation_set, fold_count, problem.observed.seed, duplicate_ids)
    folds = [Fold(indices, indices) for indices in partition]
    if times is None:
        return FoldPlan(problem, folds, len(folds))

    times = times[evaluation_set.rows]
    forward = _build_forward_folds(evaluation_set, times, partition)
    forward = [fold for fold in forward if len(fold.held_out) and _is_trainable(problem, fold)]
    scored = np.concatenate([np.arange(0), *(fold.held_out for fold in forward)])
    forward_set = evaluation_set.select(scored)
    if len(np.unique(forward_set.fold_labels[forward_set.weights > 0])) < 2:
        raise WermError(
            "Forward-in-time folds train on earlier rows and evaluate on later ones, so both need "
            f"rows of each label. The time column has {len(np.unique(times)):,} distinct values, "
            "and no split of its later half does that. Add rows, or leave out dataset.time."
        )
    periods = _assign_periods(times[scored], _MAX_PERIOD_COUNT)
    if forward_set.group_ids is None and periods.max() + 1 >= _MIN_PERIOD_COUNT:
        forward_set = replace(forward_set, group_ids=periods)
    return FoldPlan(problem, folds + forward, len(folds), forward_set)


def assign_folds(
    evaluation_set: EvaluationSet,
    max_count: int,
    seed: int,
    duplicate_ids: np.ndarray | None = None,
) -> list[np.ndarray]:
    """Partition the rows into folds, stratified by label.

    Args:
        evaluation_set: The rows. Those with equal `group_ids` share a fold.
        max_count: The number of folds, unless the second most frequent label has fewer groups.
        seed: The seed of the shuffle.
        duplicate_ids: If the set has no `group_ids`, rows with equal ids here share a fold.

    Returns:
        Each fold's held-out indices into `evaluation_set.rows`.
    """
    labels, has_weight = evaluation_set.fold_labels, evaluation_set.weights > 0
    group_ids = duplicate_ids if evaluation_set.group_ids is None else evaluation_set.group_ids
    group_ids = np.arange(len(labels)) if group_ids is None else group_ids
    label_counts = np.bincount(labels)

    combinations = pd.unique((group_ids.astype(np.int64) * len(label_counts) + labels)[has_weight])
    group_counts = np.sort(np.unique(combinations % len(label_counts), return_counts=True)[1])
    if isinstance(evaluation_set, RegressionEvaluationSet):
        # A fold needs no row of every bin.
        group_counts = np.full(2, len(pd.unique(group_ids[has_weight])))
        if group_counts[0] < 2 and (evaluation_set.group_ids is not None or duplicate_ids is None):
            raise WermError(
                "Only 1 sample or group has a weight above 0, so none can be held out. Give more "
                "rows, or set dataset.group=none (group='none' in Python)."
            )
    if len(group_counts) < 2 and not has_weight.all():
        raise WermError(
            "The target's proportions leave rows of one class only. Give at least two classes a "
            "proportion above 0."
        )
    if len(group_counts) < 2 or group_counts[-2] < 2:
        if evaluation_set.group_ids is not None:
            raise WermError(
                "All rows of one class are in a single group, so none can be held out. Give rows "
                "of at least two groups for each class, or set dataset.group=none (group='none' in "
                "Python)."
            )
        if duplicate_ids is not None:
            return assign_folds(evaluation_set, max_count, seed)  # nearly all rows are equal
        raise WermError(
            "One class has only 1 sample, so none of its rows can be held out. Give at least two "
            "rows of each class, and some dozens for a useful model."
        )

    order = create_generator(seed, "folds").permutation(len(labels))
    order = order[np.lexsort((labels[order], has_weight[order]))]
    # A group is stratified by its rarest label, so that labelled positives reach every fold.
    rarity = np.where(has_weight, -label_counts[labels], -len(labels) - 1)[order]
    by_rarity = np.argsort(rarity, kind="stable")
    is_last = ~pd.Series(group_ids[order[by_rarity]]).duplicated(keep="last").to_numpy()
    representatives = order[np.sort(by_rarity[is_last])]

    count, group_folds = min(max_count, int(group_counts[-2])), np.empty(group_ids.max() + 1, int)
    group_folds[group_ids[representatives]] = assign_round_robin_folds(len(representatives), count)
    row_folds = group_folds[group_ids]
    return [np.flatnonzero(row_folds == fold) for fold in range(count)]


def _add_duplicate_groups(problem: Problem, ids: np.ndarray) -> Problem:
    rows, grouping = problem.evaluation_set.rows, problem.observed.grouping
    group_ids = len(rows) + np.arange(rows.max() + 1)
    group_ids[rows] = ids
    sizes = np.bincount(ids)
    note = (
        f"{sizes[sizes > 1].sum():,} rows have near-duplicates that share their label. These are "
        f"held out together, and the intervals count {len(sizes):,} groups. In a table, name the "
        "entity's column as dataset.group, or set dataset.group=none (group= in Python)."
    )
    grouping = replace(grouping, group_ids=group_ids, notes=(note,), is_detected=True)
    return replace(problem, observed=replace(problem.observed, grouping=grouping))


def _build_forward_folds(
    evaluation_set: EvaluationSet, times: np.ndarray, partition: list[np.ndarray]
) -> list[Fold]:
    """Score each later row once, with a model trained only on earlier rows of other groups."""
    cutoff = np.quantile(times, _INITIAL_PROPORTION, method="higher")
    is_later = (times >= cutoff) & (times > times.min())
    later = np.flatnonzero(is_later)
    if evaluation_set.group_ids is not None:
        # A group can span all periods, so the folds divide the groups and share one cutoff.
        return [Fold(part[is_later[part]], np.union1d(part, later)) for part in partition]
    periods = _assign_periods(times[later], len(partition))
    return [Fold(later[periods == i], later[periods >= i]) for i in np.unique(periods)]


def _assign_periods(times: np.ndarray, max_count: int) -> np.ndarray:
    """Return consecutive numbers for periods of about equal size. Equal times share a period."""
    periods = np.sort(times).searchsorted(times) * max_count // max(len(times), 1)
    return np.unique(periods, return_inverse=True)[1]


def _is_trainable(problem: Problem, fold: Fold) -> bool:
    """Return whether the fold's training rows have two labels and each group that a batch needs."""
    evaluation_set, rewrite = problem.evaluation_set, problem.rewrite
    unused = np.union1d(fold.excluded, np.flatnonzero(evaluation_set.weights == 0))
    labels = np.delete(evaluation_set.fold_labels, unused)
    groups = rewrite.groups[~np.isin(rewrite.rows, evaluation_set.rows[fold.excluded])]
    has_groups = rewrite.is_diagonal or len(np.unique(groups)) == np.count_nonzero(rewrite.sizes)
    return has_groups and len(np.unique(labels)) >= 2
