"""The result of cross-validation: calibration, criterion, metrics and ranking."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from werm.errors import WermError
from werm.evaluation.problem import Problem
from werm.evaluation.ranking import Ranking, rank_unlabelled_rows
from werm.evaluation.selection_bias import (
    PROPENSITY_RATIOS,
    ScarTest,
    bound_error,
    bound_metrics,
    run_scar_test,
)
from werm.evaluation.sets import EvaluationSet, PUEvaluationSet, Rule
from werm.risk.observed import NEGATIVE
from werm.stats.calibration import Calibration
from werm.stats.metrics import Interval

# An estimated prior's interval can reach 0 and 1, where the metrics are undefined.
_MIN_PRIOR, _MAX_PRIOR = 1e-6, 0.999


class ForwardScores(NamedTuple):
    """Later rows, and their scores (rows, outputs) from models trained on earlier rows only."""

    evaluation_set: EvaluationSet
    scores: np.ndarray


@dataclass(frozen=True)
class CrossValidationResult:
    """The held-out scores of a run, and the estimates that follow from them.

    If the prior was estimated, every interval also covers those at both limits of its interval.
    If `scar_test` rejects SCAR, the metrics are the bounds of `bound_metrics`. If
    `problem.is_prior_unknown`, only the order of the ranking and an AUC are estimated.

    Attributes:
        problem: The problem that was cross-validated.
        scores: The held-out scores of its evaluation set, shape (rows, outputs).
        forward: The scores of forward-in-time folds. If given, they replace `scores` in the
            criterion and the metrics, but not in the calibration or the ranking.
    """

    problem: Problem
    scores: np.ndarray
    forward: ForwardScores | None = None

    @property
    def evaluation_set(self) -> EvaluationSet:
        """The rows that `scores` belong to."""
        return self.problem.evaluation_set

    @cached_property
    def calibration(self) -> Calibration:
        """The calibration that is fitted to `scores`."""
        return self.problem.fit_calibration(self.scores)

    @cached_property
    def rankings(self) -> list[Ranking]:
        """The unlabelled rows ranked under each prior, the run's first. Empty for class labels.

        If SCAR is rejected, the last prior counts only the positives that resemble labelled ones.
        """
        negatives = self.problem.observed.of_class(NEGATIVE)
        if self.problem.is_prior_unknown and isinstance(self.evaluation_set, PUEvaluationSet):
            ranking = rank_unlabelled_rows(self.evaluation_set, self.scores, negatives)
            return [ranking._replace(probabilities=np.full(len(ranking.rows), np.nan))]
        variants = self._list_pu_variants(self.evaluation_set)
        if self.scar_test and self.scar_test.is_rejected:
            variants.append(replace(variants[0], prior=self.scar_test.max_prior))
        return [rank_unlabelled_rows(variant, self.scores, negatives) for variant in variants]

    @cached_property
    def scar_test(self) -> ScarTest | None:
        """The test of SCAR under the lowest plausible prior. None without a PU prior."""
        if not (variants := self._list_pu_variants(self.evaluation_set)):
            return None
        return run_scar_test(min(variants, key=lambda variant: variant.prior), self.scores)

    @property
    def is_scar_rejected(self) -> bool:
        """Whether the held-out scores contradict SCAR with the prior."""
        return self.scar_test is not None and self.scar_test.is_rejected

    @cached_property
    def bias_sensitivity(self) -> dict[str, list[float]]:
        """The columns "ratio", "low" and "high" of `bound_error`. Empty without a PU prior."""
        evaluation_set, scores = self._scored_set
        if not (variants := self._list_pu_variants(evaluation_set)):
            return {}
        calibrated, is_known = self.calibration(scores), self.problem.rewrite.prior_interval is None
        limits = np.array(
            [bound_error(variant, calibrated, PROPENSITY_RATIOS, is_known) for variant in variants]
        )
        return {
            "ratio": list(PROPENSITY_RATIOS),
            "low": limits.min((0, 2)).tolist(),
            "high": limits.max((0, 2)).tolist(),
        }

    def compute_criterion(self, rule: Rule) -> float:
        """Return the value that `rule` minimises: 1 − AUC, the error or the log loss."""
        evaluation_set, scores = self._scored_set
        if rule == "auc":
            return evaluation_set.compute_rank_loss(scores)
        if rule == "error" and self.problem.is_prior_unknown:
            raise WermError(
                "validation.rule=error (rule in Python) needs the prior, which could not be "
                "estimated. Give estimator.prior (prior in Python), or use the rule auc."
            )
        calibrated = self.calibration(scores)
        if rule == "error":
            return evaluation_set.estimate_metrics(calibrated)["error"].value
        return evaluation_set.compute_log_loss(calibrated)

    def estimate_metrics(self) -> dict[str, Interval]:
        """Estimate the error, and for two classes the AUC, the precision and the recall.

        If the prior is unknown, the only metric is "pu_auc": the AUC of the labelled positives
        against the other rows.
        """
        evaluation_set, scores = self._scored_set
        return self.estimate_metrics_on(evaluation_set, self.calibration(scores))

    def estimate_metrics_on(
        self, evaluation_set: EvaluationSet, calibrated: np.ndarray
    ) -> dict[str, Interval]:
        """Estimate the same metrics from calibrated scores (rows, outputs) of another set."""
        if self.problem.is_prior_unknown:
            if np.unique(evaluation_set.labels[evaluation_set.weights > 0]).size < 2:
                return {}
            name = "pu_auc" if isinstance(evaluation_set, PUEvaluationSet) else "auc"
            return {name: evaluation_set.estimate_label_auc(calibrated)}
        variants = self._vary_prior(evaluation_set)
        metrics, *others = (self._estimate_or_bound(variant, calibrated) for variant in variants)
        for other in others:
            metrics = {name: interval.extend_to(other[name]) for name, interval in metrics.items()}
        return metrics

    def compute_prior_sensitivity(self, top: int) -> dict[str, list[float]]:
        """Evaluate the same model under the estimated prior and the limits of its interval.

        Args:
            top: The number of top-ranked rows in which to count the expected positives.

        Returns:
            The columns "prior" (ascending), each metric, "hidden" (the number of unlabelled
            positives) and "finds" (those among the `top` rows). Empty unless it was estimated.
        """
        evaluation_set, scores = self._scored_set
        if len(variants := self._list_pu_variants(evaluation_set)) < 2:
            return {}
        calibrated, rows = self.calibration(scores), []
        for variant, ranking in zip(variants, self.rankings, strict=False):
            metrics = self._estimate_or_bound(variant, calibrated)
            rows.append(
                {
                    "prior": ranking.evaluation_set.prior,
                    **{name: interval.value for name, interval in metrics.items()},
                    "hidden": float(ranking.probabilities.sum()),
                    "finds": ranking.estimate_positives_at_k(top)[0],
                }
            )
        rows.sort(key=lambda row: row["prior"])
        return {name: [row[name] for row in rows] for name in rows[0]}

    @property
    def _scored_set(self) -> tuple[EvaluationSet, np.ndarray]:
        return self.forward or (self.evaluation_set, self.scores)

    def _estimate_or_bound(
        self, evaluation_set: EvaluationSet, calibrated: np.ndarray
    ) -> dict[str, Interval]:
        test = self.scar_test
        if test and test.is_rejected and isinstance(evaluation_set, PUEvaluationSet):
            return bound_metrics(evaluation_set, calibrated, test)
        return evaluation_set.estimate_metrics(calibrated)

    def _list_pu_variants(self, evaluation_set: EvaluationSet) -> list[PUEvaluationSet]:
        variants = [] if self.problem.is_prior_unknown else self._vary_prior(evaluation_set)
        return [variant for variant in variants if isinstance(variant, PUEvaluationSet)]

    def _vary_prior(self, evaluation_set: EvaluationSet) -> list[EvaluationSet]:
        """Return `evaluation_set`, and a copy for each limit of an estimated prior's interval."""
        interval = self.problem.rewrite.prior_interval
        if not isinstance(evaluation_set, PUEvaluationSet) or interval is None:
            return [evaluation_set]
        limits = np.clip([interval.low, interval.high], _MIN_PRIOR, _MAX_PRIOR).tolist()
        priors = [limit for limit in limits if not np.isclose(limit, evaluation_set.prior)]
        return [evaluation_set, *(replace(evaluation_set, prior=prior) for prior in priors)]
