"""Cross-fit a user's scikit-learn estimator, instead of the blend."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.sparse import csr_array, hstack, safely_cast_index_arrays
from scipy.special import logit
from sklearn import config_context
from sklearn.base import clone
from sklearn.pipeline import Pipeline
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from werm.errors import WermError
from werm.evaluation.folds import FoldPlan
from werm.evaluation.result import CrossValidationResult
from werm.evaluation.sets import PUEvaluationSet
from werm.stats.calibration import Calibration

# Keeps the log-odds finite, since a forest's probabilities reach 0 and 1.
_PROBABILITY_SMOOTHING = 1e-3


@dataclass(frozen=True)
class LearnerPredictor:
    """A user's fitted learner, which is called like a `Blend`.

    Attributes:
        learners: The fitted copy of each fold.
        class_count: The number of classes, some of which a fold may lack. It is 0 in regression.
        calibration: Applied to the mean of the learners' scores.
    """

    learners: list[Any]
    class_count: int
    calibration: Calibration

    def __call__(
        self, features: np.ndarray, sparse: Any = None, fold: int | None = None
    ) -> np.ndarray:
        learners = self.learners if fold is None else [self.learners[fold]]
        inputs = _join_inputs(learners[0], features, sparse)
        total = sum(_compute_scores(each, inputs, self.class_count) for each in learners)
        return self.calibration(np.asarray(total) / len(learners))

    @property
    def fold_count(self) -> int:
        """The number of folds that a prediction averages."""
        return len(self.learners)


def accepts_sparse(learner: Any) -> bool:
    """Return whether `learner` declares that it takes a sparse matrix."""
    is_estimator = hasattr(learner, "__sklearn_tags__") and not isinstance(learner, type)
    return is_estimator and get_tags(learner).input_tags.sparse


def fit_learner(
    plan: FoldPlan, features: np.ndarray, sparse: Any, learner: Any
) -> tuple[LearnerPredictor, CrossValidationResult]:
    """Fit one copy of a scikit-learn classifier or regressor for each fold.

    With PU labels it separates the labelled positives from the other rows. Under the SCAR
    assumption, that ranks the rows as the true classes do.

    Args:
        plan: The folds, and the problem that they split.
        features: The dense rows, shape (rows, width). The width can be 0.
        sparse: Their sparse block (rows, terms), or None. It is appended to `features` if the
            learner accepts sparse input.
        learner: An estimator that takes sample weights. It is not modified.

    Returns:
        The calibrated ensemble, and the held-out scores.
    """
    problem = plan.problem
    evaluation_set, class_count = problem.evaluation_set, len(problem.observed.class_names)
    inputs = _join_inputs(learner, features, sparse)[evaluation_set.rows]
    labels, weights = evaluation_set.labels, evaluation_set.weights
    if isinstance(evaluation_set, PUEvaluationSet):
        # Trees overfit more with either the original or fully balanced class weights.
        weights = weights / np.sqrt(np.bincount(labels, weights))[labels]
    keyword = _get_weight_keyword(learner, is_regression=not class_count)
    learners, scores = [], []
    for fold in plan.folds:
        rows = np.setdiff1d(np.flatnonzero(weights), fold.excluded)
        fold_learner = _clone_with_seed(learner, problem.observed.seed)
        fold_weights = weights[rows] / weights[rows].mean()
        # Under metadata routing, a pipeline would reject the keyword.
        with config_context(enable_metadata_routing=False):
            fold_learner.fit(inputs[rows], labels[rows], **{keyword: fold_weights})
        scores.append(_compute_scores(fold_learner, inputs[fold.held_out], class_count))
        learners.append(fold_learner)
    result = plan.build_result(scores)
    return LearnerPredictor(learners[: plan.ensemble_size], class_count, result.calibration), result


def _join_inputs(learner: Any, features: np.ndarray, sparse: Any) -> Any:
    if sparse is None or not accepts_sparse(learner):
        return features
    joined = hstack([csr_array(features), sparse], "csr") if features.shape[1] else sparse
    # scikit-learn's trees and liblinear reject 64-bit indices.
    return csr_array((joined.data, *safely_cast_index_arrays(joined)), joined.shape)


def _get_weight_keyword(learner: Any, is_regression: bool) -> str:
    """Return the keyword of `learner.fit` that takes sample weights, without metadata routing."""
    # Imported lazily: it is slow to load, and the blend does not need it.
    from sklearn.ensemble import (
        StackingClassifier,
        StackingRegressor,
        VotingClassifier,
        VotingRegressor,
    )

    if isinstance(learner, Pipeline):
        name, last_step = learner.steps[-1]
        return f"{name}__{_get_weight_keyword(last_step, is_regression)}"
    # The hyperparameter searches have no public base class, and only they have both parameters.
    if hasattr(learner, "estimator") and hasattr(learner, "error_score"):
        return _get_weight_keyword(learner.estimator, is_regression)
    hint = (
        f"Give one such as HistGradientBoosting{'Regressor' if is_regression else 'Classifier'}()."
    )
    # A stacking classifier has its scoring methods only once it is fitted.
    has_scores = hasattr(learner, "predict_proba") or hasattr(learner, "decision_function")
    is_classifier = has_scores or isinstance(learner, StackingClassifier)
    if is_regression and (
        is_classifier or isinstance(learner, type) or not hasattr(learner, "fit")
    ):
        raise WermError(f"The learner {learner!r} is not a scikit-learn regressor. {hint}")
    if not is_regression and (isinstance(learner, type) or not is_classifier):
        raise WermError(
            f"The learner {learner!r} is not a scikit-learn classifier with predict_proba or "
            f"decision_function. {hint}"
        )
    if isinstance(
        learner, StackingClassifier | VotingClassifier | StackingRegressor | VotingRegressor
    ):
        members = [member for _, member in learner.estimators]
        for member in [*members, getattr(learner, "final_estimator", None)]:
            if (
                member not in (None, "drop")
                and _get_weight_keyword(member, is_regression) != "sample_weight"
            ):
                raise WermError(
                    f"{type(learner).__name__} cannot pass sample_weight to the pipeline "
                    f"{member!r}. Give its last step alone, since its columns are already scaled."
                )
    elif not has_fit_parameter(learner, "sample_weight"):
        raise WermError(f"The learner {learner!r} takes no sample_weight. {hint}")
    return "sample_weight"


def _clone_with_seed(learner: Any, seed: int) -> Any:
    """Return a seeded copy, with a score for each class where an SVC would score pairs."""
    overrides: dict[str, Any] = {}
    for name, value in learner.get_params().items():
        if name.endswith("random_state") and value is None:
            overrides[name] = seed
        elif name.endswith("decision_function_shape"):
            overrides[name] = "ovr"
    return clone(learner).set_params(**overrides)


def _compute_scores(learner: Any, inputs: Any, class_count: int) -> np.ndarray:
    """Return uncalibrated scores (rows, outputs). A class that the fold lacked gets the lowest."""
    row_count = inputs.shape[0]
    if not class_count:
        return learner.predict(inputs).reshape(row_count, 1).astype(float)
    if len(learner.classes_) == class_count and hasattr(learner, "decision_function"):
        return learner.decision_function(inputs).reshape(row_count, -1).astype(float)
    if not hasattr(learner, "predict_proba"):
        raise WermError(
            f"The learner {learner!r} has no predict_proba, which it needs because a training fold "
            f"has only {len(learner.classes_)} of the {class_count} classes."
        )
    probabilities = np.zeros((row_count, class_count))
    probabilities[:, learner.classes_] = learner.predict_proba(inputs)
    smoothed = (probabilities + _PROBABILITY_SMOOTHING) / (1 + class_count * _PROBABILITY_SMOOTHING)
    return np.log(smoothed) if class_count > 2 else logit(smoothed[:, 1:])
