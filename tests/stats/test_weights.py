from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import werm

ROWS = ["north", "south", "north", "north"]
WEIGHTS = st.lists(st.just(0.0) | st.floats(1e-3, 1e3), min_size=1, max_size=30).filter(any)


@pytest.mark.parametrize("scale", [0.01, 1, 350])
def test_fractions_percentages_and_counts_give_equal_weights(scale):
    weights = werm.strata_weights(ROWS, {"south": 70 * scale, "north": 30 * scale})
    assert weights == pytest.approx([0.4, 2.8, 0.4, 0.4])


@pytest.mark.parametrize(
    "column",
    [
        [1, 0, 1, 1],
        np.array([1.0, 0.0, 1.0, 1.0]),
        np.array([True, False, True, True]),
        torch.tensor([1, 0, 1, 1]),
        pd.Series([1, 0, 1, 1], index=[9, 3, 5, 1]),
        pd.Series(pd.Categorical([1, 0, 1, 1], categories=[2, 1, 0])),
    ],
)
@pytest.mark.parametrize("target", [{0: 1, 1: 1}, pd.Series([0.5, 0.5])])
def test_column_can_be_any_container(column, target):
    weights = werm.class_weights(column, target)
    assert isinstance(weights, np.ndarray)
    assert weights == pytest.approx([2 / 3, 2, 2 / 3, 2 / 3])


def test_zero_proportion_is_valid_with_or_without_rows():
    weights = werm.strata_weights(ROWS, {"north": 1, "south": 0, "east": 0})
    assert weights == pytest.approx([4 / 3, 0, 4 / 3, 4 / 3])


def test_effective_sample_size_ignores_zero_weights():
    assert werm.effective_sample_size(np.array([2.0, 2.0, 0.0])) == 2


@pytest.mark.parametrize(
    ("rows", "target", "message"),
    [
        (ROWS, {"north": 1, "south": 1, "east": 2}, r"'east' \(50.00%\)"),
        (ROWS, {"north": 1}, "no proportion for the stratum 'south'"),
        ([1, 2], {"1": 1, "2": 1}, "stratum 1, 2; it has '1', '2'"),
        (ROWS, {"north": 1, "south": -1}, "proportion of 'south' is -1"),
        (ROWS, {"north": 1, "south": "many"}, "proportion of 'south' is 'many'"),
        (ROWS, {"north": 0, "south": 0}, "no proportion above 0"),
        (ROWS, [0.5, 0.5], "must map"),
        (["north", None], {"north": 1}, "missing at position 1"),
        ([], {"north": 1}, "no training rows"),
        (np.ones((2, 2)), {1: 1}, "one stratum for each row"),
    ],
)
def test_invalid_input_error_names_cause(rows, target, message):
    with pytest.raises(werm.WermError, match=message):
        werm.strata_weights(rows, target)


@pytest.mark.parametrize(
    ("weights", "message"),
    [
        ([1, -2, 3], r"weights\[1\] is -2.*non-negative"),
        ([1, np.nan], r"weights\[1\] is nan"),
        ([np.inf, 1], r"weights\[0\] is inf"),
        ([0, 0], "no value above 0"),
        ([], "no value above 0"),
    ],
)
@pytest.mark.parametrize(
    "function", [werm.effective_sample_size, lambda weights: werm.cap_weights(weights, 5)]
)
def test_invalid_weights_are_rejected(function, weights, message):
    with pytest.raises(werm.WermError, match=message):
        function(weights)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(
    st.lists(st.integers(0, 5), min_size=1, max_size=50),
    st.lists(st.floats(1e-3, 1e3), min_size=6, max_size=6),
)
def test_weighted_proportions_equal_target(strata, values):
    target = {stratum: values[stratum] for stratum in set(strata)}
    weights = werm.strata_weights(strata, target)
    for stratum, value in target.items():
        selected = weights[np.equal(strata, stratum)]
        assert np.ptp(selected) == 0
        assert selected.sum() / len(strata) == pytest.approx(value / sum(target.values()))


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.sampled_from("abcd"), min_size=1, max_size=50))
def test_sample_proportions_as_target_give_unit_weights(labels):
    assert werm.class_weights(labels, Counter(labels)) == pytest.approx(1)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(WEIGHTS.map(np.array), st.floats(1, 20))
def test_cap_preserves_mean_order_and_zeros(weights, factor):
    cap = factor * weights[weights > 0].mean()
    capped = werm.cap_weights(weights, cap)
    assert capped.max() <= cap
    assert capped.mean() == pytest.approx(weights.mean(), rel=1e-5)
    assert (np.diff(capped[weights.argsort()]) >= 0).all()
    assert ((capped == 0) == (weights == 0)).all()
    assert werm.effective_sample_size(capped) >= werm.effective_sample_size(weights) * (1 - 1e-9)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(WEIGHTS.map(np.array), st.floats(1e-3, 1e3))
def test_effective_sample_size_is_scale_invariant_and_bounded(weights, scale):
    size = werm.effective_sample_size(weights)
    assert 1 - 1e-9 <= size <= np.count_nonzero(weights) + 1e-9
    assert werm.effective_sample_size(scale * weights) == pytest.approx(size)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.floats(-20, 20), min_size=1, max_size=30), st.floats(0.01, 0.99))
def test_plug_in_weights_match_prior_and_decrease_with_score(log_odds, prior):
    weights = werm.plug_in_weights(sorted(log_odds), prior)
    assert weights.mean() == pytest.approx(1 - prior)
    assert (np.diff(weights) <= 0).all()
