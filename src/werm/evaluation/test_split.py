"""Convert a data set's test split, with true labels or PU labels, to an evaluation set."""

import numpy as np

from werm.data.dataset import Dataset, Split
from werm.errors import WermError
from werm.evaluation.label_type import are_test_labels_flags
from werm.evaluation.problem import Problem
from werm.evaluation.sets import (
    EvaluationSet,
    LabelledEvaluationSet,
    PUEvaluationSet,
    RegressionEvaluationSet,
)
from werm.risk.estimators.shift import compute_class_ratios, compute_stratum_ratios
from werm.risk.observed import POSITIVE, Observed
from werm.stats.censoring import compute_censoring_weights
from werm.stats.weights import validate_weights


def build_test_set(dataset: Dataset, problem: Problem) -> tuple[EvaluationSet, str] | None:
    """Build the evaluation set of `dataset.test`, weighted to any known target proportions.

    Args:
        dataset: the data set. Only a user's test split can have PU labels or missing labels.
        problem: the training problem, which gives the class prior and the target proportions.

    Returns:
        The evaluation set and a sentence on how its labels were interpreted, or None if there are
        no test rows to evaluate.
    """
    test, observed, prior = dataset.test, problem.observed, problem.prior
    labels, rows = test.labels, np.arange(len(test.labels))
    # An unlabelled test split may be there only to give the stratum proportions.
    if not len(rows) or (observed.has_stratum_shares and not test.is_labelled.any()):
        return None
    set_type = LabelledEvaluationSet if dataset.classes else RegressionEvaluationSet
    if not dataset.user_data:
        weights = np.ones(len(rows)) if test.weights is None else test.weights
        return set_type(rows, labels, weights), "The test rows have their true labels."

    has_pu_labels = are_test_labels_flags(
        labels, observed, prior, test.weights, is_prior_unknown=problem.is_prior_unknown
    )
    rows = rows if has_pu_labels else rows[test.is_labelled]
    labels = labels[rows]
    if not len(rows) or (has_pu_labels and len(np.unique(labels == POSITIVE)) < 2):
        raise WermError(
            "The test rows need labels, or both labelled positives and unlabelled rows. To score "
            "rows without labels, omit dataset.test_path and use werm predict after training."
        )
    weights = _compute_test_weights(test, rows, observed, has_pu_labels)
    if prior is not None and has_pu_labels:
        pu_labels, is_population_sample = (labels == POSITIVE).astype(int), np.ones(len(rows), bool)
        test_set = PUEvaluationSet(rows, pu_labels, weights, is_population_sample, prior)
        prior_note = "" if problem.is_prior_unknown else ", with the same class prior"
        return test_set, f"The test labels are read as PU labels{prior_note}."
    note = f"The test labels are read as true {'classes' if dataset.classes else 'values'}"
    if unlabelled_count := len(test.labels) - len(rows):
        note += f", and {unlabelled_count:,} unlabelled test rows are excluded"
    return set_type(rows, labels, weights), f"{note}."


def _compute_test_weights(
    test: Split, rows: np.ndarray, observed: Observed, has_pu_labels: bool
) -> np.ndarray:
    """Weight a user's test `rows` to the training rows' target, from their own given weights."""
    weights = np.ones(len(rows)) if test.weights is None else test.weights[rows]
    try:
        validate_weights(weights)
        if test.population:
            weights = test.population.compute_weights(rows, weights)[rows]
        elif observed.has_stratum_shares:
            strata = test.strata[rows]
            weights = weights * compute_stratum_ratios(observed, strata, "test", weights)[strata]
        elif observed.has_class_shares and not has_pu_labels:
            labels = test.labels[rows]
            counts = np.bincount(labels, weights, len(observed.class_names))
            weights = weights * compute_class_ratios(observed, counts, "test")[labels]
        if test.follow_up:
            censoring = compute_censoring_weights(test.follow_up.select(rows), None, weights)
            weights = weights * censoring.require_identified()
    except WermError as error:
        raise WermError(f"The rows of dataset.test_path cannot be weighted. {error}") from None
    return weights
