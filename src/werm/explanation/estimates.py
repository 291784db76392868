"""Statistics of held-out rows with each row's influence on them, from which intervals follow."""

from typing import NamedTuple

import numpy as np
from scipy.special import log_softmax, stdtrit

from werm.evaluation.auc import compute_auc_influences
from werm.evaluation.sets import EvaluationSet, PUEvaluationSet, RegressionEvaluationSet, Rule
from werm.explanation.held_out import Sample
from werm.stats.metrics import Interval, sum_by_group
from werm.stats.scores import compute_binary_scores, convert_to_logits
from werm.stats.weights import effective_sample_size


class Statistic(NamedTuple):
    """A value, and each row's contribution to its sampling error, of shape (rows,)."""

    value: float
    influences: np.ndarray

    @classmethod
    def from_mean(cls, values: np.ndarray, weights: np.ndarray) -> "Statistic":
        """Return the weighted mean of `values`."""
        proportions = weights / weights.sum()
        mean = float(proportions @ values)
        return cls(mean, proportions * (values - mean))

    def scale(self, factor: float) -> "Statistic":
        """Return `factor` times this statistic."""
        return Statistic(factor * self.value, factor * self.influences)

    def subtract(self, other: "Statistic") -> "Statistic":
        """Return the paired difference from a statistic of the same rows."""
        return Statistic(self.value - other.value, self.influences - other.influences)

    def estimate_interval(self, group_ids: np.ndarray | None, inflation: float) -> Interval:
        """Return a Student interval, cluster-robust over `group_ids`, of inflated variance."""
        variances = np.square(sum_by_group(self.influences, group_ids))
        if not variances.any():
            return Interval(self.value, self.value, self.value)
        # Satterthwaite's approximation: a few influential rows leave few degrees of freedom.
        degrees = min(2 * effective_sample_size(variances), np.count_nonzero(variances) - 1)
        radius = float(stdtrit(max(degrees, 1), 0.975) * np.sqrt(inflation * variances.sum()))
        return Interval(self.value, self.value - radius, self.value + radius)


def compute_hidden_ratio(evaluation_set: PUEvaluationSet) -> float:
    """Return the weight of the unlabelled positives that the prior implies, per labelled one."""
    weights, is_labelled = evaluation_set.weights, evaluation_set.is_labelled
    labelled = evaluation_set.labelled_proportion.value
    hidden = max((evaluation_set.prior - labelled) / (1 - labelled), 1e-9)
    return float(hidden * (weights @ ~is_labelled) / (weights @ is_labelled))


def compute_criterion(
    evaluation_set: EvaluationSet, rule: Rule, sample: Sample, calibrated: np.ndarray
) -> Statistic:
    """Estimate the loss that `rule` minimises, up to a constant. For regression it is the RMSE.

    Args:
        evaluation_set: The labels as they were observed.
        rule: The criterion.
        sample: The rows to estimate it from.
        calibrated: Their scores, shape (rows, outputs).
    """
    labels, weights = evaluation_set.labels[sample.indices], sample.weights
    if isinstance(evaluation_set, RegressionEvaluationSet):
        mse = Statistic.from_mean(np.square(labels - calibrated[:, 0]), weights)
        rmse = float(np.sqrt(mse.value))
        return Statistic(rmse, mse.influences / (2 * rmse or 1))
    if rule == "auc":
        scores = compute_binary_scores(calibrated)
        return Statistic(*compute_auc_influences(scores, labels == 1, weights)).scale(-1)
    if isinstance(evaluation_set, PUEvaluationSet):
        return _compute_pu_criterion(evaluation_set, rule, sample, calibrated)
    logits = convert_to_logits(calibrated)
    if rule == "error":
        return Statistic.from_mean(logits.argmax(axis=1) != labels, weights)
    return Statistic.from_mean(-log_softmax(logits, 1)[np.arange(len(labels)), labels], weights)


def _compute_pu_criterion(
    evaluation_set: PUEvaluationSet, rule: Rule, sample: Sample, calibrated: np.ndarray
) -> Statistic:
    is_labelled, weights = evaluation_set.is_labelled[sample.indices], sample.weights
    if rule == "error":
        # The unbiased PU risk is prior + positive rate − 2 × prior × recall.
        predictions = compute_binary_scores(calibrated) > 0
        population_weights = weights * evaluation_set.is_population_sample[sample.indices]
        recall = Statistic.from_mean(predictions, weights * is_labelled)
        positive_rate = Statistic.from_mean(predictions, population_weights)
        return positive_rate.subtract(recall.scale(2 * evaluation_set.prior))
    probabilities = evaluation_set.compute_unlabelled_probabilities(calibrated).clip(1e-300)
    label_odds = probabilities / compute_hidden_ratio(evaluation_set)
    losses = np.log1p(label_odds) - is_labelled * np.log(label_odds)
    return Statistic.from_mean(losses, weights).scale(weights.sum() / (weights @ is_labelled))
