import math

import pytest
import torch

from werm.experiments.sweep import expand_sweep
from werm.risk.estimators.distribution import (
    compute_label_distribution_loss,
    compute_variational_loss,
)


def test_variational_loss_of_the_true_posterior_is_log_prior():
    unlabelled = torch.tensor([30.0] * 3 + [-30.0] * 7)
    assert compute_variational_loss(unlabelled[:3], unlabelled) == pytest.approx(math.log(0.3))


def test_variational_loss_is_invariant_to_the_scale_of_the_probabilities():
    probabilities = torch.tensor([0.9, 0.7, 0.2, 0.1, 0.6], dtype=torch.float64)
    first, second = (
        compute_variational_loss(*(scale * probabilities).logit().split([2, 3]))
        for scale in (1, 0.25)
    )
    assert first == pytest.approx(second)


def test_label_distribution_loss_has_known_values():
    unlabelled = torch.tensor([30.0] * 3 + [-30.0] * 7)
    assert compute_label_distribution_loss(unlabelled[:3], unlabelled, 0.3) == pytest.approx(0)
    constant_loss = compute_label_distribution_loss(torch.zeros(2), torch.zeros(5), 0.3)
    assert constant_loss == pytest.approx(2 * 0.3 * 0.5 + 0.2)


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        (["estimator=vpu"], "vpu_mixup"),
        (["estimator=dist_pu"], "dist_pu_mixup"),
        (["estimator=dist_pu", "regulariser=none"], "none"),
    ],
)
def test_estimator_selects_its_regulariser_unless_overridden(overrides, expected):
    [config] = expand_sweep(overrides).configs
    assert config["regulariser"]["name"] == expected


@pytest.mark.slow
def test_mixup_without_labelled_positives_is_refused(run_train):
    result = run_train("dataset=digits regulariser=vpu_mixup fit.steps=1")
    assert result.status != 0
    assert "needs two classes and labelled positives" in result.err


@pytest.mark.cuda
@pytest.mark.parametrize(
    "estimator", ["vpu", "dist_pu", "lbe", "self_training estimator.retained_weight=1"]
)
def test_graphed_steps_match_eager_steps(run_train, estimator):
    line = f"dataset=digits_even_odd supervision=pu estimator={estimator} fit.steps=60"
    eager, graphed = (
        run_train(f"{line} fit.precision=32 fit.cuda_graph={mode}", output_name=mode)
        for mode in ("false", "true")
    )
    assert "capture failed" not in graphed.err
    assert graphed.results.test_loss[0] == pytest.approx(eager.results.test_loss[0], rel=0.02)
