"""Evaluation sets, which calibrate held-out scores and estimate metrics from them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, fields, replace
from functools import cached_property
from typing import ClassVar, Literal, Self

import numpy as np
import torch
from scipy.optimize import minimize_scalar
from scipy.special import expit, log_expit, log_softmax, logit

from werm.evaluation.auc import compute_auc, estimate_auc
from werm.risk.losses import convert_class_offsets
from werm.stats.calibration import (
    Calibration,
    compute_slope_penalty,
    fit_linear_calibration,
    fit_platt_scaling,
    solve_log_odds_shift,
)
from werm.stats.metrics import Interval, ProportionEstimate, estimate_mean_loss, estimate_proportion
from werm.stats.sampling import assign_quantile_bins
from werm.stats.scores import compute_binary_scores, convert_to_logits
from werm.stats.weights import effective_sample_size
from werm.utils.random import create_generator

Rule = Literal["auc", "error", "log_loss"]

_MAX_CALIBRATION_ROWS_PER_CLASS = 50_000
# α is 0 if the prior equals the labelled proportion, and the limits keep its log-odds finite.
_MIN_ALPHA, _MAX_ALPHA = 1e-9, 1 - 1e-6


@dataclass(frozen=True)
class EvaluationSet(ABC):
    """Rows with the labels and weights on which a model is evaluated.

    The methods take scores of shape (rows, outputs), from models that were not trained on `rows`.

    Attributes:
        rows: Distinct indices into a split, shape (rows,).
        labels: The observed label of each row.
        weights: The weight of each row in the target population.
        inflation: The factor on an estimate's variance, relative to independent rows.
        group_ids: Equal for dependent rows, which share a fold and count once in an interval.
        default_rule: The criterion under `validation.rule=auto`.
    """

    rows: np.ndarray
    labels: np.ndarray
    weights: np.ndarray
    inflation: float = field(default=1.0, kw_only=True)
    group_ids: np.ndarray | None = field(default=None, kw_only=True)

    default_rule: ClassVar[Rule]

    @property
    def fold_labels(self) -> np.ndarray:
        """The integers by which the folds are stratified, shape (rows,)."""
        return self.labels

    def select(self, indices: np.ndarray) -> Self:
        """Return the evaluation set of `rows[indices]`."""
        values = {item.name: getattr(self, item.name) for item in fields(self)}
        arrays = {name: value[indices] for name, value in values.items() if np.ndim(value)}
        return replace(self, **arrays)

    def compute_rank_loss(self, scores: np.ndarray) -> float:
        """Return 1 − AUC of label 1 against label 0.

        For PU labels, it orders models as the true AUC does, whatever the prior.
        """
        arrays = compute_binary_scores(scores), self.labels == 1, self.weights
        # Copied, because PyTorch rejects read-only and reversed arrays.
        return 1 - compute_auc(*(torch.from_numpy(array.copy()) for array in arrays)).item()

    def estimate_label_auc(self, scores: np.ndarray) -> Interval:
        """Estimate the AUC of label 1 against label 0, which needs no prior or calibration."""
        values, is_positive = compute_binary_scores(scores), self.labels == 1
        estimate = estimate_auc(values, is_positive, self.weights, self.group_ids)
        return Interval.from_draws(estimate.draw_posterior(0, self.inflation))

    @abstractmethod
    def fit_calibration(self, scores: np.ndarray) -> Calibration:
        """Fit the affine map from `scores` to the target population's log-odds or logits."""

    @abstractmethod
    def estimate_metrics(self, calibrated: np.ndarray) -> dict[str, Interval]:
        """Estimate "error", and for two classes "auc", "precision", "recall" and "f1"."""

    @abstractmethod
    def compute_log_loss(self, calibrated: np.ndarray) -> float:
        """Return the weighted negative log-likelihood of the observed labels."""


@dataclass(frozen=True)
class LabelledEvaluationSet(EvaluationSet):
    """An evaluation set whose labels are the true class indices."""

    default_rule: ClassVar[Rule] = "log_loss"

    def fit_calibration(self, scores: np.ndarray) -> Calibration:
        """Fit Platt scaling, on a subsample of any large class."""
        class_sizes = np.bincount(self.labels)[self.labels]
        probabilities = np.minimum(1, _MAX_CALIBRATION_ROWS_PER_CLASS / class_sizes)
        is_sampled = create_generator(0, "calibration").random(len(scores)) < probabilities
        scale, shift = fit_platt_scaling(
            convert_to_logits(scores[is_sampled]),
            self.labels[is_sampled],
            (self.weights / probabilities)[is_sampled],
            effective_sample_size(self.weights),
        )
        return Calibration(scale, convert_class_offsets(shift, scores.shape[1]))

    def estimate_metrics(self, calibrated: np.ndarray) -> dict[str, Interval]:
        labels, weights, group_ids = self.labels, self.weights, self.group_ids
        logits = convert_to_logits(calibrated)
        predictions = logits.argmax(1)
        estimates = {"error": estimate_proportion(predictions != labels, weights, group_ids)}
        if logits.shape[1] == 2 and np.unique(labels[weights > 0]).size == 2:
            estimates |= {
                "auc": estimate_auc(compute_binary_scores(logits), labels == 1, weights, group_ids),
                "precision": estimate_proportion(labels, weights * predictions, group_ids),
                "recall": estimate_proportion(predictions, weights * labels, group_ids),
                "jaccard": estimate_proportion(
                    predictions == labels, weights * np.maximum(predictions, labels), group_ids
                ),
            }
        draws = {
            name: estimate.draw_posterior(0, self.inflation)
            for name, estimate in estimates.items()
            if estimate.effective_size
        }
        # F1 is not a proportion of rows, but it is a function of the Jaccard index, which is.
        if (jaccard := draws.pop("jaccard", None)) is not None:
            draws["f1"] = 2 * jaccard / (1 + jaccard)
        return {name: Interval.from_draws(values) for name, values in draws.items()}

    def compute_log_loss(self, calibrated: np.ndarray) -> float:
        log_probabilities = log_softmax(convert_to_logits(calibrated), axis=1)
        log_likelihoods = log_probabilities[np.arange(len(self.rows)), self.labels]
        return float(-np.average(log_likelihoods, weights=self.weights))


@dataclass(frozen=True)
class RegressionEvaluationSet(EvaluationSet):
    """An evaluation set whose labels are real targets. Scores have one output."""

    default_rule: ClassVar[Rule] = "log_loss"

    @cached_property
    def fold_labels(self) -> np.ndarray:
        return assign_quantile_bins(self.labels)

    def fit_calibration(self, scores: np.ndarray) -> Calibration:
        """Fit a line to scores in the labels' unit. Its weighted mean residual is 0."""
        return fit_linear_calibration(scores[:, 0], self.labels, self.weights)

    def estimate_metrics(self, calibrated: np.ndarray) -> dict[str, Interval]:
        """Estimate "rmse" and "mae", in the unit of the labels."""
        errors = np.abs(self.labels - calibrated[:, 0])
        mse, mae = (
            estimate_mean_loss(losses, self.weights, self.group_ids, self.inflation)
            for losses in (errors**2, errors)
        )
        return {"rmse": Interval(*np.sqrt(mse).tolist()), "mae": mae}

    def compute_log_loss(self, calibrated: np.ndarray) -> float:
        """Return log(RMSE): up to a constant, the log loss of a normal model of the errors.

        Its differences do not depend on the labels' unit, so one early-stopping threshold fits all.
        """
        mse = np.average(np.square(self.labels - calibrated[:, 0]), weights=self.weights)
        return float(np.log(max(mse, np.finfo(float).tiny)) / 2)


@dataclass(frozen=True)
class PUEvaluationSet(EvaluationSet):
    """An evaluation set whose label is 1 for a labelled positive, and 0 for an unlabelled row.

    The labelled rows give the score distribution of the positives. The unlabelled rows are a
    mixture with a known proportion α of positives, so subtracting those gives the distribution of
    the negatives. These two samples are independent, unlike P and U of a single table.

    Attributes:
        is_population_sample: False for the rows of a separate sample of positives, shape (rows,).
        prior: The proportion of positives in the population.
    """

    is_population_sample: np.ndarray
    prior: float

    default_rule: ClassVar[Rule] = "auc"

    @cached_property
    def is_labelled(self) -> np.ndarray:
        """True for a labelled positive, shape (rows,)."""
        return self.labels == 1

    @cached_property
    def labelled_proportion(self) -> ProportionEstimate:
        """The proportion of the population that is labelled."""
        weights = self.weights * self.is_population_sample
        return estimate_proportion(self.labels, weights, self.group_ids)

    def fit_calibration(self, scores: np.ndarray) -> Calibration:
        """Fit the slope to the likelihood of the PU labels, and the shift to the prior."""
        values, is_unlabelled = compute_binary_scores(scores).astype(float), ~self.is_labelled
        mean, std = values.mean(), values.std() + 1e-9
        standardised, alpha = (values - mean) / std, self._alpha

        def solve_shift(slope: float) -> float:
            log_odds = slope * standardised[is_unlabelled]
            return solve_log_odds_shift(log_odds, alpha, self.weights[is_unlabelled])

        def compute_loss(log_slope: float) -> float:
            slope = np.exp(log_slope)
            losses = self._compute_label_losses(slope * standardised + solve_shift(slope))
            return self.weights @ losses / self.weights.mean() + compute_slope_penalty(log_slope)[0]

        slope = np.exp(minimize_scalar(compute_loss, bounds=(-4, 5), options={"xatol": 0.02}).x)
        shift = solve_shift(slope) - slope * mean / std - self._unlabelled_offset
        offsets = convert_class_offsets(np.array([0, shift]), scores.shape[1])
        return Calibration(slope / std, offsets)

    def estimate_metrics(self, calibrated: np.ndarray) -> dict[str, Interval]:
        """The error is the non-negative PU risk with the 0-1 loss."""
        log_odds, is_labelled = compute_binary_scores(calibrated), self.is_labelled
        predictions, weights, group_ids = log_odds > 0, self.weights, self.group_ids

        def draw_positive_rate(mask: np.ndarray, stream: int) -> np.ndarray:
            estimate = estimate_proportion(predictions, weights * mask, group_ids)
            return estimate.draw_posterior(stream, self.inflation)

        recall = draw_positive_rate(is_labelled, 0)
        proportion = self.labelled_proportion
        labelled = proportion.draw_posterior(1) if proportion.value else 0
        positive_rate = labelled * recall + (1 - labelled) * draw_positive_rate(~is_labelled, 2)
        true_positives = self.prior * recall
        alpha = np.clip(self._compute_alpha(labelled), 0, _MAX_ALPHA)
        pu_auc = estimate_auc(log_odds, is_labelled, weights, group_ids)
        draws = {
            "error": self.prior - true_positives + np.maximum(positive_rate - true_positives, 0),
            "auc": (pu_auc.draw_posterior(3, self.inflation) - alpha / 2) / (1 - alpha),
            "precision": true_positives / np.maximum(positive_rate, 1e-12),
            "recall": recall,
            "f1": 2 * true_positives / (self.prior + np.maximum(positive_rate, true_positives)),
        }
        if not predictions.any():
            del draws["precision"]
        return {name: Interval.from_draws(values) for name, values in draws.items()}

    def compute_log_loss(self, calibrated: np.ndarray) -> float:
        """Return the total log loss of the PU labels, per labelled positive."""
        log_odds = compute_binary_scores(calibrated) + self._unlabelled_offset
        total = self.weights @ self._compute_label_losses(log_odds)
        return float(total / (self.weights @ self.is_labelled))

    def compute_unlabelled_probabilities(self, calibrated: np.ndarray) -> np.ndarray:
        """Return P(positive | x, unlabelled) for each row, shape (rows,)."""
        return expit(compute_binary_scores(calibrated) + self._unlabelled_offset)

    @property
    def _alpha(self) -> float:
        alpha = self._compute_alpha(self.labelled_proportion.value)
        return float(np.clip(alpha, _MIN_ALPHA, _MAX_ALPHA))

    @property
    def _unlabelled_offset(self) -> float:
        """The log-odds among the unlabelled rows minus the log-odds in the population."""
        return logit(self._alpha) - logit(self.prior)

    def _compute_alpha(self, labelled_proportion: np.ndarray | float) -> np.ndarray | float:
        return (self.prior - labelled_proportion) / (1 - labelled_proportion)

    def _compute_label_losses(self, unlabelled_log_odds: np.ndarray) -> np.ndarray:
        # A row's odds of being labelled are proportional to P(positive | x, unlabelled).
        labelled, unlabelled = self.weights @ self.is_labelled, self.weights @ ~self.is_labelled
        log_odds = log_expit(unlabelled_log_odds) + np.log(labelled / (unlabelled * self._alpha))
        return -log_expit(np.where(self.is_labelled, log_odds, -log_odds))
