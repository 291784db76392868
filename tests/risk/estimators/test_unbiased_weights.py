"""Through the real sampler, censoring weights and estimated weights give the target's risk."""

import itertools
from dataclasses import replace

import numpy as np
import pytest
import torch

from werm.evaluation.problem import Problem
from werm.risk import losses
from werm.risk.estimators import censoring, shift, target_sample
from werm.risk.observed import Observed
from werm.risk.rewrite import compute_partial_risks
from werm.stats.censoring import FollowUp
from werm.training.sampler import Sampler, StackBatches

HORIZON = 4


def compute_expected_risk(rewrite, loss, scores):
    """Return the mean risk of the batches in complete passes over the rows."""
    has_two_groups = len(rewrite.sizes) == 2
    steps = int(np.lcm.reduce(rewrite.sizes)) if has_two_groups else len(rewrite.rows)
    sampler = Sampler(rewrite, 0, 9, replacement=False)
    batches = StackBatches([sampler], [rewrite], torch.device("cpu")).get_batches(range(steps))
    rows, targets, factors, _ = (torch.cat(part) for part in zip(*batches, strict=True))
    return compute_partial_risks(loss, scores[rows], targets, factors).sum(-1).mean().item()


def build_observed(labels, x, classes, **fields):
    return Observed(
        labelled=np.arange(len(labels)),
        labels=labels,
        strata=np.zeros(len(labels), int),
        unlabelled=np.arange(len(labels), len(x)),
        class_names=tuple(map(str, range(classes))),
        stratum_names=("all",),
        class_shares=np.full(classes, 1 / max(classes, 1)),
        stratum_shares=np.ones(1),
        features=lambda rows: x[rows].astype(np.float32),
        **fields,
    )


def compute_censored_risks(estimator, is_dependent, classes, seed, is_weighted=False):
    """Return the estimated and the true risk on every pair of an event and a censoring time."""
    rng = np.random.default_rng(seed)
    times = [[1, 5, *rng.integers(1, 7, 2)] for _ in range(2)]
    censoring_times = [[1, 1, 2, 3, 4], [2, 4, 6, 6, 7]] if is_dependent else [[1, 2, 3, 4, 7]] * 2
    x, time, censoring_time = np.array(
        [(x, *pair) for x in range(2) for pair in itertools.product(times[x], censoring_times[x])]
    ).T
    follow_up = FollowUp(
        np.minimum(time, censoring_time).astype(float), time <= censoring_time, HORIZON
    )
    if classes:
        loss, expected = losses.Margin(losses.logistic), (time <= HORIZON).astype(int)
        labels = expected * follow_up.events
    else:
        loss, expected = losses.SquaredError(), np.minimum(time, HORIZON).astype(float)
        labels = np.minimum(follow_up.times, HORIZON)
    scores = torch.tensor(rng.normal([-2, 2], 0.5))[x, None]
    true_risk = loss(scores, torch.tensor(expected)[:, None]).mean().item()
    # A row that is sampled k times has the design weight 1/k.
    counts = rng.integers(1, 4, len(x)) if is_weighted else np.ones(len(x), int)
    rows = np.repeat(np.arange(len(x)), counts)
    observed = build_observed(
        labels[rows],
        x[rows, None],
        classes,
        follow_up=follow_up.select(rows),
        row_weights=1 / counts[rows] if is_weighted else None,
    )
    rewrite = Problem.from_estimator(observed, estimator).rewrite
    return compute_expected_risk(rewrite, loss, scores[rows]), true_risk


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("classes", [0, 2])
@pytest.mark.parametrize(
    ("estimator", "is_dependent"),
    [
        (censoring.build_ipcw_rewrite, False),
        (censoring.build_conditional_ipcw_rewrite, False),
        (censoring.build_conditional_ipcw_rewrite, True),
    ],
)
def test_censoring_weights_give_true_risk_exactly(estimator, is_dependent, classes, seed):
    estimate, expected = compute_censored_risks(estimator, is_dependent, classes, seed)
    assert estimate == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("classes", [0, 2])
def test_censoring_weights_multiply_with_design_weights_exactly(classes):
    estimate, expected = compute_censored_risks(
        censoring.build_ipcw_rewrite, False, classes, 0, is_weighted=True
    )
    assert estimate == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize("classes", [0, 2])
@pytest.mark.parametrize(
    ("estimator", "is_dependent"),
    [
        (shift.build_uniform_rewrite, False),
        (censoring.build_complete_case_rewrite, False),
        (censoring.build_ipcw_rewrite, True),
    ],
)
def test_baselines_are_biased_under_censoring(estimator, is_dependent, classes):
    estimate, expected = compute_censored_risks(estimator, is_dependent, classes, 0)
    assert estimate != pytest.approx(expected, rel=0.02)


@pytest.mark.parametrize(
    "estimator",
    [
        target_sample.build_density_ratio_rewrite,
        target_sample.build_kliep_rewrite,
        target_sample.build_estimated_class_shift_rewrite,
    ],
)
@pytest.mark.slow
def test_large_target_sample_gives_nearly_true_risk(estimator):
    """Estimated weights are consistent, not exact: they remove over 90% of the bias."""
    labels, target_labels = (
        np.repeat([0, 1, 2], [1200, 500, 300]),
        np.repeat([0, 1, 2], [200, 600, 1200]),
    )
    x = np.eye(3)[np.append(labels, target_labels)]
    loss, scores = losses.Softmax(), torch.tensor(x @ np.diag([3.0, 1, -1]))
    expected = loss(scores[len(labels) :], torch.tensor(target_labels)[:, None]).mean().item()
    # The data set's proportions are wrong, so an estimator that read them would fail.
    observed = replace(build_observed(labels, x, 3), class_shares=np.array([0.8, 0.1, 0.1]))
    weighted, unweighted = (
        compute_expected_risk(e(observed), loss, scores)
        for e in (estimator, shift.build_uniform_rewrite)
    )
    assert abs(weighted - expected) < 0.1 * abs(unweighted - expected)


@pytest.mark.slow
def test_weights_spanning_many_magnitudes_can_be_capped():
    rng = np.random.default_rng(0)
    x = np.append(rng.normal(0, 1, 1000), rng.normal(1, 0.05, 300))[:, None]
    weights = target_sample.build_kliep_rewrite(
        build_observed(np.arange(1000) % 2, x, 2), cap=5
    ).compute_importance_weights()
    assert (weights.mean(), weights.max()) == pytest.approx((1, 5))
