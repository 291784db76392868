"""The explanations that the estimators offer: `importance_` and `explain_rows`."""

from collections.abc import Callable
from typing import Any, get_args

import numpy as np
import pandas as pd
from pydantic import PositiveInt
from sklearn.utils.validation import check_is_fitted

from werm.classifiers.inputs import EncodedSample, SparseProjection, densify_table
from werm.errors import WermError
from werm.evaluation.folds import FoldPlan
from werm.evaluation.result import CrossValidationResult
from werm.evaluation.sets import Rule
from werm.explanation.columns import Column, ColumnModel, list_columns
from werm.explanation.held_out import HeldOutRows
from werm.explanation.importance import estimate_importance, estimate_sparse_importance
from werm.explanation.output import tabulate_reasons
from werm.explanation.reasons import DEFAULT_REASON_COUNT, Explainer
from werm.explanation.reference import Reference
from werm.preprocessing.encoder import EncodedRows, TabularPreprocessor
from werm.utils.config import validate_value

# The number of rows that are scored for `importance_`, which every fit pays for.
_IMPORTANCE_SCORE_COUNT = 40_000


class ExplanationMixin:
    """The explanations of a `BaseCrossFitEstimator`, which defines the attributes below."""

    rule: Any
    preprocessor_: TabularPreprocessor | None
    _sparse_projection: SparseProjection | None
    _sparse_scales: np.ndarray
    _predictor: Any
    _validate_table: Callable[..., Any]
    _encode_rows: Callable[[Any], tuple[np.ndarray, Any]]

    def explain_rows(self, X: Any, count: int = DEFAULT_REASON_COUNT) -> pd.DataFrame:
        """Return the columns that raise each high score most, or that lower each low score most.

        The score is the log-odds of the positive class, that of the predicted class if there are
        more than two, or the prediction of a regressor. A row costs about as much as predicting
        16 rows for each column.

        Args:
            X: Rows with the training columns.
            count: The maximum number of reasons for each row.

        Returns:
            A data frame with a row for each reason, under the index of `X`. It has the reason's
            `rank` from 1, the `column`, its `value` in `X`, its `effect` on the score relative to
            typical training rows, and for text the leading `terms`.
        """
        count = validate_value("count", count, PositiveInt)
        check_is_fitted(self, "estimates_")
        if not hasattr(self, "_reference"):
            raise WermError("explain_rows needs a model that werm 0.6 or later fitted. Fit again.")
        table = self._validate_table(X, reset=False)
        explainer = Explainer(self._build_column_model(), self._reference)
        reasons = explainer.find_reasons(EncodedRows(*self._encode_rows(table)), count)
        columns = explainer.model.columns
        if self.preprocessor_ is None:
            return tabulate_reasons(reasons, columns, table)
        return tabulate_reasons(reasons, columns, densify_table(table), self.preprocessor_.names)

    def _fit_explanations(
        self, plan: FoldPlan, sample: EncodedSample, result: CrossValidationResult
    ) -> None:
        """Set `importance_` and the reference rows, once `_predictor` is fitted."""
        model = self._build_column_model()
        # A learner that receives a sparse X receives no dense features.
        features = sample.features[:, : sum(len(column.inputs) for column in model.columns)]
        rows = HeldOutRows(model, plan, EncodedRows(features, sample.sparse))
        rule = self.rule if self.rule in get_args(Rule) else result.evaluation_set.default_rule
        if self.preprocessor_ is None:
            importance = estimate_sparse_importance(rows, result, rule, _IMPORTANCE_SCORE_COUNT)
        else:
            importance = estimate_importance(rows, rule, _IMPORTANCE_SCORE_COUNT)
        self.importance_ = importance
        self._reference: Reference = rows.fit_reference()

    def _build_column_model(self) -> ColumnModel:
        if self.preprocessor_ is not None:
            return ColumnModel(self._predictor, list_columns(self.preprocessor_))
        if (projection := self._sparse_projection) is None:
            terms: Any = range(len(self._sparse_scales))
            column = Column("X", "sparse", np.arange(0), slice(0, len(terms)), terms)
        else:
            terms, axes, means = projection.columns.tolist(), projection.axes, projection.means
            inputs, part = np.arange(len(means)), slice(0, len(terms))
            column = Column("X", "sparse", inputs, part, terms, lambda block: block @ axes - means)
        return ColumnModel(self._predictor, [column])
