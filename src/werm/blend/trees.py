"""Fit the tree members with LightGBM, and convert them to arrays."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import ceil
from typing import Any

import lightgbm
import numpy as np

from werm.blend.members import Trees
from werm.blend.stacking import HeldOutSample
from werm.blend.targets import Target, generate_training_samples
from werm.evaluation.folds import FoldPlan
from werm.utils.random import create_generator

_COMMON_PARAMETERS = {
    # One thread makes the result reproducible. The samples are too small to gain from more.
    "num_threads": 1,
    "force_col_wise": True,
    "max_bin": 63,
    "use_missing": False,
    "feature_pre_filter": False,
    "boost_from_average": False,
    "metric": "none",
    "verbose": -1,
}
_BOOSTING_PARAMETERS = {
    "num_leaves": 8,
    "lambda_l2": 10,
    "feature_fraction": 0.5,
    "min_data_in_leaf": 10,
}
_BAGGING_FRACTION = 0.8
_FOREST_MIN_LEAF_SIZE = 3
_FOREST_PARAMETERS = {
    "boosting": "rf",
    "bagging_freq": 1,
    "bagging_fraction": _BAGGING_FRACTION,
    "num_leaves": 32,
    "lambda_l2": 0.5,
    "feature_fraction_bynode": 0.33,
    "min_data_in_leaf": _FOREST_MIN_LEAF_SIZE,
}
_LEARNING_RATE = 0.1
# Boosting stops after the last of these stages that lowers the held-out loss.
_STAGE_ROUND_COUNTS = (45, 35, 40)
_FOREST_CLASS_RATIO = 2
_FOREST_TREE_COUNT = 24
_MAX_BOOSTING_ROW_COUNT, _MAX_FOREST_ROW_COUNT = 100_000, 20_000


def fit_boosting(
    plan: FoldPlan, target: Target, held_out: HeldOutSample, features: np.ndarray
) -> Trees:
    """Boost small trees for each of `plan.folds`, while their joint held-out loss falls."""
    # Each round adds one tree for each class, so many classes get fewer and larger steps.
    step_factor = np.sqrt(target.output_count)
    parameters = _BOOSTING_PARAMETERS | {"learning_rate": _LEARNING_RATE * step_factor}
    boosters = []
    for sample, seed in _generate_seeded_samples(plan, target, _MAX_BOOSTING_ROW_COUNT):
        # Trees overfit more with either the original or fully balanced class weights.
        sample = sample.balance_classes(0.5)
        base_scores = np.repeat(sample.compute_base_scores(), len(sample.rows))  # by class
        boosters.append(_create_booster(sample, features, parameters | seed, base_scores))

    def generate_stages() -> Iterator[tuple[list[Trees], np.ndarray]]:
        stages: list[Trees] = []
        scores = np.zeros(1)
        for round_count in _STAGE_ROUND_COUNTS:
            stages = [*stages, _grow_trees(boosters, ceil(round_count / step_factor))]
            scores = scores + held_out.compute_scores(stages[-1], features)
            yield stages, scores

    stages = [stage.get_arrays().values() for stage in held_out.select_candidate(generate_stages())]
    return Trees(*(np.concatenate(arrays, axis=2) for arrays in zip(*stages, strict=True)))


def fit_forest(plan: FoldPlan, target: Target, features: np.ndarray) -> Trees:
    """Grow a random forest with balanced classes for each of `plan.folds`.

    With two classes, each tree gets a different small sample of the larger one.
    """
    boosters = []
    for sample, seed in _generate_seeded_samples(plan, target, _MAX_FOREST_ROW_COUNT):
        sample, parameters = sample.balance_classes(1), _FOREST_PARAMETERS | seed
        if len(sample.rows) < 2 * _FOREST_MIN_LEAF_SIZE:
            # No split is possible, and LightGBM fails if bagging rounds the sample down to 0 rows.
            parameters |= {"boosting": "gbdt", "bagging_freq": 0}
        elif sample.class_count == 2:
            counts = np.maximum(sample.sum_by_class(), 1)
            fractions = np.minimum(1, _FOREST_CLASS_RATIO * counts.min() / counts)
            sample = replace(sample, weights=sample.weights / fractions[sample.labels])
            negative, positive = (_BAGGING_FRACTION * fractions).tolist()
            parameters |= {"neg_bagging_fraction": negative, "pos_bagging_fraction": positive}
        boosters.append(_create_booster(sample, features, parameters))
    return _grow_trees(boosters, ceil(_FOREST_TREE_COUNT / np.sqrt(target.output_count)))


def _generate_seeded_samples(
    plan: FoldPlan, target: Target, max_size: int
) -> Iterator[tuple[Target, dict[str, Any]]]:
    generator = create_generator(plan.problem.observed.seed, "tree seeds")
    for sample in generate_training_samples(target, plan, max_size):
        yield sample, {"seed": int(generator.integers(2**30))}


def _create_booster(
    sample: Target,
    features: np.ndarray,
    parameters: dict[str, Any],
    base_scores: np.ndarray | None = None,
) -> lightgbm.Booster:
    objective = {0: "regression", 2: "binary"}.get(sample.class_count, "multiclass")
    parameters = parameters | {"objective": objective, "num_class": sample.output_count}
    parameters |= _COMMON_PARAMETERS
    # Sorting all rows to find the bins would take a third of the time.
    parameters["bin_construct_sample_cnt"] = max(2000, len(sample.rows) // 5)
    dataset = lightgbm.Dataset(
        features[sample.rows],
        sample.labels,
        weight=sample.weights,
        init_score=base_scores,
        params=parameters,
    )
    return lightgbm.Booster(parameters, dataset)


def _grow_trees(boosters: Sequence[lightgbm.Booster], round_count: int) -> Trees:
    """Run `round_count` more rounds for each fold, and return only the new trees."""
    output_count, leaf_count = (boosters[0].params[key] for key in ("num_class", "num_leaves"))
    shape = (len(boosters), output_count, round_count, leaf_count - 1)
    trees = Trees(
        parents=np.zeros(shape, np.uint8),
        columns=np.zeros(shape, np.int32),
        thresholds=np.full(shape, np.inf),
        values=np.zeros((*shape[:-1], leaf_count)),
    )
    for fold, booster in enumerate(boosters):
        start = booster.current_iteration()
        for _ in range(round_count):
            booster.update()
        # A round in which no split is possible adds no tree.
        for index, tree in enumerate(booster.dump_model(start_iteration=start)["tree_info"]):
            position = (fold, index % output_count, index // output_count)
            _copy_node(tree["tree_structure"], trees, position)
    # Rounding down keeps the result of each comparison with a float32 feature.
    rounded = trees.thresholds.astype(np.float32)
    rounded = np.where(rounded > trees.thresholds, np.nextafter(rounded, -np.inf), rounded)
    return replace(trees, thresholds=rounded)


def _copy_node(node: dict[str, Any], trees: Trees, position: tuple[int, ...]) -> int:
    """Write a subtree into `trees` at `position`, and return the index of its leftmost leaf.

    LightGBM numbers leaves as `Trees` does: a split's left child keeps the index of its parent.
    """
    if "split_index" not in node:
        leaf = node.get("leaf_index", 0)
        trees.values[*position, leaf] = node["leaf_value"]
        return leaf
    split = (*position, node["split_index"])
    trees.columns[split], trees.thresholds[split] = node["split_feature"], node["threshold"]
    _copy_node(node["right_child"], trees, position)
    trees.parents[split] = leaf = _copy_node(node["left_child"], trees, position)
    return leaf
