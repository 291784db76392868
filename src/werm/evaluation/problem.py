"""A learning problem: the risk that is trained, and the evaluation set that validates it."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from werm.errors import NoUnlabelledError, WermError
from werm.evaluation.sets import (
    EvaluationSet,
    LabelledEvaluationSet,
    PUEvaluationSet,
    RegressionEvaluationSet,
)
from werm.preprocessing.labels.meaning import LabelType
from werm.risk.estimators.censoring import estimate_censoring
from werm.risk.estimators.shift import (
    compute_class_ratios,
    compute_labelled_stratum_ratios,
    compute_stratum_ratios,
    weight_to_strata,
)
from werm.risk.losses import convert_class_offsets
from werm.risk.observed import POSITIVE, Observed
from werm.risk.rewrite import Rewrite
from werm.risk.weighting import apply_row_weights
from werm.stats.calibration import Calibration

# Each fold's rows also train the other folds' models, so held-out errors are dependent. Without
# this factor on the variance, 95% intervals had a coverage of 90% in simulation.
_VARIANCE_INFLATION = 1.4


@dataclass(frozen=True)
class Problem:
    """An estimator's input and output.

    Attributes:
        observed: The sample as the estimator interpreted it.
        rewrite: The risk that the estimator built, with the given row weights multiplied in.
    """

    observed: Observed
    rewrite: Rewrite

    @classmethod
    def from_estimator(
        cls, observed: Observed, estimator: Callable[[Observed], Rewrite]
    ) -> "Problem":
        """Apply `estimator`. If it needs unlabelled rows, labels 1 and 0 are read as PU labels."""
        try:
            return cls(observed, _complete_rewrite(estimator(observed), observed))
        except NoUnlabelledError:
            observed.label_meaning.require_positive_class()
            if observed.label_meaning.label_type is not LabelType.CLASSES_OR_FLAGS:
                raise
        return cls.from_estimator(observed.as_pu_sample(), estimator)

    @cached_property
    def prior(self) -> float | None:
        """The prior for validating on PU labels, or None if the labels are validated as classes.

        Without `Rewrite.prior`, a sample with only positive labels uses the data set's prior.
        """
        observed = self.observed
        if not len(observed.unlabelled):
            return None
        if self.rewrite.prior is None and self._has_only_positives and observed.has_class_shares:
            return float(observed.class_shares[POSITIVE])
        return self.rewrite.prior

    @property
    def is_prior_unknown(self) -> bool:
        """Whether `prior` could not be estimated. Only the order of the scores is then a result."""
        return self.rewrite.is_prior_unknown

    @cached_property
    def evaluation_set(self) -> EvaluationSet:
        """The rows to cross-validate on.

        Its weights follow from the target and not from the rewrite, so that the metrics of
        different estimators are comparable.
        """
        observed = self.observed
        if not len(observed.labelled):
            raise WermError(
                "validation=folds needs rows with class labels, PU labels or real targets. Use "
                "validation=none with this supervision."
            )
        if self.prior is None and self._has_only_positives:
            raise WermError(
                "validation=folds needs the prior to evaluate PU labels, and the estimator's "
                "Rewrite has none. Construct it with prior=."
            )
        prior = self.prior
        result = self._build_labelled_set() if prior is None else self._build_pu_set(prior)
        group_ids = observed.grouping.get_group_ids(result.rows)
        return replace(result, inflation=_VARIANCE_INFLATION, group_ids=group_ids)

    def fit_calibration(self, scores: np.ndarray) -> Calibration:
        """Calibrate held-out scores of the evaluation set, shape (rows, outputs).

        True labels are weighted as the estimator weights them. With the target's weights,
        calibration would correct the shift for an unweighted baseline too.
        """
        rewrite, evaluation_set = self.rewrite, self.evaluation_set
        if self.prior is not None or not rewrite.is_diagonal:
            return evaluation_set.fit_calibration(scores)
        rows = evaluation_set.rows
        weights = np.bincount(rewrite.rows, rewrite.compute_importance_weights(), rows.max() + 1)
        reweighted = replace(evaluation_set, weights=weights[rows])
        if not self.observed.class_names:
            # Scores in the labels' unit are from a user's learner, whose loss may not fit the mean.
            if (scaling := self.observed.label_scaling) is None:
                return Calibration(1.0, np.zeros(1))
            slope, shift = reweighted.fit_calibration(scaling.scale * scores)
            return Calibration(slope * scaling.scale, shift)
        offsets = np.zeros(len(rewrite.mixing)) if rewrite.offsets is None else rewrite.offsets
        offsets = convert_class_offsets(offsets, scores.shape[1])
        scale, shift = reweighted.fit_calibration(scores + offsets)
        return Calibration(scale, shift + (scale - 1) * offsets)

    @property
    def _has_only_positives(self) -> bool:
        labels = self.observed.labels
        return len(self.observed.class_names) == 2 and np.unique(labels).tolist() == [POSITIVE]

    def _build_labelled_set(self) -> EvaluationSet:
        rows, prior = self.observed.labelled, self.rewrite.prior
        observed, weights = self.observed.weight_to_population(rows), np.ones(len(rows))
        if observed.follow_up:
            observed = weight_to_strata(observed)
            weights = estimate_censoring(observed).require_identified()
        elif prior is None and observed.has_stratum_shares and not observed.drawn_by_label:
            weights = compute_labelled_stratum_ratios(observed)[observed.strata]
        elif prior or observed.has_class_shares:
            if prior:
                observed = replace(observed, class_shares=np.array([1 - prior, prior]))
            weights = compute_class_ratios(observed, observed.count_labels())[observed.labels]
        set_type = LabelledEvaluationSet if observed.class_names else RegressionEvaluationSet
        return set_type(rows, observed.labels, _multiply_row_weights(weights, observed, rows))

    def _build_pu_set(self, prior: float) -> PUEvaluationSet:
        positives = self.observed.of_class(POSITIVE)
        rows = np.union1d(positives, self.observed.unlabelled)
        observed, weights = self.observed.weight_to_population(rows), np.ones(len(rows))
        if observed.has_stratum_shares and observed.unlabelled_strata is not None:
            given = observed.get_weights(observed.unlabelled)
            ratios = compute_stratum_ratios(observed, observed.unlabelled_strata, weights=given)
            positive_strata = observed.strata[observed.labels == POSITIVE]
            weights[rows.searchsorted(positives)] = ratios[positive_strata]
            weights[rows.searchsorted(observed.unlabelled)] = ratios[observed.unlabelled_strata]
        labels = np.isin(rows, positives).astype(int)
        if labels.all():
            raise WermError(
                "Every row is labelled positive, so there is one class. Add the unlabelled rows."
            )
        weights = _multiply_row_weights(weights, observed, rows)
        return PUEvaluationSet(rows, labels, weights, np.isin(rows, observed.unlabelled), prior)


def _complete_rewrite(rewrite: Rewrite, observed: Observed) -> Rewrite:
    """Standardise any real targets, and multiply in the given row weights."""
    if not isinstance(rewrite, Rewrite):
        return rewrite  # a custom estimator's error, which `validate_run` reports
    if (scaling := observed.label_scaling) and rewrite.targets is not None:
        rewrite = replace(rewrite, targets=(rewrite.targets - scaling.shift) / scaling.scale)
    return apply_row_weights(rewrite, observed)


def _multiply_row_weights(weights: np.ndarray, observed: Observed, rows: np.ndarray) -> np.ndarray:
    given = observed.get_weights(rows)
    return weights if given is None else weights * given / given.mean()
