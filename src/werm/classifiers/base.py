"""The base classes of the estimators, which validate and encode `X`, cross-fit and predict."""

from collections.abc import Hashable, Sequence
from functools import partial
from numbers import Integral
from typing import Any, Literal

import numpy as np
import pandas as pd
from scipy.special import softmax
from sklearn.base import BaseEstimator, ClassifierMixin, is_regressor
from sklearn.utils import Tags, check_array, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from werm.blend.fitting import convert_network, fit_blend
from werm.blend.learner import LearnerPredictor, fit_learner
from werm.blend.model import Blend
from werm.classifiers.explanations import ExplanationMixin
from werm.classifiers.fitting import fit_network
from werm.classifiers.inputs import (
    EncodedSample,
    SparseProjection,
    can_stay_sparse,
    compute_column_scales,
    densify_table,
    project_rows,
    scale_columns,
)
from werm.classifiers.state import export_state, restore_state
from werm.classifiers.targets import read_weights, require_row_count
from werm.errors import WermError
from werm.evaluation.diagnostics import describe_assumptions
from werm.evaluation.folds import plan_folds
from werm.evaluation.problem import Problem
from werm.evaluation.result import CrossValidationResult
from werm.preprocessing.drift import encode_new_batch
from werm.preprocessing.encoder import TabularPreprocessor
from werm.preprocessing.keys import NO_GROUP, mask_key_columns, resolve_grouping, warn_if_detected
from werm.preprocessing.screening import ColumnIssue, find_weight_columns
from werm.preprocessing.text_detection import wrap_text_column
from werm.preprocessing.validation import to_list, warn_caller
from werm.stats.scores import compute_binary_scores, convert_to_logits
from werm.utils.config import validate_value
from werm.utils.messages import format_items
from werm.utils.types import FoldCount

# The config group and key of each parameter that applies only to the network.
_NETWORK_PARAMETERS = {
    "rule": ("validation", "rule"),
    "width": ("model", "width"),
    "learning_rate": ("fit", "lr"),
    "weight_decay": ("fit", "weight_decay"),
    "max_steps": ("fit", "steps"),
    "device": ("fit", "device"),
}


class BaseCrossFitEstimator(ExplanationMixin, BaseEstimator):
    """An estimator that trains one model for each fold, and predicts their calibrated mean.

    A subclass has the parameters below and those of `_NETWORK_PARAMETERS`. Its `fit` calls
    `_validate_table`, `_encode_sample` and `_cross_fit`.
    """

    learner: Any
    model: str
    folds: int
    random_state: Any
    include: Any
    text: Any
    missing_values: Any
    case_sensitive: bool | None
    group: Hashable | None
    time: Hashable | None

    # None if a sparse X stays sparse.
    preprocessor_: TabularPreprocessor | None
    # Set only if the blend receives a sparse X.
    _sparse_projection: SparseProjection | None = None
    _predictor: Blend | LearnerPredictor

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        inputs = tags.input_tags
        inputs.allow_nan = inputs.string = inputs.categorical = inputs.sparse = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        return export_state(self)

    def __setstate__(self, state: dict[str, Any]) -> None:
        restore_state(self, state)

    def _validate_table(self, X: Any, *, reset: bool) -> Any:
        """Return `X` as a data frame, an array or a sparse matrix. `reset` is True in `fit`."""
        if reset:
            # If this fit fails, the previous model must not be used with the new encoder.
            self.__dict__.pop("estimates_", None)
        X = wrap_text_column(X)
        if hasattr(X, "get_columns"):
            # A Polars frame, whose `to_pandas` needs PyArrow.
            X = pd.DataFrame({column.name: column.to_numpy() for column in X.get_columns()})
        if isinstance(X, pd.DataFrame):
            expected, actual = list(getattr(self, "feature_names_in_", ())), X.columns.tolist()
            if not reset and expected != actual and set(expected) == set(actual):
                X = X[expected]
            if X.empty:
                check_array(np.empty(X.shape), estimator=self)  # raises scikit-learn's message
        else:
            # As objects, since NumPy would convert the numbers beside a text column to text.
            X = np.array(X, object) if isinstance(X, list | tuple) else X
            X = check_array(X, "csr", dtype=None, ensure_all_finite="allow-nan", estimator=self)
        validate_data(self, X, reset=reset, skip_check_array=True)
        if reset and X.shape[0] < 2:
            raise WermError("X has 1 sample. Give at least a few dozen rows.")
        return X

    def _encode_sample(
        self, table: Any, labels: np.ndarray, groups: Any, sample_weight: Any
    ) -> EncodedSample:
        """Fit the column encoder and resolve the grouping."""
        require_row_count(table.shape[0], len(labels))
        resolve = partial(resolve_grouping, group=self.group, time=self.time, groups=groups)
        needs_named_column = self.time is not None or str(self.group) not in ("None", NO_GROUP)
        self._sparse_projection = None
        if can_stay_sparse(table, self.learner, self.model) and not needs_named_column:
            self.preprocessor_, self._sparse_scales = None, compute_column_scales(table)
            table = scale_columns(table, self._sparse_scales)
            grouping = resolve(np.empty((len(labels), 0)), labels)
            if self.learner is not None:
                return EncodedSample(project_rows(table), table, grouping)
            self._sparse_projection = SparseProjection.fit(table)
            return EncodedSample(*self._sparse_projection(table), grouping)
        table = densify_table(table)
        grouping = resolve(table, labels)
        include = to_list(self.include)
        keys = [name for name in grouping.key_columns if name not in include]
        weight_columns = []
        if sample_weight is not None and isinstance(table, pd.DataFrame):
            names = find_weight_columns(table, read_weights(sample_weight, len(labels)))
            weight_columns = [name for name in names if name not in include]
        masked = mask_key_columns(table, keys + weight_columns)
        self.preprocessor_ = TabularPreprocessor.fit(
            masked,
            include,
            self.missing_values,
            self.case_sensitive,
            text=self.text,
            for_regression=is_regressor(self),
        )
        self.preprocessor_.dropped.update(
            dict.fromkeys(weight_columns, str(ColumnIssue.DESIGN_WEIGHTS))
        )
        warn_caller(self.preprocessor_.format_warnings("include"))
        return EncodedSample(*self.preprocessor_.encode_rows(table), grouping)

    def _resolve_seed(self) -> int:
        if isinstance(self.random_state, Integral):
            return int(self.random_state)
        return int(check_random_state(self.random_state).randint(2**31 - 1))

    def _cross_fit(self, problem: Problem, sample: EncodedSample) -> CrossValidationResult:
        """Train the model or the learner, and set `estimates_` and `assumptions_`."""
        fold_count = validate_value("folds", self.folds, FoldCount)
        overrides = self._build_network_overrides()
        plan = plan_folds(problem, fold_count, sample.features)
        if self.learner is not None:
            # The projection of a sparse X serves only the prior and the duplicate search.
            features = sample.features[:, :0] if self.preprocessor_ is None else sample.features
            self._predictor, result = fit_learner(plan, features, sample.sparse, self.learner)
        else:
            ensemble, result = fit_network(plan, sample.features, overrides)
            if self.model == "gated":
                self._predictor = convert_network(ensemble, result)
            else:
                inputs = sample.features, sample.sparse
                self._predictor, result = fit_blend(plan, *inputs, ensemble, result)
        self.member_weights_ = dict(getattr(self._predictor, "weights", {}))
        self._fit_explanations(plan, sample, result)
        self.estimates_ = result.estimate_metrics()
        self.assumptions_ = describe_assumptions(result.problem)
        warn_if_detected(result.problem.observed.grouping)
        return result

    def _build_network_overrides(self) -> dict[str, dict[str, Any]]:
        """Validate `model` and the network's parameters, and return {group: {key: value}}."""
        validate_value("model", self.model, Literal["blend", "gated"])
        specified = [name for name in _NETWORK_PARAMETERS if getattr(self, name) is not None]
        if self.learner is not None and (unused := specified + ["model"] * (self.model != "blend")):
            raise WermError(
                f"{format_items(unused)} applies only to werm's network, and learner is set. "
                "Set the learner's parameters instead."
            )
        overrides: dict[str, dict[str, Any]] = {}
        for name in specified:
            group, key = _NETWORK_PARAMETERS[name]
            overrides.setdefault(group, {})[key] = getattr(self, name)
        return overrides

    def _encode_rows(self, X: Any) -> tuple[np.ndarray, Any]:
        """Validate new rows, and return their dense features and their sparse block or None."""
        check_is_fitted(self, "estimates_")
        table = self._validate_table(X, reset=False)
        if self.preprocessor_ is not None:
            return encode_new_batch(self.preprocessor_, densify_table(table))
        matrix = scale_columns(table, self._sparse_scales)
        if self._sparse_projection is None:
            return np.empty((matrix.shape[0], 0), np.float32), matrix
        if np.isnan(matrix.data).any():
            raise WermError("X has NaN, and the sparse X of fit had none. Impute those values.")
        return self._sparse_projection(matrix)

    def _compute_scores(self, X: Any) -> np.ndarray:
        """Return the calibrated outputs, of shape (rows, outputs)."""
        features, sparse = self._encode_rows(X)
        return self._predictor(features, sparse)


class BaseCrossFitClassifier(ClassifierMixin, BaseCrossFitEstimator):
    """A cross-fitted classifier. Its `fit` also sets `classes_` and `_class_indices`."""

    classes_: np.ndarray
    # For each of `classes_`, its class index in training.
    _class_indices: Sequence[int]

    def decision_function(self, X: Any) -> np.ndarray:
        """Return calibrated scores.

        Args:
            X: Rows with the training columns.

        Returns:
            With two classes, the log-odds of `classes_[1]`, of shape (rows,). Otherwise the logit
            of each class, of shape (rows, classes).
        """
        logits = self._compute_logits(X)
        return compute_binary_scores(logits) if logits.shape[1] == 2 else logits

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return class probabilities, calibrated for the target population.

        Args:
            X: Rows with the training columns.

        Returns:
            An array of shape (rows, classes), with the columns in the order of `classes_`.
        """
        return softmax(self._compute_logits(X), axis=1)

    def predict(self, X: Any) -> np.ndarray:
        """Return the most probable class of each row.

        Args:
            X: Rows with the training columns.

        Returns:
            Values of `classes_`, of shape (rows,).
        """
        indices = self._compute_logits(X).argmax(1)
        return self.classes_[indices]

    def _compute_logits(self, X: Any) -> np.ndarray:
        return convert_to_logits(self._compute_scores(X))[:, self._class_indices]
