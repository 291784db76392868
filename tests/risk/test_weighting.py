"""Given row weights act as repeated rows in every estimator, or are refused."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from werm.errors import PriorWarning, WermError
from werm.evaluation.problem import Problem
from werm.risk.estimators import distribution, propensity, pu, self_training, shift
from werm.risk.observed import Observed

ROW_COUNT = 600
RNG = np.random.default_rng(0)
IS_POSITIVE = RNG.random(ROW_COUNT) < 0.4
X = RNG.normal(3.0 * IS_POSITIVE)[:, None]
IS_LABELLED = IS_POSITIVE & (RNG.random(ROW_COUNT) < 0.4)
COUNTS = 1 + 3 * ~IS_POSITIVE * (X[:, 0] < 0)
PRIOR = np.average(IS_POSITIVE, weights=COUNTS)


def build_observed(rows, weights=None, labels=IS_LABELLED):
    return Observed(
        labelled=np.arange(len(rows)),
        labels=labels[rows].astype(int),
        strata=np.zeros(len(rows), int),
        unlabelled=np.arange(0),
        class_names=("0", "1"),
        stratum_names=("all",),
        class_shares=np.full(2, np.nan),
        stratum_shares=np.ones(1),
        features=X[rows].astype(np.float32).__getitem__,
        row_weights=weights,
    )


def compute_last_risk(estimator, rows, weights):
    """Return the logistic risk of fixed scores, after a refresh if the estimator has one."""
    observed = build_observed(rows, weights).as_pu_sample()
    rewrite = Problem.from_estimator(observed, partial(estimator, prior=PRIOR)).rewrite
    scores = (X[rows] - 1.5)[rewrite.rows]
    if rewrite.refresh:
        masks = [np.ones(len(scores), bool)] if rewrite.refresh.reads_labels else []
        rewrite = rewrite.refresh.rewrite(0.9, scores, *masks)
    targets, factors = rewrite.compute_row_terms()
    return (factors * np.logaddexp(0, (1 - 2 * targets) * scores)).sum()


@pytest.mark.parametrize(
    "estimator",
    [
        pu.build_nnpu_rewrite,
        pu.build_plug_in_rewrite,
        self_training.build_self_training_rewrite,
        propensity.build_elkan_noto_rewrite,
        pytest.param(propensity.build_lbe_rewrite, marks=pytest.mark.slow),
        pytest.param(propensity.build_sar_em_rewrite, marks=pytest.mark.slow),
    ],
)
def test_weights_equal_repeated_rows(estimator):
    rows = np.arange(ROW_COUNT)
    expected = compute_last_risk(estimator, rows.repeat(COUNTS), None)
    assert compute_last_risk(estimator, rows, 0.1 * COUNTS) == pytest.approx(expected, rel=0.02)
    assert compute_last_risk(estimator, rows, None) != pytest.approx(expected, rel=0.05)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore::werm.errors.PriorWarning")
def test_estimated_prior_is_weighted():
    observed = build_observed(np.arange(ROW_COUNT), COUNTS.astype(float)).as_pu_sample()
    rewrite = Problem.from_estimator(observed, partial(pu.build_nnpu_rewrite, prior="auto")).rewrite
    assert rewrite.prior == pytest.approx(PRIOR, abs=0.04)
    assert IS_POSITIVE.mean() > PRIOR + 0.15


def test_prior_is_not_estimated_from_separate_weighted_positives():
    observed = build_observed(np.arange(ROW_COUNT), COUNTS.astype(float)).as_pu_sample()
    observed = replace(observed, unlabelled=np.flatnonzero(~IS_LABELLED))
    with pytest.warns(PriorWarning, match="not on one scale"):
        assert pu.build_nnpu_rewrite(observed, prior="auto").is_prior_unknown


@pytest.mark.parametrize(
    "estimator",
    [pu.build_pu_auc_rewrite, distribution.build_vpu_rewrite, distribution.build_dist_pu_rewrite],
)
def test_objectives_without_row_terms_refuse_weights(estimator):
    with pytest.raises(WermError, match="cannot use row weights"):
        compute_last_risk(estimator, np.arange(ROW_COUNT), COUNTS.astype(float))


def test_cap_applies_to_product_with_given_weights():
    observed = build_observed(np.arange(ROW_COUNT), COUNTS.astype(float), IS_POSITIVE)
    observed = replace(observed, class_shares=np.array([0.9, 0.1]))
    estimator = partial(shift.build_class_shift_rewrite, cap=2)
    weights = Problem.from_estimator(observed, estimator).rewrite.compute_importance_weights()
    assert (weights.mean(), weights.max()) == pytest.approx((1, 2))


def test_class_without_weight_is_rejected():
    observed = build_observed(np.arange(ROW_COUNT), IS_POSITIVE * 1.0, IS_POSITIVE)
    with pytest.raises(WermError, match="at most one class"):
        Problem.from_estimator(observed, shift.build_uniform_rewrite)
