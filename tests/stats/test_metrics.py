import numpy as np
import pytest

from werm.stats.metrics import Interval, estimate_proportion


def test_proportion_of_one_keeps_positive_interval_width():
    assert Interval.from_draws(
        estimate_proportion(np.ones(30), np.ones(30)).draw_posterior(0)
    ).low == pytest.approx(0.92, 0.01)


def test_large_weights_reduce_effective_size():
    is_error, weights = np.arange(1000) % 10 == 0, np.where(np.arange(1000) < 20, 50.0, 1)
    assert estimate_proportion(is_error, np.ones(1000)).effective_size == pytest.approx(1000)
    assert estimate_proportion(is_error, weights).effective_size < 80


def test_estimate_above_one_keeps_positive_interval_width():
    draws = np.append(1.3, np.random.default_rng(0).normal(1.3, 0.1, 10_000))
    assert Interval.from_draws(draws) == pytest.approx((1, 0.8, 1), abs=0.01)
