import numpy as np
import pandas as pd
import pytest
import torch

from werm import WermError, pu_independence_test, pu_smi, pu_smi_projection
from werm.risk.criteria import PULoss


def make_binary_sample(rows, agreement, seed=0):
    """Return a feature that equals a balanced class with probability `agreement`, and PU labels."""
    rng = np.random.default_rng(seed)
    y = rng.random(rows) < 0.5
    return np.where(rng.random(rows) < agreement, y, ~y), y & (rng.random(rows) < 0.5)


@pytest.mark.parametrize("agreement", [0.5, 0.8, 1.0])
@pytest.mark.slow
def test_estimate_matches_known_smi(agreement):
    X, labeled = make_binary_sample(2000, agreement)
    expected = pytest.approx((2 * agreement - 1) ** 2 / 2, abs=0.04)
    assert pu_smi(X, labeled, prior=0.5) == expected
    assert (
        pu_smi(make_binary_sample(2000, agreement, seed=1)[0], positives=X[labeled], prior=0.5)
        == expected
    )


def test_squared_pu_risk_is_affine_in_j():
    prior, (w_p, w_u) = 0.3, torch.rand(2, 50, generator=torch.Generator().manual_seed(0))
    j = w_u.square().mean() / 2 - w_p.mean()
    risk = PULoss(prior, "squared", nonnegative=False)(2 * prior * w_p - 1, 2 * prior * w_u - 1)
    assert risk.item() == pytest.approx(prior + 2 * prior**2 * j.item(), abs=1e-6)


@pytest.mark.slow
def test_p_values_are_uniform_under_independence():
    rng, labeled = np.random.default_rng(0), np.arange(30) < 12
    tests = [
        pu_independence_test(rng.normal(size=(30, 2)), labeled, permutations=19, seed=seed)
        for seed in range(150)
    ]
    p_values = np.array([test.p_value for test in tests])
    assert 0 < np.mean(p_values <= 0.05) < 0.1
    assert p_values.mean() == pytest.approx(0.525, abs=0.07)


def test_dependence_with_equal_means_is_detected():
    X = np.random.default_rng(0).normal(size=(400, 2))
    labeled = (np.abs(X[:, 0]) > 1) & (np.arange(400) < 150)
    assert pu_independence_test(X, labeled, permutations=99).p_value == 0.01


@pytest.mark.slow
def test_projection_finds_informative_column():
    X = np.random.default_rng(0).normal(size=(1000, 6))
    labeled = (np.abs(X[:, 2]) > 1) & (np.arange(1000) < 400)
    table = pd.DataFrame(X * [1e4, 1, 1e-3, 1, 1, 1], columns=list("abcdef"))
    projection = pu_smi_projection(table, labeled, dimensions=1)
    reduced = projection.transform(table[list("fedcba")])
    assert reduced.shape == (1000, 1)
    assert abs(np.corrcoef(reduced[:, 0], X[:, 2])[0, 1]) > 0.95
    with pytest.raises(WermError, match="has no column 'f'"):
        projection.transform(table[list("abcde")])


@pytest.mark.slow
def test_projection_accepts_prior_and_separate_positives():
    X = np.random.default_rng(0).normal(size=(1000, 6))
    positives = X[:400][X[:400, 2] > 0.5]
    with torch.no_grad():
        projection = pu_smi_projection(X[400:], positives=positives, dimensions=1, prior=0.31)
    assert abs(projection.components[0, 2]) > 0.95


@pytest.mark.parametrize(
    ("function", "arguments", "message"),
    [
        (pu_smi, {"prior": 30}, "write 0.3"),
        (pu_smi, {"prior": 0.01}, "already labelled"),
        (pu_smi, {"prior": None}, "estimate_prior"),
        (pu_independence_test, {"permutations": 5}, "at least 19"),
        (pu_smi_projection, {"dimensions": 1, "prior": 0.01}, "already labelled"),
        (pu_smi_projection, {"dimensions": 2}, "from 1 to 1"),
    ],
)
def test_invalid_input_error_names_cause(function, arguments, message):
    with pytest.raises(WermError, match=message):
        function(*make_binary_sample(200, 0.8), **arguments)


@pytest.mark.slow
def test_training_increases_test_smi(run_train):
    line = "dataset=digits_even_odd supervision=pu estimator=smi model=bottleneck"
    result = run_train(f"{line} loss=squared fit.steps=1,100 fit.evaluations=1")
    start, end = result.results.sort_values("fit.steps").test_smi
    assert start < 0.05
    assert 0.15 < end < 0.5

    rejected = run_train(f"{line} loss=sigmoid", output_name="rejected")
    assert rejected.status == 2
    assert "Use loss=squared" in rejected.err


@pytest.mark.slow
def test_beta_changes_training(run_train):
    line = "dataset=digits_even_odd supervision=pu estimator=smi model=bottleneck loss=squared"
    result = run_train(
        f"{line} estimator.beta=0,1 estimator.discount=0.5 fit.steps=100 fit.evaluations=1"
    )
    assert result.results.test_loss.nunique() == 2
