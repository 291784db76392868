"""The scikit-learn estimator for a sample whose class or stratum proportions are biased."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from werm.classifiers.base import BaseCrossFitClassifier
from werm.classifiers.inputs import build_observed
from werm.classifiers.population import BaseShiftEstimator
from werm.classifiers.targets import (
    build_label_options,
    find_labelled_rows,
    read_classes,
    read_target_values,
    read_weights,
    require_row_count,
)
from werm.preprocessing.labels.classes import match_values
from werm.preprocessing.labels.meaning import UNLABELLED, LabelMeaning
from werm.stats.population import Bounds
from werm.stats.weights import class_weights, strata_weights


class ShiftClassifier(BaseCrossFitClassifier, BaseShiftEstimator):
    """A classifier for a population whose distribution differs from the sample's in a known way.

    It minimises the importance-weighted risk (Vogel et al. 2020). The defaults are those of
    `werm train dataset=table`.

    Args:
        target: The population's distribution, as fractions, percentages or counts. It is
            `{stratum: proportion}` if `fit` is given strata, and otherwise `{class: proportion}`.
            It can also be margins of the columns of `X`, as for `calibrate_weights`, or a data
            frame of population rows, as for `Reweighter`. None assumes that the sample, with any
            `sample_weight`, represents the population.
        bounds: With margins or population rows, the (low, high) limits of the ratio of each weight
            to its `sample_weight`.
        model: "blend" combines a network, boosted trees, a forest and linear models, weighted by
            their held-out scores. "gated" is the network alone. The parameters from `rule` to
            `device` apply to the network.
        learner: A scikit-learn classifier that takes `sample_weight`, to use instead of
            `model`. A pipeline, a search, or a voting or stacking classifier of such classifiers
            also works. It excludes the parameters from `rule` to `device`.
        group: The column of `X` whose rows share a fold. None detects an entity key such as
            `customer_id`, and "none" treats the rows as independent.
        time: A column of dates or numbers. The metrics are then estimated forward in time.
        include: Columns to use as features although they look like identifiers or row weights.
        text: The columns of free text. None detects them, and [] disables detection.
        missing_values: The values that mark a missing label in `y` or a missing value in `X`. Rows
            with such a label or a blank are left out. With None, a blank label is an error.
        case_sensitive: Whether values that differ only in letter case are distinct. None merges
            rare spellings, and rejects labels that have several common ones.
        folds: The number of cross-validation folds, from 2 to 100. Each is held out in turn, and
            predictions are the calibrated mean of the folds' models.
        rule: The held-out metric for early stopping: "auc", "error" or "log_loss". "last" uses the
            last step. None selects "log_loss".
        width: The number of hidden units. None uses the default of `model.width`.
        learning_rate: The learning rate. None uses the default of `fit.lr`.
        weight_decay: The L2 penalty. None uses the default of `fit.weight_decay`.
        max_steps: The maximum number of optimiser steps. None uses the default of `fit.steps`.
        device: The training device, such as "cpu" or "cuda". None uses a GPU if there is one.
            Prediction always runs on the CPU.
        random_state: The seed of the folds and of training: an integer, a `RandomState`, or None
            for NumPy's global one. It also seeds a learner that has no seed.

    Attributes:
        classes_: The class values, sorted.
        weights_: The importance weight of each training row, of shape (rows,), including
            `sample_weight`. The labelled rows have mean 1, and the others are 0.
        balance_: The data frame of `compute_balance` for `weights_`, or None without weights.
        estimates_: A dictionary with the "error" in the population, estimated on held-out rows.
            With two classes it also has the "auc", "precision", "recall" and "f1" of
            `classes_[1]`. Each is a 95% interval `(value, low, high)`.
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
        self, X: Any, y: Any, strata: Any = None, groups: Any = None, sample_weight: Any = None
    ) -> Self:
        """Train the classifier, and estimate its metrics by cross-validation.

        Args:
            X: A data frame, an array or a sparse matrix of shape (rows, columns). Columns may be
                unscaled, text, dates or partly missing.
            y: The class of each row, of shape (rows,).
            strata: The stratum of each row, of shape (rows,). Strata only weight the rows: to use
                them as a feature too, include them in `X`.
            groups: The entity of each row, of shape (rows,), instead of the parameter `group`.
            sample_weight: Sampling weights at any scale, of shape (rows,), from which the weighting
                to `target` starts. They apply to training, calibration and `estimates_`.

        Returns:
            The fitted classifier.
        """
        table = self._validate_table(X, reset=True)
        options = build_label_options(self.missing_values, self.case_sensitive)
        values = () if self.target is None else read_target_values(y).values
        has_population = self._has_population(table, strata, values)
        has_class_shares = self.target is not None and strata is None and not has_population
        self.classes_, labels = read_classes(y, options, has_class_shares)
        self._class_indices, self._has_strata = range(len(self.classes_)), strata is not None
        sample = self._encode_sample(table, labels, groups, sample_weight)
        seed = self._resolve_seed()
        observed = build_observed(
            sample, labels, self.classes_, LabelMeaning(), seed, sample_weight
        )
        if has_population:
            observed = replace(observed, population=self._match_population(table, sample_weight))
        elif (strata := self._read_strata(strata, labels != UNLABELLED)) is not None:
            observed = self._add_strata(observed, strata)
        elif has_class_shares:
            weights = self._compute_weights(self.classes_[observed.labels], None)
            proportions = np.bincount(observed.labels, weights) / len(weights)
            observed = replace(observed, class_shares=proportions)
        self._fit_observed(observed, sample)
        return self

    def score(self, X: Any, y: Any, strata: Any = None, sample_weight: Any = None) -> float:
        """Return the accuracy in the target population.

        Args:
            X: Rows with the training columns.
            y: The class of each row, of shape (rows,).
            strata: The stratum of each row. If `fit` had strata and this is None, the result is the
                accuracy in the sample.
            sample_weight: Non-negative weights of shape (rows,), which multiply the importance
                weights, or are calibrated to margins or population rows.
        """
        predicted, target = self.predict(X), read_target_values(y)
        options = build_label_options(self.missing_values, self.case_sensitive)
        is_labelled = find_labelled_rows(target, options)
        require_row_count(len(predicted), len(is_labelled))
        classes = match_values(target.values, self.classes_, self.case_sensitive, merge_flags=True)
        labels = classes[target.column.indices[is_labelled]]
        weights = read_weights(sample_weight, len(predicted))[is_labelled]
        if not self._has_strata and self._has_population(X, strata, self.classes_):
            weights = self._weight_to_population(X, is_labelled, weights)
        elif strata is not None or not self._has_strata:
            strata = self._read_strata(strata, is_labelled)
            weights = weights * self._compute_weights(labels, strata)
        return float(np.average(predicted[is_labelled] == labels, weights=weights))

    def _compute_weights(self, labels: np.ndarray, strata: np.ndarray | None) -> np.ndarray:
        if self.target is None:
            return np.ones(len(labels))
        if strata is not None:
            return strata_weights(strata, self.target)
        names = self._list_target_names()
        labels = match_values(labels, names, self.case_sensitive, merge_flags=True)
        return class_weights(labels, self.target)
