"""Explain a cross-validated run on a user's table, for its report and its ranking."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from werm.data.dataset import Dataset
from werm.data.tables.schema import TableEncoder
from werm.evaluation.folds import FoldPlan
from werm.evaluation.result import CrossValidationResult
from werm.evaluation.sets import PUEvaluationSet, Rule
from werm.explanation.columns import (
    ColumnModel,
    ScoreFunction,
    list_columns,
    measure_row_size,
    select_rows,
)
from werm.explanation.curves import (
    estimate_calibration_curve,
    estimate_gain_curve,
    estimate_pu_calibration_curve,
)
from werm.explanation.held_out import HeldOutRows
from werm.explanation.importance import estimate_importance
from werm.explanation.output import format_reasons
from werm.explanation.reasons import DEFAULT_REASON_COUNT, Explainer, Reasons
from werm.explanation.responses import estimate_responses
from werm.explanation.storage import write_explanation
from werm.preprocessing.encoder import EncodedRows
from werm.risk.observed import NEGATIVE
from werm.stats.scores import compute_binary_scores, convert_to_logits

_IMPORTANCE_SCORE_COUNT = 200_000
_RESPONSE_COLUMN_COUNT = 6
# A column with less than this proportion of the highest importance gets no response curve.
_MIN_RELATIVE_IMPORTANCE = 0.02
# The ranking's reasons may cost this many input values, where scoring a row costs its size plus
# a constant.
_REASON_VALUE_COUNT, _ROW_OVERHEAD = 500_000_000, 100
_MIN_EXPLAINED_ROW_COUNT = 20


def explain_run(
    score: ScoreFunction,
    plan: FoldPlan,
    result: CrossValidationResult,
    rule: Rule,
    dataset: Dataset,
    features: np.ndarray,
    directory: Path,
) -> tuple[dict[str, pd.Categorical], list[str]]:
    """Store the explanations that the report shows, and find the reasons for the ranked rows.

    Args:
        score: The final model, which can also score with one fold's models.
        plan: Its folds.
        result: Its held-out scores.
        rule: The run's criterion.
        dataset: The data set. Only a user's table has named columns to explain.
        features: The dense inputs of its training split, shape (rows, width).
        directory: The run's directory, which already holds the table's encoder.

    Returns:
        The columns of reasons for the rows of `result.rankings[0]`, if there is a ranking, and
        notes for the user.
    """
    user_data, train = dataset.user_data, dataset.train
    if not (user_data and user_data.read_cells):
        return {}, []
    # Under features=text, the stored encoder differs from the data set's.
    encoder = TableEncoder.load(directory)
    model = ColumnModel(score, list_columns(encoder.preprocessor))
    rows = HeldOutRows(model, plan, EncodedRows(features, train.sparse))
    importance = estimate_importance(rows, rule, _IMPORTANCE_SCORE_COUNT).dropna()
    values = importance["importance"]
    leading = values.index[values > _MIN_RELATIVE_IMPORTANCE * max(values.max(), 0)]
    names = [column.name for column in model.columns]
    leading_indices = list(map(names.index, leading[:_RESPONSE_COLUMN_COUNT]))
    response_name, transform = _choose_response(result)
    reference = rows.fit_reference()
    content = {
        "criterion": rule if dataset.classes else "rmse",
        "is_pu": isinstance(result.evaluation_set, PUEvaluationSet),
        "is_forward": result.forward is not None,
        "column_count": len(names),
        "importance": importance.reset_index().to_dict("list"),
        **_estimate_curves(result),
        "response_name": response_name,
        "responses": estimate_responses(
            rows, encoder, train.frame, result.scores, leading_indices, transform
        ),
        "reference": reference._asdict(),
    }
    write_explanation(directory, content)
    if not result.rankings or not len(ranked := result.rankings[0].rows):
        return {}, []

    explainer = Explainer(model, reference)
    count, notes = _count_affordable_rows(rows, explainer), []
    reasons = _find_held_out_reasons(rows, explainer, ranked[:count])
    if count < len(ranked):
        blank = Reasons.create_empty(len(ranked) - count, DEFAULT_REASON_COUNT)
        reasons = Reasons.concatenate([reasons, blank])
        notes.append(
            f"The ranking gives reasons for its top {count:,} rows. For other rows, use werm "
            "predict --reasons."
        )
    return format_reasons(reasons, model.columns, user_data.read_cells, ranked), notes


def _is_prior_identified(result: CrossValidationResult) -> bool:
    problem = result.problem
    return not (problem.is_prior_unknown or problem.rewrite.metrics.get("prior_is_upper_bound"))


def _choose_response(
    result: CrossValidationResult,
) -> tuple[str, Callable[[np.ndarray], np.ndarray]]:
    """Return the name of what the response curves show, and its function of the scores."""
    if not (class_count := len(result.problem.observed.class_names)):
        return "prediction", lambda scores: scores
    if not _is_prior_identified(result):
        values = compute_binary_scores(result.calibration(result.scores))
        mean, std = values.mean(), values.std() or 1
        return "score", lambda scores: (compute_binary_scores(scores)[:, None] - mean) / std
    classes = slice(1 if class_count == 2 else 0, None)
    return "probability", lambda scores: softmax(convert_to_logits(scores), axis=1)[:, classes]


def _estimate_curves(result: CrossValidationResult) -> dict[str, Any]:
    """Return "gain" and "calibration", each of which is None if it does not apply."""
    evaluation_set, scores = result.forward or (result.evaluation_set, result.scores)
    observed, calibrated = result.problem.observed, result.calibration(scores)
    gain = calibration = None
    if isinstance(evaluation_set, PUEvaluationSet):
        is_negative = np.isin(evaluation_set.rows, observed.of_class(NEGATIVE))
        if (is_ranked := ~evaluation_set.is_labelled & ~is_negative) @ evaluation_set.weights:
            gain = estimate_gain_curve(evaluation_set, scores, is_ranked)
        if _is_prior_identified(result) and not result.is_scar_rejected:
            priors = [ranking.evaluation_set.prior for ranking in result.rankings]
            variants = [replace(evaluation_set, prior=prior) for prior in priors]
            calibration = estimate_pu_calibration_curve(variants, calibrated)
    else:
        if len(observed.class_names) == 2:
            gain = estimate_gain_curve(evaluation_set, scores, evaluation_set.weights > 0)
        calibration = estimate_calibration_curve(evaluation_set, calibrated)
    return {"gain": gain, "calibration": calibration}


def _count_affordable_rows(rows: HeldOutRows, explainer: Explainer) -> int:
    """Return how many ranked rows get reasons, as a multiple of `_MIN_EXPLAINED_ROW_COUNT`."""
    features, sparse = rows.inputs
    score_count = explainer.mixture_count + (0 if sparse is None else sparse.nnz / len(features))
    count = int(_REASON_VALUE_COUNT / score_count / (measure_row_size(rows.inputs) + _ROW_OVERHEAD))
    return max(count // _MIN_EXPLAINED_ROW_COUNT, 1) * _MIN_EXPLAINED_ROW_COUNT


def _find_held_out_reasons(rows: HeldOutRows, explainer: Explainer, ranked: np.ndarray) -> Reasons:
    """Explain each of `ranked`, indices into the split, with the models that gave its score."""
    reasons = Reasons.create_empty(len(ranked), DEFAULT_REASON_COUNT)
    for fold, mask in rows.group_by_fold(rows.evaluation_set.rows.searchsorted(ranked)):
        inputs = select_rows(rows.inputs, ranked[mask])
        found = explainer.find_reasons(inputs, DEFAULT_REASON_COUNT, fold)
        for array, values in zip(reasons, found, strict=True):
            array[mask] = values
    return reasons
