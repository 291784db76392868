"""A test of SCAR, and bounds on the PU metrics if the labelling depends on the features.

Let π be the prior. Under SCAR, the labelled positives L are distributed like all positives, so the
population contains π·L: if a set of rows holds a proportion q of the labelled positives, it holds
at least π·q of the population. The model's top-ranked rows are the sets most likely to refute that.

If they do, the population contains only κ·L for some κ < π. The other π − κ positives are unlike
the labelled ones, and the sample does not show how the model scores them.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.special import betainc

from werm.evaluation.sets import PUEvaluationSet
from werm.stats.metrics import Interval, count_effective_groups, estimate_proportion
from werm.stats.scores import compute_binary_scores

SIGNIFICANCE_LEVEL = 0.05
# The largest ratios between two positives' probabilities of being labelled, in the reported bounds.
PROPENSITY_RATIOS = (2, 5, 10)

# The tested sets are the top-ranked rows, as many as these proportions of the expected positives.
_TOP_PROPORTIONS = np.array([1 / 16, 1 / 8, 1 / 4, 1 / 2, 3 / 4])
# Without it, a large sample would reject SCAR because of a rounded prior.
_PRIOR_TOLERANCE = 0.05


class ScarTest(NamedTuple):
    """The result of `run_scar_test`.

    Attributes:
        p_value: The p-value of SCAR and the prior together, corrected for the number of sets.
        prior_draws: κ, the largest prior that is consistent with SCAR: its estimate, then draws.
    """

    p_value: float
    prior_draws: np.ndarray

    @property
    def is_rejected(self) -> bool:
        """Whether `p_value` is below `SIGNIFICANCE_LEVEL`."""
        return self.p_value < SIGNIFICANCE_LEVEL

    @property
    def max_prior(self) -> float:
        """The estimate of κ."""
        return float(self.prior_draws[0])


def run_scar_test(evaluation_set: PUEvaluationSet, scores: np.ndarray) -> ScarTest:
    """Test whether the top-ranked rows contain more labelled positives than SCAR allows.

    Args:
        evaluation_set: The rows with their PU labels and the prior.
        scores: Their held-out scores, shape (rows, outputs).
    """
    is_labelled, weights = evaluation_set.is_labelled, evaluation_set.weights
    labelled, labelled_size = evaluation_set.labelled_proportion
    prior = (1 - _PRIOR_TOLERANCE) * evaluation_set.prior
    alpha = (prior - labelled) / (1 - labelled)  # as in `PUEvaluationSet`
    if alpha <= 0:
        return ScarTest(1.0, np.array([evaluation_set.prior]))

    # Each sample's weights are scaled to sum to its number of independent rows.
    counts = np.zeros((2, len(weights)))
    for sample_counts, mask in zip(counts, (is_labelled, ~is_labelled), strict=True):
        size = count_effective_groups(weights * mask, evaluation_set.group_ids)
        sample_counts[mask] = size * weights[mask] / weights[mask].sum()
    labelled_count, unlabelled_count = counts.sum(1)
    positive_count = labelled_count + alpha * unlabelled_count
    values = compute_binary_scores(scores)
    order = np.argsort(-values)
    cutoffs = counts.sum(0)[order].cumsum().searchsorted(_TOP_PROPORTIONS * positive_count)
    is_top = values >= values[order[cutoffs], None]
    top_labelled, top_unlabelled = counts @ is_top.T

    # At worst every top row is positive, and each is labelled with this probability. The number is
    # then binomial, except that the positives are drawn without replacement and α is estimated.
    probability = labelled_count / positive_count
    log_alpha_variance = labelled * (1 - prior) ** 2 / (1 - labelled) / (prior - labelled) ** 2
    slope = (1 - probability) * (labelled_count * log_alpha_variance / labelled_size - 1)
    dispersion = evaluation_set.inflation * (1 + _TOP_PROPORTIONS * (slope - probability * alpha))
    p_values = betainc(top_labelled / dispersion, top_unlabelled / dispersion + 1, probability)

    candidates = []
    for mask in is_top[top_labelled > 0]:
        recall, rate, _ = _draw_rates(evaluation_set, mask, first_stream=4)
        candidates.append(rate / recall)
    # As in best-bin estimation (Garg et al. 2021), the set with the lowest upper limit is used.
    draws = min(candidates, key=lambda each: np.quantile(each, 0.95), default=np.ones(1))
    p_value = min(1.0, len(p_values) * float(p_values.min()))
    return ScarTest(p_value, draws.clip(max=evaluation_set.prior))


def bound_metrics(
    evaluation_set: PUEvaluationSet, calibrated: np.ndarray, test: ScarTest
) -> dict[str, Interval]:
    """Bound the metrics of `PUEvaluationSet.estimate_metrics` without assuming SCAR.

    At best, the model ranks the π − κ unrepresented positives above every negative. At worst, it
    ranks them below every negative. The limits also cover SCAR with the prior κ.

    Args:
        evaluation_set: The rows with their PU labels and the prior π.
        calibrated: Their calibrated scores, shape (rows, outputs).
        test: The test that rejected SCAR.

    Returns:
        Each metric's 95% limits over these cases. Its value lies midway between the estimate
        under SCAR and the case in which the model cannot tell those positives from negatives.
    """
    prior, represented = evaluation_set.prior, test.prior_draws.clip(max=evaluation_set.prior)
    recall, rate, _ = _draw_rates(evaluation_set, compute_binary_scores(calibrated) > 0)
    found = np.minimum(represented * recall, rate)
    chance = found + (prior - represented) * np.minimum((rate - found) / (1 - represented), recall)
    best = np.minimum(found + prior - represented, rate)
    worst_case, chance_case, best_case = (
        {
            "error": Interval.from_draws(prior + rate - 2 * true_positives),
            "precision": Interval.from_draws(true_positives / np.maximum(rate, 1e-12)),
            "recall": Interval.from_draws(true_positives / prior),
            "f1": Interval.from_draws(2 * true_positives / (prior + rate)),
        }
        for true_positives in (found, chance, best)
    )
    reduced = replace(evaluation_set, prior=float(represented[0])).estimate_metrics(calibrated)
    # `reduced` has the AUC of the represented positives against all other rows.
    proportions = np.array(Interval.from_draws(represented / prior))
    auc = np.array(reduced["auc"])
    chance_case["auc"] = Interval(*(0.5 + proportions * (auc - 0.5)).tolist())
    # In `auc` the represented positives also outrank the other positives, which are no negatives.
    missed = prior - float(represented[0])
    against_negatives = (auc * (1 - prior + missed) - missed) / (1 - prior)
    worst_case["auc"] = Interval(*(proportions * against_negatives).clip(0, 1).tolist())
    bounds = {}
    for name, estimate in evaluation_set.estimate_metrics(calibrated).items():
        interval = estimate._replace(value=(estimate.value + chance_case[name].value) / 2)
        for case in (worst_case, chance_case, best_case, reduced):
            interval = interval.extend_to(case.get(name, interval))
        bounds[name] = interval
    return bounds


def bound_error(
    evaluation_set: PUEvaluationSet,
    calibrated: np.ndarray,
    ratios: Sequence[float],
    is_prior_known: bool,
) -> np.ndarray:
    """Bound the error under a marginal sensitivity model of the labelling.

    No positive is more than Γ times as likely to be labelled as another. The extremes are reached
    if that probability depends only on the predicted class.

    Args:
        evaluation_set: The rows with their PU labels and the prior.
        calibrated: Their calibrated scores, shape (rows, outputs).
        ratios: Values of Γ ≥ 1, where 1 is SCAR.
        is_prior_known: False if the prior was estimated under SCAR. That estimate counts every
            positive at the largest propensity, so the true prior can be up to Γ times as high.

    Returns:
        The lower and the upper 95% limit for each ratio, shape (ratios, 2).
    """
    prior = evaluation_set.prior
    recall, rate, labelled = _draw_rates(evaluation_set, compute_binary_scores(calibrated) > 0)

    def estimate_error(found_weight: float, missed_weight: float) -> Interval:
        found, missed = prior * found_weight * recall, prior * missed_weight * (1 - recall)
        if is_prior_known:
            # The labelled rows are positive, so neither predicted class has fewer positives.
            limits = labelled * recall, np.maximum(prior - labelled * (1 - recall), 0)
            found = np.clip(prior * found / (found + missed), *limits)
            missed = prior - found
        return Interval.from_draws(np.minimum(missed, 1 - rate) + np.maximum(rate - found, 0))

    intervals = [estimate_error(ratio, 1).extend_to(estimate_error(1, ratio)) for ratio in ratios]
    return np.array(intervals)[:, 1:]


def _draw_rates(
    evaluation_set: PUEvaluationSet, mask: np.ndarray, first_stream: int = 0
) -> tuple[np.ndarray, np.ndarray, np.ndarray | float]:
    """Draw the proportions of L and of the population in `mask`, and the labelled proportion."""
    is_labelled, weights = evaluation_set.is_labelled, evaluation_set.weights
    recall, rate = (
        estimate_proportion(mask, weights * sample, evaluation_set.group_ids).draw_posterior(
            first_stream + offset, evaluation_set.inflation
        )
        for sample, offset in ((is_labelled, 0), (~is_labelled, 2))
    )
    proportion = evaluation_set.labelled_proportion
    labelled = proportion.draw_posterior(1) if proportion.value else 0
    return recall, labelled * recall + (1 - labelled) * rate, labelled
