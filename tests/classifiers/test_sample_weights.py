"""`sample_weight`, margins and target samples in the estimators, and `ShiftRegressor`."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression, PoissonRegressor

from werm import PUClassifier, ShiftClassifier, ShiftRegressor, WermError, load_model, save_model

pytestmark = pytest.mark.slow

RNG = np.random.default_rng(0)
X = pd.DataFrame(
    {"region": RNG.choice(["north", "south"], 1000, p=[0.8, 0.2]), "x": RNG.normal(size=1000)}
)
IS_SOUTH = (X.region == "south").to_numpy()
WEIGHTS = np.where(IS_SOUTH, 4.0, 1.0)
MARGINS = {"region": {"north": 50, "south": 50}}
Y = 100 + 10 * X.x.to_numpy() + 20 * IS_SOUTH + RNG.normal(size=1000)
IS_POSITIVE = RNG.random(1000) < np.where(IS_SOUTH, 0.9, 0.1)


def test_sample_weight_sets_probabilities_and_metrics():
    """The feature is noise, so the best prediction is the weighted proportion of positives."""
    expected = np.average(IS_POSITIVE, weights=WEIGHTS)
    for model in (ShiftClassifier(max_steps=30), ShiftClassifier(learner=LogisticRegression())):
        model.fit(X[["x"]], IS_POSITIVE, sample_weight=WEIGHTS)
        assert model.predict_proba(X[["x"]])[:, 1].mean() == pytest.approx(expected, abs=0.02)
        assert model.estimates_["error"].low > 0.35 > IS_POSITIVE.mean()


def test_pu_prior_is_checked_against_weighted_labels():
    model, is_labelled = PUClassifier(0.3, learner=LogisticRegression()), IS_POSITIVE & IS_SOUTH
    assert model.fit(X, is_labelled).prior_ == 0.3
    with pytest.raises(WermError, match="already labelled positive"):
        model.fit(X, is_labelled, sample_weight=WEIGHTS)


def test_scale_of_sample_weight_has_no_effect():
    first, second = (
        ShiftRegressor(max_steps=20).fit(X, Y, sample_weight=scale * WEIGHTS)
        for scale in (1e-6, 1e6)
    )
    assert first.predict(X) == pytest.approx(second.predict(X), rel=1e-5)


@pytest.mark.parametrize("target", [MARGINS, pd.concat([X[IS_SOUTH]] * 4 + [X[~IS_SOUTH]])])
def test_margins_and_population_rows_are_met(target):
    model = ShiftClassifier(target, learner=LogisticRegression()).fit(X, IS_POSITIVE)
    assert np.average(IS_SOUTH, weights=model.weights_) == pytest.approx(0.5, abs=0.03)
    assert model.balance_.difference_after.abs().max() < 1e-6
    expected = np.average(model.predict(X) == IS_POSITIVE, weights=model.weights_)
    assert model.score(X, IS_POSITIVE) == pytest.approx(expected)


def test_strata_are_counted_with_sample_weight():
    model = ShiftRegressor(MARGINS["region"], learner=LinearRegression())
    model.fit(X, Y, X.region, sample_weight=np.exp(X.x))
    assert np.average(IS_SOUTH, weights=model.weights_) == pytest.approx(0.5)
    assert np.ptp((model.weights_ / np.exp(X.x))[IS_SOUTH]) < 1e-9


def test_regressor_is_equivariant_to_the_unit():
    small, large = (ShiftRegressor(max_steps=100).fit(X, y) for y in (Y, 1e12 + 1000 * Y))
    assert (large.predict(X) - 1e12) / 1000 == pytest.approx(small.predict(X), abs=0.01)
    assert large.estimates_["rmse"].value == pytest.approx(
        1000 * small.estimates_["rmse"].value, rel=1e-3
    )
    assert small.score(X, Y) > 0.98


@pytest.mark.parametrize(
    "options",
    [{"target": X[::3], "max_steps": 20}, {"target": MARGINS, "learner": PoissonRegressor()}],
)
def test_regressor_survives_saving_and_pickling(options, tmp_path):
    model = ShiftRegressor(**options).fit(X, Y)
    save_model(model, tmp_path)
    trusted = [
        "sklearn._loss._loss.CyHalfPoissonLoss",
        "sklearn._loss.link.Interval",
        "sklearn._loss.link.LogLink",
        "sklearn._loss.loss.HalfPoissonLoss",
    ]
    for restored in (load_model(tmp_path, trusted=trusted), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(restored.predict(X), model.predict(X))
        assert restored.estimates_ == model.estimates_
        assert restored.balance_.attrs == model.balance_.attrs
        assert restored.balance_.to_numpy().tolist() == model.balance_.to_numpy().tolist()


def test_regression_intervals_cover_under_design_weights():
    """The noise is larger where rows are rare, so an unweighted interval would be too low."""
    covered = []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        x = rng.random(300) < 0.2
        y = rng.normal(size=300) * np.where(x, 2, 1)
        model = ShiftRegressor(learner=LinearRegression(), group="none", folds=3)
        _, low, high = model.fit(x[:, None], y, sample_weight=np.where(x, 4, 1)).estimates_["rmse"]
        covered.append(low < np.sqrt(2.5) < high < 1.7 * low)
    assert np.mean(covered) >= 0.85


def test_censoring_weights_combine_with_strata():
    rng = np.random.default_rng(1)
    times, censoring_times = rng.exponential(1 + 2 * IS_SOUTH), rng.exponential(3, 1000)
    model = ShiftRegressor(MARGINS["region"], horizon=2, learner=LinearRegression())
    model.fit(
        X[["x"]], np.minimum(times, censoring_times), X.region, event=times <= censoring_times
    )
    expected = np.mean([scale * (1 - np.exp(-2 / scale)) for scale in (1, 3)])
    assert model.predict(X[["x"]]).mean() == pytest.approx(expected, abs=0.07)


@pytest.mark.parametrize(
    ("options", "arguments", "message"),
    [
        ({}, {"sample_weight": -WEIGHTS}, "none of them negative"),
        ({}, {"y": X.region}, "must be a number"),
        ({}, {"y": np.where(IS_SOUTH, np.nan, Y)}, "missing_values"),
        ({"target": MARGINS}, {"strata": X.region}, "Omit strata"),
        ({"target": {"sex": {"F": 1, "M": 1}}}, {}, "not a column of X"),
        ({"bounds": (0.5, 2)}, {}, "bounds needs margins"),
        ({"horizon": 3}, {}, "event"),
        ({"rule": "auc"}, {}, "For regression"),
        ({"learner": LogisticRegression()}, {}, "not a scikit-learn regressor"),
    ],
)
def test_regressor_rejects_invalid_input(options, arguments, message):
    with pytest.raises(WermError, match=message):
        ShiftRegressor(**options).fit(X, **{"y": Y} | arguments)


def test_frequency_table_and_weighted_target_are_rejected():
    with pytest.raises(WermError, match="table of counts"):
        ShiftRegressor(X.region.value_counts().reset_index()).fit(X, Y)
    target = X.assign(pw=WEIGHTS)
    with pytest.raises(WermError, match="unequal weights in the column 'pw'"):
        ShiftRegressor(target).fit(X, Y, sample_weight=target.pw)


def test_column_of_sample_weight_is_a_feature_only_if_included():
    table, model = X.assign(inflation=WEIGHTS), ShiftRegressor(learner=LinearRegression())
    with pytest.warns(UserWarning, match="Dropped: 'inflation' .holds the given weights"):
        model.fit(table, Y, sample_weight=WEIGHTS / 7)
    assert list(model.preprocessor_.columns) == ["region", "x"]
    model.set_params(include="inflation").fit(table, Y, sample_weight=WEIGHTS)
    assert "inflation" in model.preprocessor_.columns


def test_model_predicts_alike_without_its_target_rows(tmp_path):
    model = ShiftRegressor(X[:300], max_steps=20).fit(X, Y)
    expected = model.predict(X)
    save_model(model.set_params(target=None), tmp_path)
    assert load_model(tmp_path).predict(X) == pytest.approx(expected)
    assert X.x[0].tobytes() not in pickle.dumps(model)


def test_regression_inputs_keep_a_linear_relation():
    table = pd.DataFrame({"x": np.linspace(0, 100, 200)})
    model = ShiftRegressor(learner=LinearRegression()).fit(table, 3 * table.x)
    assert model.estimates_["rmse"].value < 1e-3
    assert pickle.loads(pickle.dumps(model)).predict(table) == pytest.approx(3 * table.x, abs=1e-3)
