"""Decide whether the labels of a user's test rows are true classes or PU labels (flags)."""

import numpy as np

from werm.errors import WermError
from werm.preprocessing.labels.meaning import (
    NEGATIVE,
    POSITIVE,
    UNLABELLED,
    LabelType,
    infer_label_type,
)
from werm.risk.observed import Observed
from werm.stats.weights import effective_sample_size


def are_test_labels_flags(
    labels: np.ndarray,
    observed: Observed,
    prior: float | None,
    weights: np.ndarray | None = None,
    *,
    is_prior_unknown: bool = False,
) -> bool:
    """Return whether the test labels mark only some of the positives.

    Args:
        labels: Each test row's class index, or `UNLABELLED`.
        observed: The training sample, which holds the value of `dataset.test_labels`.
        prior: The run's class prior, or None if the run does not learn from unlabelled rows.
        weights: The test rows' given weights.
        is_prior_unknown: Whether `prior` is a placeholder. Only an AUC is then reported, which has
            the same value under both interpretations.

    Raises:
        WermError: `dataset.test_labels` contradicts the data, or it is unset and the data allow
            both interpretations.
    """
    declared = observed.label_meaning.test_labels
    if prior is None:
        if declared == "flags":
            raise WermError(
                "dataset.test_labels=flags needs a run that learns from PU labels, and this one "
                "treats its labels as classes. Give estimator.prior, or use estimator=nnpu."
            )
        return False
    label_type = infer_label_type(2, NEGATIVE in labels, np.mean(labels != UNLABELLED))
    if declared == "classes" and label_type is LabelType.FLAGS:
        raise WermError(
            "dataset.test_labels=classes needs test rows that are labelled negative, and all are "
            "positive or blank. Label the negatives, or use dataset.test_labels=flags."
        )
    if declared:
        return declared == "flags"

    # If the training rows have confirmed negatives, a 0 is confirmed in the test rows too.
    if label_type is LabelType.FLAGS or observed.drawn_by_label or len(observed.of_class(NEGATIVE)):
        return label_type.needs_unlabelled_rows
    if is_prior_unknown:
        return True
    test_proportion = float(np.average(labels == POSITIVE, weights=weights))
    train_proportion = observed.compute_labelled_proportion(POSITIVE)
    size = len(labels) if weights is None else effective_sample_size(weights)
    margin = 2 * np.sqrt(prior * (1 - prior) / size)
    # Labelled positives are a subset of all positives, so labels that reach the prior are complete.
    if test_proportion >= max(prior - margin, train_proportion + margin):
        return False
    negative, positive = observed.class_names
    raise WermError(
        f"{test_proportion:.1%} of the test rows are {positive!r}, and the prior is {prior:.1%}, "
        f"so {negative!r} may mean negative or unlabelled there. Set dataset.test_labels=classes "
        "if the test labels are true, or dataset.test_labels=flags if they mark only some "
        "positives."
    )
