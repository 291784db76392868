"""Fit the other members beside a cross-validated network, and blend them."""

from itertools import compress
from typing import Any

import numpy as np
import pandas as pd

from werm.blend.linear import fit_linear, fit_sparse_linear
from werm.blend.members import Member, Network
from werm.blend.model import Blend
from werm.blend.stacking import HeldOutSample, Stacking
from werm.blend.targets import Target, build_target, can_blend
from werm.evaluation.folds import FoldPlan
from werm.evaluation.result import CrossValidationResult
from werm.models.ensemble import Ensemble
from werm.stats.scores import compute_binary_scores
from werm.utils.resources import use_single_thread

# The prior on the weights. It favours the network, which is the safest member with few labels.
_NETWORK_PSEUDO_COUNT, _PSEUDO_COUNT = 4, 2
# A member with a lower weight is dropped, which saves its prediction time.
_MIN_WEIGHT = 0.03
# Trees need one tree for each class in every round.
_MAX_TREE_CLASS_COUNT = 30


def convert_network(ensemble: Ensemble, result: CrossValidationResult) -> Blend:
    """Return the folds' `gated` networks as a blend with one member and `result`'s calibration."""
    return Blend.from_network(_build_network(ensemble), *result.calibration)


def fit_blend(
    plan: FoldPlan,
    features: np.ndarray,
    sparse: Any,
    ensemble: Ensemble,
    result: CrossValidationResult,
) -> tuple[Blend, CrossValidationResult]:
    """Fit trees and linear models on the network's folds, and weight all by held-out scores.

    The result depends only on the arguments, and not on the number of threads.

    Args:
        plan: The folds, and the problem whose rewrite gives the labels and their weights.
        features: The training split, as float32 of shape (rows, width).
        sparse: Its sparse block as a CSR matrix (rows, terms), or None.
        ensemble: The folds' `gated` networks.
        result: Their held-out scores.

    Returns:
        The blend and its held-out scores. Unless `can_blend` holds, these are the network's.
    """
    problem = plan.problem
    if not can_blend(problem.rewrite):
        return convert_network(ensemble, result), result
    target = build_target(problem.rewrite, len(problem.observed.class_names))
    held_out = HeldOutSample.from_plan(plan, target)
    fold_rows = [problem.evaluation_set.rows[fold.held_out] for fold in plan.folds]
    with use_single_thread("blas"):
        members = _fit_members(plan, target, held_out, features, sparse)
        scores = {"network": _split_network_scores(plan, result, target.output_count)} | {
            name: [member.score_rows(*fold, features, sparse) for fold in enumerate(fold_rows)]
            for name, member in members.items()
        }
        weights, scales = _weight_members(held_out, fold_rows, scores)
        result = plan.build_result(
            [
                np.sum([scale * scores[name][fold] for name, scale in scales.items()], axis=0)
                for fold in range(len(plan.folds))
            ]
        )
        slope, shift = result.calibration
    members["network"] = _build_network(ensemble, target.output_count)
    kept = {name: members[name].keep_folds(plan.ensemble_size) for name in weights}
    scales = {name: float(slope * scale) for name, scale in scales.items()}
    return Blend(kept, weights, scales, shift), result


def _fit_members(
    plan: FoldPlan, target: Target, held_out: HeldOutSample, features: np.ndarray, sparse: Any
) -> dict[str, Member]:
    # Imported lazily: LightGBM is slow to load, and the network alone does not need it.
    from werm.blend.trees import fit_boosting, fit_forest

    members: dict[str, Member] = {}
    if target.class_count <= _MAX_TREE_CLASS_COUNT:
        members["boosting"] = fit_boosting(plan, target, held_out, features)
        members["forest"] = fit_forest(plan, target, features)
    members["linear"] = fit_linear(plan, target, held_out, features)
    if sparse is not None:
        members["sparse_linear"] = fit_sparse_linear(plan, target, held_out, features, sparse)
    return members


def _weight_members(
    held_out: HeldOutSample, fold_rows: list[np.ndarray], scores: dict[str, list[np.ndarray]]
) -> tuple[dict[str, float], dict[str, float]]:
    """Return the weights and the scales of the members that are kept."""
    indices = {
        fold: pd.Index(fold_rows[fold]).get_indexer(rows)
        for fold, rows in held_out.fold_rows.items()
    }
    sampled = {
        name: np.vstack([values[fold][selected] for fold, selected in indices.items()])
        for name, values in scores.items()
    }

    def fit_stacking(names: list[str]) -> Stacking:
        counts = [_NETWORK_PSEUDO_COUNT if name == "network" else _PSEUDO_COUNT for name in names]
        return held_out.fit_stacking([sampled[name] for name in names], np.array(counts))

    stacking = fit_stacking(list(sampled))
    names = list(compress(sampled, stacking.weights >= _MIN_WEIGHT))
    if len(names) < len(sampled):
        stacking = fit_stacking(names)
    return (
        dict(zip(names, stacking.weights.tolist(), strict=True)),
        dict(zip(names, stacking.scales.tolist(), strict=True)),
    )


def _split_network_scores(
    plan: FoldPlan, result: CrossValidationResult, output_count: int
) -> list[np.ndarray]:
    """Invert `plan.build_result`."""
    size = plan.ensemble_size
    parts = [result.scores[fold.held_out] for fold in plan.folds[:size]]
    if result.forward:
        ends = np.cumsum([len(fold.held_out) for fold in plan.folds[size:]])
        parts += np.split(result.forward.scores, ends[:-1])
    return [_reduce_outputs(part, output_count) for part in parts]


def _build_network(ensemble: Ensemble, output_count: int | None = None) -> Network:
    models: Any = ensemble.members
    folds = [
        (hidden.weight.double() * gate.weight, hidden.bias, output.weight.T, output.bias)
        for _, gate, hidden, _, output in models
    ]
    hidden_weight, hidden_bias, *output_layer = (
        np.array([tensor.numpy() for tensor in tensors], float)
        for tensors in zip(*folds, strict=True)
    )
    return Network(
        hidden_weight, hidden_bias, *(_reduce_outputs(each, output_count) for each in output_layer)
    )


def _reduce_outputs(array: np.ndarray, output_count: int | None) -> np.ndarray:
    """Replace two logits on the last axis with their difference, if `output_count` is 1."""
    return compute_binary_scores(array)[..., None] if output_count == 1 else array
