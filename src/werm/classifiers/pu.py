"""The scikit-learn estimator for positive and unlabelled (PU) data."""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial
from typing import Any, Self, SupportsFloat

import numpy as np
import pandas as pd
from pydantic import PositiveInt
from sklearn.utils import Tags
from sklearn.utils.validation import check_is_fitted

from werm.classifiers.base import BaseCrossFitClassifier
from werm.classifiers.inputs import build_observed
from werm.classifiers.scoring import pu_scorer
from werm.classifiers.targets import build_label_options, read_pu_labels
from werm.errors import UNKNOWN_PRIOR_MESSAGE, PriorWarning, SelectionBiasWarning, WermError
from werm.evaluation.diagnostics import describe_selection_bias
from werm.evaluation.problem import Problem
from werm.evaluation.ranking import estimate_positives_across_priors
from werm.preprocessing.labels.meaning import NEGATIVE, POSITIVE, UNLABELLED, LabelType
from werm.preprocessing.validation import warn_caller
from werm.risk.estimators.auto import build_auto_rewrite
from werm.risk.estimators.pu import Prior
from werm.stats.proportions import parse_prior
from werm.utils.config import validate_value


class PUClassifier(BaseCrossFitClassifier):
    """A binary classifier trained on labelled positives and unlabelled rows.

    The network minimises the non-negative PU risk (Kiryo et al. 2017), or the PNU risk (Sakai et
    al. 2017) if there are also confirmed negatives. The labelled positives must be selected
    completely at random (SCAR) from all positives. The defaults are those of
    `werm train dataset=table`.

    Args:
        prior: The class prior: the proportion of positives among all rows, labelled or not. None
            estimates it, with a `PriorWarning` if the data do not identify it. If they give no
            estimate at all, as with fewer than 10 labelled positives, the prior is unknown: the
            classifier still ranks rows, and withholds the results that depend on the prior.
        model: "blend" combines a network, boosted trees, a forest and linear models, weighted by
            their held-out scores. "gated" is the network alone. The parameters from `rule` to
            `device` apply to the network.
        learner: A scikit-learn classifier that takes `sample_weight`, to use instead of
            `model`. A pipeline, a search, or a voting or stacking classifier of such classifiers
            also works. It excludes the parameters from `rule` to `device`.
        positive: The label of the positives, or a list of labels. None infers it from 1/0, yes/no
            and the like, or from one label beside blanks, 0, false or no.
        case_control: Whether the labelled positives are a separate sample. `prior` is then the
            proportion of positives among the other rows.
        group: The column of `X` whose rows share a fold. None detects an entity key such as
            `customer_id`, and "none" treats the rows as independent.
        time: A column of dates or numbers. The metrics are then estimated forward in time.
        include: Columns to use as features although they look like identifiers or row weights.
        text: The columns of free text. None detects them, and [] disables detection.
        missing_values: The values that mark an unlabelled row in `y` or a missing value in `X`,
            such as -1 or "unknown". None uses NA, null and similar markers.
        case_sensitive: Whether values that differ only in letter case are distinct. None merges
            rare spellings, and rejects labels that have several common ones.
        folds: The number of cross-validation folds, from 2 to 100. Each is held out in turn, and
            predictions are the calibrated mean of the folds' models.
        rule: The held-out metric for early stopping: "auc", "error" or "log_loss". "last" uses the
            last step. None selects "auc".
        width: The number of hidden units. None uses the default of `model.width`.
        learning_rate: The learning rate. None uses the default of `fit.lr`.
        weight_decay: The L2 penalty. None uses the default of `fit.weight_decay`.
        max_steps: The maximum number of optimiser steps. None uses the default of `fit.steps`.
        device: The training device, such as "cpu" or "cuda". None uses a GPU if there is one.
            Prediction always runs on the CPU.
        random_state: The seed of the folds and of training: an integer, a `RandomState`, or None
            for NumPy's global one. It also seeds a learner that has no seed.

    Attributes:
        classes_: The two class values, sorted.
        positive_: The value in `classes_` of the positive class.
        prior_: The class prior that was given or estimated. If it is unknown, the labelled
            proportion, which is its lower limit, or None with `case_control`.
        estimates_: A dictionary with "error", "auc", "precision", "recall" and "f1", estimated on
            held-out rows for the true classes. Each is a 95% interval `(value, low, high)`.
            "precision" is absent if no row is predicted positive. If the data contradict SCAR, a
            `SelectionBiasWarning` is issued, the limits are bounds that do not assume it, and the
            value lies midway between the SCAR estimate and the worst case. If the prior is unknown,
            the only key is "pu_auc", the AUC of the labelled positives against the other rows.
        ranking_: A data frame of the unlabelled rows under the index of `X`, the most probable
            positive first, scored out of fold. Its columns are `rank`, `probability` and
            `expected_finds`, the expected number of positives up to that rank. If the prior is
            unknown, it has only `rank`.
        sensitivity_: A data frame with the metrics at an estimated `prior` and at both ends of its
            interval. `hidden` is the expected number of unlabelled positives, and `finds` that
            among the top 100. It is empty unless `prior` was estimated.
        scar_p_value_: The p-value of SCAR together with `prior`. Below 0.05, SCAR is rejected. The
            test has almost no power if the prior is estimated. None if the prior is unknown.
        bias_sensitivity_: A data frame with the `low` and `high` limits of the error, if some
            positives are up to `ratio` times as likely to be labelled as others.
        member_weights_: A dictionary with the weight of each member of the blend, which sum to 1.
            It is empty with a `learner`.
        importance_: A data frame of the columns of `X`, the most important first. `importance` is
            how much worse the held-out criterion is when the column is shuffled, with the 95%
            interval `low` to `high`.
        assumptions_: The assumptions behind the estimates, as a list of sentences.
        preprocessor_: The fitted column encoder, or None if a sparse `X` stayed sparse. Its
            `columns` has the type of each feature, and its `dropped` the reason for each other one.
        n_features_in_: The number of columns of `X`.
        feature_names_in_: The column names of `X`, if they are all strings.
    """

    def __init__(
        self,
        prior: SupportsFloat | None = None,
        *,
        model: str = "blend",
        learner: Any = None,
        positive: Any = None,
        case_control: bool = False,
        group: Hashable | None = None,
        time: Hashable | None = None,
        include: Any = None,
        text: Any = None,
        missing_values: Any = None,
        case_sensitive: bool | None = None,
        folds: int = 5,
        rule: str | None = None,
        width: int | None = None,
        learning_rate: float | None = None,
        weight_decay: float | None = None,
        max_steps: int | None = None,
        device: str | None = None,
        random_state: Any = 0,
    ) -> None:
        self.prior = prior
        self.model = model
        self.learner = learner
        self.positive = positive
        self.case_control = case_control
        self.group = group
        self.time = time
        self.include = include
        self.text = text
        self.missing_values = missing_values
        self.case_sensitive = case_sensitive
        self.folds = folds
        self.rule = rule
        self.width = width
        self.learning_rate = learning_rate
        self.weight_decay = weight_decay
        self.max_steps = max_steps
        self.device = device
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None, sample_weight: Any = None) -> Self:
        """Train the classifier, and estimate its metrics by cross-validation.

        Args:
            X: A data frame, an array or a sparse matrix of shape (rows, columns). Columns may be
                unscaled, text, dates or partly missing.
            y: PU labels of shape (rows,), such as 1 for a labelled positive and 0 for an
                unlabelled row. If `y` also has blanks (NaN, None or ""), those are the unlabelled
                rows and 0 is a confirmed negative.
            groups: The entity of each row, of shape (rows,), instead of the parameter `group`.
            sample_weight: Sampling weights at any scale, of shape (rows,). They apply to training,
                calibration and `estimates_`, and `prior` is then the weighted proportion.

        Returns:
            The fitted classifier.
        """
        table = self._validate_table(X, reset=True)
        options = build_label_options(self.missing_values, self.case_sensitive, self.positive)
        self.classes_, positive_index, parsed = read_pu_labels(y, options)
        warn_caller(parsed.warnings)
        self._class_indices = [1 - positive_index, positive_index]
        labels, classes = parsed.train, self.classes_[self._class_indices]
        self.positive_ = classes[POSITIVE]
        prior: Prior = "auto" if str(self.prior) in ("None", "auto") else parse_prior(self.prior)
        if prior == "auto" and parsed.meaning.label_type is LabelType.CLASSES:
            # One accidental blank among 1 and 0 would make every 0 a confirmed negative.
            negative = classes[NEGATIVE]
            raise WermError(
                f"y is blank in only {np.count_nonzero(labels == UNLABELLED):,} rows, and beside "
                f"blanks {negative} is a confirmed negative. If it means unlabelled, write "
                f"{negative} there too. If not, give the prior."
            )

        sample = self._encode_sample(table, labels, groups, sample_weight)
        observed = build_observed(
            sample, labels, classes, parsed.meaning, self._resolve_seed(), sample_weight
        )
        if parsed.meaning.label_type is LabelType.CLASSES_OR_FLAGS:
            observed = observed.as_pu_sample()
        if self.case_control:
            observed = replace(observed, unlabelled=np.flatnonzero(labels != POSITIVE))
        problem = Problem.from_estimator(observed, partial(build_auto_rewrite, prior=prior))

        result = self._cross_fit(problem, sample)
        self._rankings, ranking = result.rankings, result.rankings[0]
        index = table.index if isinstance(table, pd.DataFrame) else pd.RangeIndex(len(labels))
        self.prior_ = problem.prior
        if problem.is_prior_unknown:
            self.prior_ = problem.rewrite.metrics["prior_low"] or None
        self.ranking_ = pd.DataFrame(ranking.get_output_columns(), index[ranking.rows])
        self.sensitivity_ = pd.DataFrame(result.compute_prior_sensitivity(100))
        notes = describe_selection_bias(result)
        self.assumptions_ += notes
        self.scar_p_value_ = result.scar_test.p_value if result.scar_test else None
        self.bias_sensitivity_ = pd.DataFrame(result.bias_sensitivity)
        if result.is_scar_rejected:
            warn_caller(notes, SelectionBiasWarning)
        return self

    def predict_proba(self, X: Any) -> np.ndarray:
        """Return class probabilities, calibrated to `prior_`.

        If the prior is unknown, they are the probabilities of being labelled, which are lower
        limits, and a `PriorWarning` is issued.

        Args:
            X: Rows with the training columns.

        Returns:
            An array of shape (rows, 2), with the columns in the order of `classes_`.

        Raises:
            WermError: If `prior_` is None. `decision_function` still ranks the rows.
        """
        self._require_prior()
        return super().predict_proba(X)

    def predict(self, X: Any) -> np.ndarray:
        """Return the class that `predict_proba` makes most probable, and warn or raise as it does.

        Args:
            X: Rows with the training columns.

        Returns:
            Values of `classes_`, of shape (rows,).
        """
        self._require_prior()
        return super().predict(X)

    def expected_finds(self, top: int) -> tuple[float, float, float]:
        """Estimate the number of true positives among the first rows of `ranking_`.

        Args:
            top: The number of rows.

        Returns:
            The expected number and its 95% interval, as `(value, low, high)`.

        Raises:
            WermError: If the prior is unknown.
        """
        check_is_fitted(self, "ranking_")
        top = validate_value("top", top, PositiveInt)
        return estimate_positives_across_priors(self._rankings, top)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the AUC of the labelled positives against the other rows, as `pu_scorer()` does.

        Accuracy on PU labels would reward a classifier that finds no unlabelled positive.

        Args:
            X: Rows with the training columns.
            y: PU labels of shape (rows,), as for `fit`.
            sample_weight: Non-negative weights of shape (rows,).
        """
        return pu_scorer()(self, X, y, sample_weight=sample_weight)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _require_prior(self) -> None:
        check_is_fitted(self, "estimates_")
        if "error" in self.estimates_:
            return
        message = f"{UNKNOWN_PRIOR_MESSAGE} decision_function gives the scores."
        if self.prior_ is None:
            raise WermError(message)
        # scikit-learn requires predictions after any fit, and one sample identifies these.
        note = "These predictions are of being labelled, which is rarer than being positive."
        warn_caller([f"{note} {message}"], PriorWarning)
