"""The scikit-learn estimator for a real target and a biased or censored sample."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.metrics import r2_score

from werm.classifiers.inputs import build_observed
from werm.classifiers.population import BaseShiftEstimator
from werm.classifiers.targets import read_real_labels, read_weights, require_row_count
from werm.errors import WermError
from werm.preprocessing.labels.meaning import UNLABELLED, LabelMeaning
from werm.risk.observed import Observed
from werm.stats.calibration import fit_label_scaling
from werm.stats.censoring import parse_follow_up, truncate_at_horizon
from werm.stats.population import Bounds
from werm.stats.sampling import assign_quantile_bins
from werm.stats.weights import strata_weights


class ShiftRegressor(RegressorMixin, BaseShiftEstimator):
    """A regressor for a population whose distribution differs from the sample's in a known way.

    It minimises the importance-weighted squared error (Vogel et al. 2020). The defaults are those
    of `werm train dataset=table dataset.task=regression`.

    Args:
        target: The population. It is `{stratum: proportion}` if `fit` is given strata, and
            otherwise margins of the columns of `X`, as for `calibrate_weights`, or a data frame of
            population rows, as for `Reweighter`. None assumes that the sample, with any
            `sample_weight`, represents the population.
        bounds: With margins or population rows, the (low, high) limits of the ratio of each weight
            to its `sample_weight`.
        horizon: With `fit(event=)`, the model predicts min(time, horizon). It is needed if
            follow-up ends while many rows have had no event.
        model: "blend" combines a network, boosted trees, a forest and linear models, weighted by
            their held-out scores. "gated" is the network alone. The parameters from `rule` to
            `device` apply to the network.
        learner: A scikit-learn regressor that takes `sample_weight`, to use instead of
            `model`. A pipeline, a search, or a voting or stacking regressor of such regressors
            also works. It excludes the parameters from `rule` to `device`.
        group: The column of `X` whose rows share a fold. None detects an entity key such as
            `customer_id`, and "none" treats the rows as independent.
        time: A column of dates or numbers. The metrics are then estimated forward in time.
        include: Columns to use as features although they look like identifiers or row weights.
        text: The columns of free text. None detects them, and [] disables detection.
        missing_values: The values that mark a missing label in `y` or a missing value in `X`. Rows
            with such a label or a blank are left out. With None, a blank label is an error.
        case_sensitive: Whether values that differ only in letter case are distinct. None merges
            rare spellings.
        folds: The number of cross-validation folds, from 2 to 100. Each is held out in turn, and
            predictions are the mean of the folds' models.
        rule: None stops early at the lowest held-out RMSE, and "last" uses the last step.
        width: The number of hidden units. None uses the default of `model.width`.
        learning_rate: The learning rate. None uses the default of `fit.lr`.
        weight_decay: The L2 penalty. None uses the default of `fit.weight_decay`.
        max_steps: The maximum number of optimiser steps. None uses the default of `fit.steps`.
        device: The training device, such as "cpu" or "cuda". None uses a GPU if there is one.
            Prediction always runs on the CPU.
        random_state: The seed of the folds and of training: an integer, a `RandomState`, or None
            for NumPy's global one. It also seeds a learner that has no seed.

    Attributes:
        weights_: The importance weight of each training row, of shape (rows,), including
            `sample_weight`. The labelled rows have mean 1, and the others are 0.
        balance_: The data frame of `compute_balance` for `weights_`, or None without weights.
        estimates_: A dictionary with the "rmse" and the "mae" in the population, estimated on
            held-out rows. Each is a 95% interval `(value, low, high)`.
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
        target: Any = None,
        *,
        bounds: Bounds = None,
        horizon: float | None = None,
        model: str = "blend",
        learner: Any = None,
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
        self.target = target
        self.bounds = bounds
        self.horizon = horizon
        self.model = model
        self.learner = learner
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

    def fit(
        self,
        X: Any,
        y: Any,
        strata: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        event: Any = None,
    ) -> Self:
        """Train the regressor, and estimate its errors by cross-validation.

        Args:
            X: A data frame, an array or a sparse matrix of shape (rows, columns). Columns may be
                unscaled, text, dates or partly missing.
            y: The number to predict, of shape (rows,), in any unit.
            strata: The stratum of each row, of shape (rows,). Strata only weight the rows: to use
                them as a feature too, include them in `X`.
            sample_weight: Sampling weights at any scale, of shape (rows,), from which the weighting
                to `target` starts. They apply to training and to `estimates_`.
            groups: The entity of each row, of shape (rows,), instead of the parameter `group`.
            event: If `y` holds right-censored times, whether each ended in the event, as for
                `censoring_weights`.

        Returns:
            The fitted regressor.
        """
        table = self._validate_table(X, reset=True)
        if self.rule not in (None, "last"):
            raise WermError(f"rule is {self.rule!r}. For regression, give None or 'last'.")
        if self.horizon is not None and event is None:
            raise WermError("horizon is for censored times. Give their flags as fit(event=).")
        values = read_real_labels(y, self.missing_values)
        bins = np.where(np.isnan(values), UNLABELLED, assign_quantile_bins(values))
        sample = self._encode_sample(table, bins, groups, sample_weight)
        seed, self._has_strata = self._resolve_seed(), strata is not None
        observed = build_observed(sample, bins, (), LabelMeaning(), seed, sample_weight)
        observed = self._add_labels(observed, values, event)
        if self._has_population(table, strata, None):
            observed = replace(observed, population=self._match_population(table, sample_weight))
        elif (strata := self._read_strata(strata, bins != UNLABELLED)) is not None:
            observed = self._add_strata(observed, strata)
        elif self.target is not None:
            raise WermError(
                f"target has the type {type(self.target).__name__}. Give a dictionary of margins, "
                "a data frame of population rows, or the proportions of fit(strata=)."
            )
        self._fit_observed(observed, sample)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """Return the predicted label of each row, of shape (rows,).

        Args:
            X: Rows with the training columns.
        """
        return self._compute_scores(X)[:, 0]

    def score(self, X: Any, y: Any, sample_weight: Any = None, strata: Any = None) -> float:
        """Return the coefficient of determination, R², in the target population.

        Args:
            X: Rows with the training columns.
            y: Their uncensored labels, of shape (rows,).
            sample_weight: Non-negative weights of shape (rows,), as in `ShiftClassifier.score`.
            strata: The stratum of each row. If `fit` had strata and this is None, the result is
                R² in the sample.
        """
        predicted, values = self.predict(X), read_real_labels(y, self.missing_values)
        require_row_count(len(predicted), len(values))
        is_labelled = ~np.isnan(values)
        weights = read_weights(sample_weight, len(values))[is_labelled]
        if (strata := self._read_strata(strata, is_labelled)) is not None:
            weights = weights * strata_weights(strata, self.target)
        elif self.target is not None and not self._has_strata:
            weights = self._weight_to_population(X, is_labelled, weights)
        values = np.minimum(values[is_labelled], self.horizon or np.inf)
        return float(r2_score(values, predicted[is_labelled], sample_weight=weights))

    def _add_labels(self, observed: Observed, values: np.ndarray, event: Any) -> Observed:
        """Replace the quantile bins in `observed` with the real labels."""
        rows, follow_up = observed.labelled, None
        labels = values[rows]
        if event is not None:
            follow_up = parse_follow_up(np.nan_to_num(values), event, self.horizon).select(rows)
            labels, _ = truncate_at_horizon(follow_up)
        # A learner gets the labels in their unit, since its loss may need positive ones.
        scaling = (
            fit_label_scaling(labels, observed.get_weights(rows)) if self.learner is None else None
        )
        return replace(
            observed, labels=labels, unlabelled=rows[:0], follow_up=follow_up, label_scaling=scaling
        )
