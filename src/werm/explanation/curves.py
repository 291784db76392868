"""The gain curve and the calibration curve of held-out scores, from class labels or PU labels."""

from collections.abc import Sequence

import numpy as np
from scipy.special import softmax

from werm.evaluation.sets import EvaluationSet, PUEvaluationSet, RegressionEvaluationSet
from werm.explanation.estimates import Statistic, compute_hidden_ratio
from werm.stats.metrics import Interval, estimate_proportion
from werm.stats.scores import compute_binary_scores, convert_to_logits

# The points are denser among the top rows, where the curve is steepest.
_GAIN_PROPORTIONS = np.linspace(0, 1, 41)[1:-1] ** 2
_MIN_BIN_COUNT, _MAX_BIN_COUNT = 3, 10
# In classification, only the rows of the rarer outcome count.
_ROWS_PER_BIN = 15

# The columns "x", "y", "low" and "high". The last two are a 95% interval for y.
Curve = dict[str, list[float]]


def estimate_gain_curve(
    evaluation_set: EvaluationSet, scores: np.ndarray, is_ranked: np.ndarray
) -> Curve:
    """Estimate the proportion y of the positives that is in the top proportion x of the rows.

    With PU labels, y is measured on the labelled positives. Under SCAR the unlabelled positives
    have the same score distribution, so the curve needs no prior.

    Args:
        evaluation_set: Rows with two labels.
        scores: Their held-out scores, shape (rows, outputs).
        is_ranked: The rows that x counts, shape (rows,).
    """
    values, weights = compute_binary_scores(scores), evaluation_set.weights
    positives = evaluation_set.select(np.flatnonzero(evaluation_set.labels == 1))
    positive_values = values[evaluation_set.labels == 1]
    values, weights = values[is_ranked], weights[is_ranked]
    thresholds = np.quantile(values, 1 - _GAIN_PROPORTIONS, weights=weights, method="inverted_cdf")
    points = [(0.0, Interval(0.0, 0.0, 0.0))]
    for threshold in np.unique(thresholds)[::-1]:
        is_found = positive_values >= threshold
        recall = estimate_proportion(is_found, positives.weights, positives.group_ids)
        x = float(np.average(values >= threshold, weights=weights))
        points.append((x, Interval.from_draws(recall.draw_posterior(0, positives.inflation))))
    return _tabulate_points([*points, (1.0, Interval(1.0, 1.0, 1.0))])


def estimate_calibration_curve(evaluation_set: EvaluationSet, calibrated: np.ndarray) -> Curve:
    """Compare the mean prediction x with the mean outcome y, in bins of the prediction.

    For two classes these are the probability and the proportion of class 1. For more classes they
    are the probability of the predicted class and the accuracy.

    Args:
        evaluation_set: Rows with true classes or real targets.
        calibrated: Their held-out scores, shape (rows, outputs).
    """
    outcomes, weights = evaluation_set.labels, evaluation_set.weights
    is_regression = isinstance(evaluation_set, RegressionEvaluationSet)
    if is_regression:
        predictions = calibrated[:, 0]
        bins = _assign_bins(predictions, weights, int(np.count_nonzero(weights)))
    else:
        probabilities = softmax(convert_to_logits(calibrated), axis=1)
        predictions = probabilities[:, 1]
        if probabilities.shape[1] > 2:
            predictions, outcomes = probabilities.max(1), probabilities.argmax(1) == outcomes
        bins = _assign_probability_bins(predictions, weights, outcomes[weights > 0])

    points = []
    for indices in bins:
        rows = evaluation_set.select(indices)
        if is_regression:
            mean = Statistic.from_mean(outcomes[indices], rows.weights)
            observed = mean.estimate_interval(rows.group_ids, rows.inflation)
        else:
            proportion = estimate_proportion(outcomes[indices], rows.weights, rows.group_ids)
            observed = Interval.from_draws(proportion.draw_posterior(0, rows.inflation))
        points.append((float(np.average(predictions[indices], weights=rows.weights)), observed))
    return _tabulate_points(points)


def estimate_pu_calibration_curve(
    variants: Sequence[PUEvaluationSet], calibrated: np.ndarray
) -> Curve:
    """Compare the unlabelled rows' mean probability x with their proportion y of positives.

    Under SCAR, every bin of the score has the same number of unlabelled positives per labelled one,
    and the prior gives that ratio. So y checks the shape of the probabilities, but not the prior.

    Args:
        variants: The evaluation set under the run's prior, followed by the same set under each
            other prior that the intervals must cover.
        calibrated: Its held-out scores, shape (rows, outputs).
    """
    evaluation_set, ratios = variants[0], list(map(compute_hidden_ratio, variants))
    predictions = evaluation_set.compute_unlabelled_probabilities(calibrated)
    weights, is_labelled = evaluation_set.weights, evaluation_set.is_labelled
    points = []
    for indices in _assign_probability_bins(predictions, weights * ~is_labelled, is_labelled):
        rows = evaluation_set.select(indices)
        proportion = estimate_proportion(rows.labels, rows.weights, rows.group_ids)
        draws = proportion.draw_posterior(0, rows.inflation)
        odds = draws / np.maximum(1 - draws, 1e-12)
        observed, *others = (Interval.from_draws(ratio * odds) for ratio in ratios)
        for other in others:
            observed = observed.extend_to(other)
        x = np.average(predictions[indices], weights=rows.weights * ~rows.is_labelled)
        points.append((float(x), observed))
    return _tabulate_points(points)


def _assign_probability_bins(
    probabilities: np.ndarray, weights: np.ndarray, labels: np.ndarray
) -> list[np.ndarray]:
    """Give the bins equal expected weight of both outcomes together, each counting half.

    With rare positives, bins of equal size would all but one have a probability near 0.
    """
    mean = np.clip(np.average(probabilities, weights=weights), 1e-12, 1 - 1e-12)
    masses = weights * (probabilities / mean + (1 - probabilities) / (1 - mean))
    return _assign_bins(probabilities, masses, int(np.bincount(labels, minlength=2).min()))


def _assign_bins(values: np.ndarray, masses: np.ndarray, row_count: int) -> list[np.ndarray]:
    """Return the indices of each bin of `values`. The bins have about equal, positive mass."""
    count = min(max(row_count // _ROWS_PER_BIN, _MIN_BIN_COUNT), _MAX_BIN_COUNT)
    edges = np.quantile(values, np.arange(1, count) / count, weights=masses, method="inverted_cdf")
    bins = edges.searchsorted(values)
    return [np.flatnonzero(bins == index) for index in np.unique(bins[masses > 0])]


def _tabulate_points(points: Sequence[tuple[float, Interval]]) -> Curve:
    columns = zip(*((x, *interval) for x, interval in points), strict=True)
    return dict(zip(("x", "y", "low", "high"), map(list, columns), strict=True))
