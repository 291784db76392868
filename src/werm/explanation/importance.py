"""Held-out permutation importance of the original columns, at a bounded cost."""

import numpy as np
import pandas as pd

from werm.evaluation.result import CrossValidationResult
from werm.evaluation.sets import Rule
from werm.explanation.estimates import compute_criterion
from werm.explanation.held_out import HeldOutRows
from werm.explanation.terms import rank_correlated_terms, split_sparse_column

# A wider table is screened for the columns that change the scores most.
_MAX_COLUMN_COUNT = 100
_SCREENING_ROW_COUNT = 40
_MAX_ROW_COUNT = 10_000
_SPARSE_COLUMN_COUNT = 30


def estimate_importance(rows: HeldOutRows, rule: Rule, max_score_count: int) -> pd.DataFrame:
    """Estimate how much worse the criterion is if a column's values come from other rows.

    Each fold's models score the rows that it held out. All inputs of a column are replaced
    together, with those of a random row of the same fold.

    Args:
        rows: The model and its training split.
        rule: The criterion, which is computed from the observed labels.
        max_score_count: The number of rows to score for all columns together. It determines the
            size of the subsample.

    Returns:
        A data frame with a row for each column, the most important first. `importance` is the
        decrease of the AUC, or the increase of the error, the log loss or the RMSE. `low` and
        `high` are a 95% interval for these fitted models. They are NaN for a column that the
        screening of a wide table excluded.
    """
    evaluation_set, columns = rows.evaluation_set, rows.model.columns
    measured = _screen_columns(rows)
    sample = rows.sample_by_label(min(max_score_count // (len(measured) + 1), _MAX_ROW_COUNT))
    donors = rows.draw_donors(sample.indices)
    scores = rows.score_replacements(sample.indices, np.r_[-1, measured], donors)
    baseline, *permuted = (compute_criterion(evaluation_set, rule, sample, each) for each in scores)

    # The repeats of a row are dependent, and so are the rows of a group.
    group_ids = evaluation_set.group_ids
    group_ids = pd.factorize(sample.indices if group_ids is None else group_ids[sample.indices])[0]
    values = np.full((len(columns), 3), np.nan)
    values[measured] = [
        criterion.subtract(baseline).estimate_interval(group_ids, evaluation_set.inflation)
        for criterion in permuted
    ]
    names = pd.Index([column.name for column in columns], name="column", tupleize_cols=False)
    frame = pd.DataFrame(values, names, ["importance", "low", "high"])
    return frame.sort_values("importance", ascending=False, kind="stable")


def estimate_sparse_importance(
    rows: HeldOutRows, result: CrossValidationResult, rule: Rule, max_score_count: int
) -> pd.DataFrame:
    """Measure the columns of a sparse `X` that correlate most with the held-out scores.

    Args:
        rows: A model whose only column has the type "sparse", and its training split.
        result: Its held-out scores.
        rule: See `estimate_importance`.
        max_score_count: See `estimate_importance`.
    """
    indices = np.unique(rows.sample_by_label(_MAX_ROW_COUNT).indices)
    block = rows.inputs.sparse[rows.evaluation_set.rows[indices]]
    terms = rank_correlated_terms(block, result.scores[indices])[:_SPARSE_COLUMN_COUNT]
    model, inputs = split_sparse_column(rows.model, rows.inputs.sparse, terms)
    importance = estimate_importance(HeldOutRows(model, rows.plan, inputs), rule, max_score_count)
    return importance.drop(model.columns[-1].name)


def _screen_columns(rows: HeldOutRows) -> np.ndarray:
    """Return the indices of the columns to measure. The selection does not use the criterion."""
    column_indices = np.arange(len(rows.model.columns))
    if len(column_indices) <= _MAX_COLUMN_COUNT:
        return column_indices
    indices = rows.sample_by_label(_SCREENING_ROW_COUNT).indices
    scores = rows.score_replacements(indices, np.r_[-1, column_indices], rows.draw_donors(indices))
    changes = np.square(scores[1:] - scores[0]).sum(axis=(1, 2))
    return np.sort(np.argsort(-changes, kind="stable")[:_MAX_COLUMN_COUNT])
