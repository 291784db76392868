import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import random_array
from scipy.special import expit
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge

import werm
from werm.errors import WermError

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def customers():
    generator, row_count = np.random.default_rng(0), 1500
    words = [f"word{letter}" for letter in "abcdefghijklmnopqrstuvwxyz"] + ["refund"]
    frame = pd.DataFrame(
        {
            "noise": generator.normal(size=row_count),
            "calls": generator.poisson(2, row_count),
            "plan": generator.choice(["basic", "pro", "team"], row_count),
            "note": [" ".join(generator.choice(words, 5)) for _ in range(row_count)],
        },
        index=[f"c{index}" for index in range(row_count)],
    )
    log_odds = 1.5 * frame["calls"] + 2 * (frame["plan"] == "pro") - 6
    log_odds += 4 * frame["note"].str.contains("refund")
    return frame, generator.random(row_count) < expit(log_odds)


@pytest.mark.parametrize(
    "options", [{}, {"model": "gated"}, {"learner": LogisticRegression()}], ids=str
)
def test_every_model_is_explained_by_original_column(customers, options, tmp_path):
    frame, classes = customers
    # The positive label is the first of `classes_`.
    labels = np.where(classes & (np.arange(len(frame)) % 2 == 0), "churned", "other")
    model = werm.PUClassifier(classes.mean(), positive="churned", **options).fit(frame, labels)
    assert model.importance_.index.tolist() == ["calls", "note", "plan", "noise"]
    assert (model.importance_["low"][:2] > 0).all()

    notes = ["worda wordb wordc wordd worde", "worda Refund wordb wordc wordd"]
    rows = frame[:2].assign(calls=[7, 2], plan="basic", note=notes)
    reasons = model.explain_rows(rows, count=1)
    assert reasons[["column", "value"]].to_records().tolist() == [
        ("c0", "calls", 7),
        ("c1", "note", notes[1]),
    ]
    assert (reasons["effect"] > 0).all()
    assert reasons["terms"].iloc[1][0] == "refund"

    restored = pickle.loads(pickle.dumps(model))
    if "learner" not in options:
        werm.save_model(model, tmp_path / "model")
        restored = werm.load_model(tmp_path / "model")
    pd.testing.assert_frame_equal(restored.importance_, model.importance_)
    pd.testing.assert_frame_equal(restored.explain_rows(rows, count=1), reasons)


def test_regression_effects_are_in_the_unit_of_the_label():
    X = np.random.default_rng(0).uniform(-1, 1, (600, 3))
    model = werm.ShiftRegressor(learner=Ridge()).fit(X, 1000 * X[:, 1] + 10 * X[:, 2])
    # The difference of two uniform draws has the variance 2/3.
    assert model.importance_["importance"][1] == pytest.approx(1000 * np.sqrt(2 / 3), rel=0.1)
    reasons = model.explain_rows([[0, -0.9, 0]])
    assert reasons[["column", "value"]].to_numpy().tolist() == [[1, -0.9]]
    assert reasons["effect"][0] == pytest.approx(-900, rel=0.1)


@pytest.mark.parametrize("learner", [None, LogisticRegression()], ids=str)
def test_sparse_input_is_explained_by_its_columns(learner):
    X = random_array((1500, 300), density=0.05, format="csr", rng=0).sign()
    X.data[X.indices == 3] = 0
    labels = X[:, [40, 200]].sum(axis=1) > 0
    model = werm.ShiftClassifier(learner=learner).fit(X, labels)
    assert set(model.importance_.index[:2]) == {40, 200}
    reasons = model.explain_rows(X[np.flatnonzero(labels)[:20]], count=1)
    assert len(reasons) == 20
    assert set(reasons["column"]) == {40, 200}


def test_invalid_calls_name_the_cause(customers):
    frame, classes = customers
    model = werm.ShiftClassifier(learner=LogisticRegression())
    with pytest.raises(NotFittedError):
        model.explain_rows(frame)
    model.fit(frame[["calls"]], classes)
    with pytest.raises(WermError, match="count"):
        model.explain_rows(frame[["calls"]], count=0)
    state = model.__getstate__()
    del state["fitted"]["reference"]
    older = werm.ShiftClassifier()
    older.__setstate__(state)
    with pytest.raises(WermError, match="Fit again"):
        older.explain_rows(frame[["calls"]])
