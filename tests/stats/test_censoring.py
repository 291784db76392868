import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from werm import WermError, censoring_weights

TIME = [1, 2, 2, 3]


@pytest.mark.parametrize(
    "event",
    [
        [1, 1, 0, 1],
        [1, 1, -1, 1],
        np.array([True, True, False, True]),
        pd.Series(["yes", "Yes", "no", "yes"], index=[9, 3, 5, 1]),
        [1, 1, None, 1],
    ],
)
def test_events_precede_censorings_at_tied_times(event):
    assert censoring_weights(TIME, event).tolist() == [1, 1, 0, 2]


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(st.integers(0, 8), st.booleans()), min_size=1, max_size=60))
@pytest.mark.filterwarnings("ignore:Follow-up ends")
def test_weights_equal_n_times_kaplan_meier_jumps(rows):
    time, event = map(np.array, zip(*rows, strict=True))
    event[0] = True
    curve = stats.ecdf(stats.CensoredData.right_censored(time, ~event)).cdf
    jumps = curve.evaluate(time) - curve.evaluate(time - 0.5)
    tie_counts = np.maximum(np.bincount(time, event)[time], 1)
    assert censoring_weights(time, event) == pytest.approx(len(time) * event * jumps / tie_counts)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.lists(st.tuples(st.integers(1, 8), st.booleans()), max_size=60), st.integers(1, 8))
def test_weights_have_mean_one_if_follow_up_reaches_horizon(rows, horizon):
    time, event = map(np.array, zip((1, True), (horizon, False), *rows, strict=True))
    weights, is_complete = (
        censoring_weights(time, event, horizon=horizon),
        event | (time >= horizon),
    )
    assert weights.mean() == pytest.approx(1)
    assert (weights[is_complete] >= 1).all()
    assert not weights[~is_complete].any()


def test_tie_at_last_time_is_finite_and_warns_about_tail():
    with pytest.warns(UserWarning, match="33% of the population"):
        assert censoring_weights([1, 2, 2], [1, 1, 0]).tolist() == [1, 1, 0]


def test_row_that_reaches_horizon_is_complete():
    weights = censoring_weights([1, 2, 3, 4], [1, 0, 0, 0], horizon=3)
    assert weights.tolist() == [1, 0, 1.5, 1.5]


@pytest.mark.filterwarnings("error")
def test_suggested_horizon_removes_unidentified_tail():
    times = np.random.default_rng(0).exponential(10, 1000)
    time, event = np.minimum(times, 5), times < 5
    with pytest.warns(UserWarning, match=r"cannot be identified.*horizon=5\."):
        assert censoring_weights(time, event).mean() == pytest.approx(event.mean())
    assert censoring_weights(time, event, horizon=5).mean() == pytest.approx(1)


def test_tail_warning_applies_to_single_stratum():
    times, has_late_entry = np.random.default_rng(0).exponential(3, 1000), np.arange(1000) % 2
    censoring_times = np.where(has_late_entry, 1, 100)
    with pytest.warns(UserWarning, match=r"for some values of x.*horizon=1\."):
        censoring_weights(
            np.minimum(times, censoring_times), times <= censoring_times, has_late_entry, horizon=4
        )


MECHANISMS = {
    "proportional": lambda x, noise: noise / np.exp(x[0]),
    "u-shaped": lambda x, noise: noise / np.exp(2 * x[0] ** 2 - 1),
    "interaction": lambda x, noise: noise / np.exp(2 * x[0] * x[1]),
    "staggered entry": lambda x, noise: 0.7 * (1 + x[0]) + noise / 2,
}


def simulate_censoring(mechanism, size=10_000):
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (3, size))
    times = np.exp(x[0] + x[0] ** 2 + x[0] * x[1] - 0.5 + rng.logistic(0, 0.3, size))
    censoring_times = MECHANISMS[mechanism](x, rng.exponential(1, size))
    return np.minimum(times, censoring_times), times <= censoring_times, x.T, times <= 1


@pytest.mark.parametrize("mechanism", MECHANISMS)
@pytest.mark.slow
def test_only_conditional_weights_correct_dependent_censoring(mechanism):
    time, event, x, has_early_event = simulate_censoring(mechanism)
    marginal, conditional = (
        np.mean(censoring_weights(time, event, covariates, horizon=1) * has_early_event)
        for covariates in (None, x)
    )
    # Over samples, the conditional estimate's standard deviation is 0.004 to 0.008.
    assert (
        abs(conditional - has_early_event.mean())
        < 0.02
        < 0.035
        < abs(marginal - has_early_event.mean())
    )


@pytest.mark.slow
def test_covariates_can_have_text_missing_values_and_any_scale():
    time, event, x, has_early_event = simulate_censoring("proportional")
    table = pd.DataFrame({"pay": 5e4 + 1e4 * x[:, 0], "ward": np.where(x[:, 1] > 0, "a", "b")})
    table["weight"] = np.where(x[:, 2] > 0.8, np.nan, x[:, 2])
    weights = censoring_weights(time, event, table, horizon=1)
    assert np.mean(weights * has_early_event) == pytest.approx(has_early_event.mean(), abs=0.02)


@pytest.mark.slow
def test_censoring_can_depend_on_rare_category_levels():
    rng = np.random.default_rng(0)
    ward = np.arange(100).repeat(np.repeat([100, 70], [30, 70]))
    scale = np.repeat([1, 0.5, 20], [30, 35, 35])[ward]
    times, censoring_times = rng.exponential(1, len(ward)), rng.exponential(scale)
    table = pd.DataFrame({"ward": pd.Categorical(ward), "age": rng.normal(size=len(ward))})
    weights = censoring_weights(
        np.minimum(times, censoring_times), times <= censoring_times, table, horizon=0.5
    )
    assert [weights[scale == s].mean() for s in (0.5, 20)] == pytest.approx([1, 1], abs=0.05)


def test_index_can_share_name_with_column():
    table = pd.DataFrame({"a": [1] * 4}).set_index("a", drop=False)
    assert censoring_weights(TIME, [1, 1, 0, 1], table).tolist() == [1, 1, 0, 2]
    assert table.index.name == "a"


def test_constant_covariate_gives_marginal_weights():
    assert censoring_weights(TIME, [1, 1, 0, 1], np.ones((4, 1))).tolist() == [1, 1, 0, 2]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"event": [0, 0, 0, 0]}, "None of the 4 rows has an event"),
        ({"event": [1, 2, 0, 1]}, "not a flag"),
        ({"event": [1, np.nan, 0, 1]}, "missing at position 1"),
        ({"event": [1, 0]}, "time has 4 rows and event has 2"),
        ({"time": [1, -2, 2, 3]}, r"negative in 1 of the rows, first at position 1 \(-2\)"),
        ({"time": [1, 2, np.nan, np.inf]}, "not a finite number in 2"),
        ({"time": ["1", "2", "soon", "3"]}, "soon"),
        ({"time": pd.to_timedelta(TIME, "D")}, "as a number"),
        ({"time": [], "event": []}, "no rows"),
        ({"horizon": 0}, "above 0"),
        ({"horizon": 0.5}, "No event occurs by the horizon"),
        ({"X": np.ones((3, 2))}, "X has 3 rows"),
        ({"X": np.eye(4)}, "too few"),
    ],
)
def test_invalid_input_error_names_cause(overrides, message):
    with pytest.raises(WermError, match=message):
        censoring_weights(**{"time": TIME, "event": [1, 1, 0, 1]} | overrides)
