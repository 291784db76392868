"""Score any scikit-learn classifier on PU labels.

This is the only module that uses a private scikit-learn API: see `PUScorer`.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal, SupportsFloat

import numpy as np
import pandas as pd
from scipy.special import logit
from sklearn.metrics._scorer import _BaseScorer
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest

from werm.classifiers.base import BaseCrossFitClassifier
from werm.classifiers.targets import (
    PULabels,
    build_label_options,
    read_pu_labels,
    read_weights,
    require_row_count,
)
from werm.errors import WermError
from werm.evaluation.sets import PUEvaluationSet
from werm.preprocessing.labels.meaning import POSITIVE
from werm.stats.proportions import parse_prior
from werm.utils.config import validate_value


def pu_scorer(
    metric: str = "auc",
    prior: SupportsFloat | None = None,
    *,
    positive: Any = None,
    case_control: bool = False,
    missing_values: Any = None,
    case_sensitive: bool | None = None,
) -> Callable[..., float]:
    """Return a scorer for scikit-learn's `scoring=` that needs no negative labels.

    It scores any binary classifier, and assumes that the labelled positives are selected completely
    at random (SCAR). The last four parameters default to those of the `PUClassifier` that it
    scores, also inside a pipeline or a search.

    Args:
        metric: "auc", "accuracy", "precision" or "recall", estimated for the true classes.
        prior: The class prior, which "accuracy" and "precision" need. Without it, "auc" is that of
            the labelled positives against the other rows, which ranks models as the true AUC does.
        positive: The label of the positives, or a list of labels. None infers it from 1/0, yes/no
            and the like.
        case_control: Whether the labelled positives are a separate sample. `prior` is then the
            proportion of positives among the other rows.
        missing_values: The labels that mark an unlabelled row. None uses NA, null and similar
            markers.
        case_sensitive: Whether labels that differ only in letter case are distinct.

    Returns:
        A callable `scorer(estimator, X, y, sample_weight=None)`. A higher score is better. Under
        metadata routing it requests `sample_weight`, unless you call its
        `set_score_request(sample_weight=False)`.
    """
    validate_value("metric", metric, Literal["auc", "accuracy", "precision", "recall"])
    if prior is None and metric in ("accuracy", "precision"):
        raise WermError(f"The {metric} needs the prior, as in pu_scorer({metric!r}, prior=0.03).")
    prior = None if prior is None else parse_prior(prior)
    return PUScorer(metric, prior, positive, case_control, missing_values, case_sensitive)


@dataclass(eq=False)
class PUScorer(_BaseScorer):
    """The scorer that `pu_scorer` returns. Its fields are that function's arguments.

    No public API can replace the private base class. `make_scorer` does not pass the estimator to
    its score function, and weighted multimetric searches and `TunedThresholdClassifierCV` read
    private attributes that a plain callable lacks. scikit-learn therefore fixes the names `_sign`,
    `_response_method`, `_kwargs`, `_metadata_request`, `_score` and `_score_func`.
    """

    metric: str
    prior: Any
    positive: Any
    case_control: bool
    missing_values: Any = None
    case_sensitive: bool | None = None

    _sign = 1
    _response_method = ("decision_function", "predict_proba")

    def __post_init__(self) -> None:
        self._metadata_request = MetadataRequest(owner=self)
        self._metadata_request.score.add_request(param="sample_weight", alias=True)

    @property
    def _kwargs(self) -> dict[str, Any]:
        return {}

    def _score(
        self, method_caller: Any, estimator: Any, X: Any, y: Any, sample_weight: Any = None
    ) -> float:
        defaults = _find_pu_classifier(estimator) or self
        labels = self._read_labels(y, defaults)
        if self.metric == "auc":
            log_odds = _compute_log_odds(estimator, X, labels)
        else:
            # A wrapper may predict with a different threshold.
            log_odds = _convert_to_signs(estimator.predict(X), labels)
        case_control = self.case_control or defaults.case_control
        return self._compute_metric(labels, log_odds, sample_weight, case_control)

    def _score_func(self, y_true: Any, y_pred: Any, sample_weight: Any = None) -> float:
        """Score predicted classes, as `TunedThresholdClassifierCV` does for each threshold."""
        labels = self._read_labels(y_true, self)
        signs = _convert_to_signs(y_pred, labels)
        return self._compute_metric(labels, signs, sample_weight, self.case_control)

    def _read_labels(self, y: Any, defaults: Any) -> PULabels:
        """Parse `y` with this scorer's options, taking each that is None from `defaults`."""
        options = {
            name: getattr(defaults if getattr(self, name) is None else self, name)
            for name in ("missing_values", "case_sensitive", "positive")
        }
        return read_pu_labels(y, build_label_options(**options))

    def _compute_metric(
        self, labels: PULabels, log_odds: np.ndarray, sample_weight: Any, case_control: bool
    ) -> float:
        flags = labels.parsed.train == POSITIVE
        require_row_count(len(log_odds), len(flags))
        rows, weights = np.arange(len(flags)), read_weights(sample_weight, len(flags))
        is_population_sample = ~flags if case_control else np.ones(len(flags), bool)
        # Neither the rank loss nor the recall depends on the placeholder prior.
        evaluation_set = PUEvaluationSet(
            rows, flags.astype(int), weights, is_population_sample, self.prior or 0.5
        )
        if self.metric == "auc" and not self.prior:
            return 1 - evaluation_set.compute_rank_loss(log_odds[:, None])
        estimates = evaluation_set.estimate_metrics(log_odds[:, None])
        if self.metric == "accuracy":
            return 1 - estimates["error"].value
        # The precision is undefined if no row is predicted positive.
        return estimates[self.metric].value if self.metric in estimates else 0.0


def _compute_log_odds(estimator: Any, X: Any, labels: PULabels) -> np.ndarray:
    # The estimator may have been fitted to other spellings, which sort differently.
    is_positive = _are_positive(getattr(estimator, "classes_", []), labels)
    index = int(is_positive.argmax()) if is_positive.sum() == 1 else labels.positive_index
    if hasattr(estimator, "decision_function"):
        return estimator.decision_function(X) * (2 * index - 1)
    return logit(estimator.predict_proba(X)[:, index])


def _convert_to_signs(predictions: Any, labels: PULabels) -> np.ndarray:
    indices, classes = pd.factorize(np.asarray(predictions))
    return np.where(_are_positive(classes, labels), 1.0, -1.0)[indices]


def _are_positive(values: Any, labels: PULabels) -> np.ndarray:
    classes = labels.parsed.classes
    return np.array([classes.find_class(str(value)) == POSITIVE for value in values], bool)


def _find_pu_classifier(estimator: Any) -> Any:
    """Return the `PUClassifier` inside pipelines, searches and other wrappers, or None."""
    # `PUClassifier` imports this module, so it is identified by its parameter.
    if isinstance(estimator, BaseCrossFitClassifier):
        return estimator if hasattr(estimator, "case_control") else None
    if isinstance(estimator, Pipeline):
        return _find_pu_classifier(estimator[-1])
    for name in ("best_estimator_", "estimator_", "estimator"):
        if hasattr(estimator, name):
            return _find_pu_classifier(getattr(estimator, name))
    return None
