import numpy as np
import pandas as pd
import pytest

from werm.stats.estimates import estimate_mean
from werm.stats.margins import match_margins
from werm.stats.raking import fit_calibration


def estimate(sample, target, groups=None):
    margins = match_margins(sample, target)
    return estimate_mean(
        sample.y.to_numpy(float), fit_calibration(margins).weights, margins, groups
    )


def test_equal_weights_give_the_standard_error_of_the_known_values():
    sample = pd.DataFrame({"all": 1, "y": [1, 2, 4, 9]})
    assert estimate(sample, {"all": {1: 1}})[:2] == pytest.approx((4, sample.y.sem()))
    assert estimate(sample.assign(y=[1, 2, np.nan, 9]), {"all": {1: 1}}).mean == 4


def test_calibration_variable_has_no_standard_error():
    sample = pd.DataFrame({"y": [1, 2, 4, 9]})
    assert estimate(sample, {"y": 3}) == pytest.approx((3, 0, 3, 3), abs=1e-6)


def test_copies_within_a_cluster_add_no_precision():
    sample = pd.DataFrame({"all": 1, "y": [1, 2, 4, 9]})
    copies = sample.loc[sample.index.repeat(5)]
    expected = estimate(sample, {"all": {1: 1}})
    assert estimate(copies, {"all": {1: 1}}, copies.index.to_numpy()) == pytest.approx(expected)
    assert np.isnan(estimate(sample, {"all": {1: 1}}, np.zeros(4, int)).standard_error)


@pytest.mark.slow
def test_calibrated_mean_is_unbiased_and_its_interval_covers():
    rng = np.random.default_rng(0)
    population = pd.DataFrame({"a": rng.integers(3, size=20_000), "x": rng.random(20_000)})
    population["y"] = population.a + 3 * population.x + rng.normal(size=20_000)
    probabilities = 0.008 * np.exp(0.4 * population.a + population.x)
    target = {"a": population.a.value_counts(), "x": population.x.mean()}
    samples = [population[rng.random(20_000) < probabilities] for _ in range(300)]
    means, errors, lows, highs = np.transpose([estimate(sample, target) for sample in samples])
    expected = population.y.mean()
    assert np.mean([sample.y.mean() for sample in samples]) > expected + 0.4
    assert means.mean() == pytest.approx(expected, abs=0.015)
    assert errors.mean() == pytest.approx(means.std(), rel=0.12)
    assert 0.92 < np.mean((lows < expected) & (expected < highs)) < 0.98
