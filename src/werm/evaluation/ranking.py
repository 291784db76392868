"""The unlabelled rows ranked by score, and the expected number of positives among the top k."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit

from werm.errors import UNKNOWN_PRIOR_MESSAGE, WermError
from werm.evaluation.sets import PUEvaluationSet
from werm.stats.calibration import solve_log_odds_shift
from werm.stats.metrics import Interval, ProportionEstimate, count_effective_groups, sum_by_group
from werm.stats.scores import compute_binary_scores


class Ranking(NamedTuple):
    """The unlabelled rows in order of decreasing held-out score.

    Attributes:
        rows: Indices into the training split, shape (unlabelled rows,).
        probabilities: P(positive | x, unlabelled) for each of `rows`. NaN if the prior is unknown.
        positive_ranks: For each labelled positive, the number of `rows` with a higher score.
        evaluation_set: The set that was ranked.
    """

    rows: np.ndarray
    probabilities: np.ndarray
    positive_ranks: np.ndarray
    evaluation_set: PUEvaluationSet

    @property
    def has_probabilities(self) -> bool:
        """False if the prior is unknown, so that only the order of `rows` is a result."""
        return not np.isnan(self.probabilities).any()

    @property
    def design_effect(self) -> float:
        """The maximum factor by which groups raise the variance of a mean over labelled rows."""
        weights = self.evaluation_set.is_labelled.astype(float)
        return weights.sum() / count_effective_groups(weights, self.evaluation_set.group_ids)

    def get_output_columns(self) -> dict[str, np.ndarray]:
        """Return the columns that `ranking.csv` and `ranking_` have for each of `rows`."""
        columns = {"rank": np.arange(1, len(self.rows) + 1)}
        if not self.has_probabilities:
            return columns
        return columns | {
            "probability": self.probabilities.astype(np.float32),
            "expected_finds": self.probabilities.cumsum().round(2),
        }

    def estimate_positives_at_k(self, k: int) -> tuple[float, float, float]:
        """Estimate the number of positives among the top `k` rows.

        Returns:
            The expected number, and the limits of a 95% interval. The interval does not rely on the
            calibration: it assumes only that unlabelled positives rank as labelled ones do.
        """
        if not self.has_probabilities:
            raise WermError(UNKNOWN_PRIOR_MESSAGE)
        k = min(k, len(self.rows))
        probabilities = self.probabilities[:k]
        expected, (_, low, high) = float(probabilities.sum()), self._estimate_precision(k)
        # A small k contains few labelled rows, but its precision is at least that of a larger k.
        if (positive_count := round(self.probabilities.sum())) > k:
            low = max(low, self._estimate_precision(positive_count).low)
        # The sampling error under a correct calibration, if a group's rows all share one class.
        stds = np.sqrt(probabilities * (1 - probabilities))
        group_ids = self.evaluation_set.group_ids
        if group_ids is not None:
            group_ids = group_ids[self.evaluation_set.rows.searchsorted(self.rows[:k])]
        radius = 1.96 * float(np.linalg.norm(sum_by_group(stds, group_ids)))
        limits = np.clip([min(low * k, expected - radius), max(high * k, expected + radius)], 0, k)
        return expected, float(limits[0]), float(limits[1])

    def _estimate_precision(self, k: int) -> Interval:
        evaluation_set, positive_count = self.evaluation_set, float(self.probabilities.sum())
        # The labelled and the unlabelled positives both contribute sampling error.
        size = 1 / (
            evaluation_set.inflation / len(self.positive_ranks) + 1 / max(positive_count, 1e-9)
        )
        recall = ProportionEstimate(
            float(np.mean(self.positive_ranks < k)), size / self.design_effect
        )
        recall_draws = recall.draw_posterior(0) if k < len(self.rows) else 1
        # The number of positives in this sample varies around the population's prior.
        is_sampled, prior = evaluation_set.is_population_sample, evaluation_set.prior
        group_count = count_effective_groups(is_sampled.astype(float), evaluation_set.group_ids)
        deviations = ProportionEstimate(prior, group_count).draw_posterior(1) - prior
        count_draws = positive_count + int(is_sampled.sum()) * deviations
        return Interval.from_draws(recall_draws * count_draws / max(k, 1))


def rank_unlabelled_rows(
    evaluation_set: PUEvaluationSet, scores: np.ndarray, negatives: np.ndarray
) -> Ranking:
    """Rank the rows that have no label.

    Args:
        evaluation_set: The rows with their PU labels and the prior.
        scores: Their held-out scores, shape (rows, outputs).
        negatives: Rows that are labelled negative, as indices into the split. They are omitted.
    """
    is_labelled, keys = evaluation_set.is_labelled, -compute_binary_scores(scores)
    calibrated = evaluation_set.fit_calibration(scores)(scores)
    all_probabilities = evaluation_set.compute_unlabelled_probabilities(calibrated)
    indices = np.flatnonzero(~is_labelled & ~np.isin(evaluation_set.rows, negatives))
    indices = indices[np.argsort(keys[indices], kind="stable")]
    probabilities = all_probabilities[indices]
    if len(indices) and len(negatives):
        # The positives that were expected among the labelled negatives must be in the other rows.
        proportion = min(all_probabilities[~is_labelled].sum() / len(indices), 1 - 1e-9)
        log_odds = logit(probabilities.clip(1e-300, 1 - 1e-12))
        probabilities = expit(log_odds + solve_log_odds_shift(log_odds, proportion))
    ranked, labelled = keys[indices], keys[is_labelled]
    ranks = (ranked.searchsorted(labelled, "left") + ranked.searchsorted(labelled, "right")) / 2
    return Ranking(evaluation_set.rows[indices], probabilities, ranks, evaluation_set)


def estimate_positives_across_priors(
    rankings: Sequence[Ranking], k: int
) -> tuple[float, float, float]:
    """Return the first ranking's positives at `k`, with an interval that covers every ranking's."""
    estimates = (ranking.estimate_positives_at_k(k) for ranking in rankings)
    values, lows, highs = zip(*estimates, strict=True)
    return values[0], min(lows), max(highs)
