"""The blend through the estimators: quality, held-out scores, weights, sparse input, storage."""

import pickle
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array, hstack, random_array
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from threadpoolctl import threadpool_limits

from werm import PUClassifier, ShiftClassifier, ShiftRegressor, WermError, load_model, save_model
from werm.blend.fitting import fit_blend
from werm.blend.model import Blend

pytestmark = pytest.mark.slow
GENERATOR = np.random.default_rng(0)
X = pd.DataFrame(GENERATOR.normal(size=(1200, 4))).add_prefix("x")
SIGNAL = 3 * (X.x0.abs() < 0.3) + X.x1 / 3 + GENERATOR.normal(0, 0.3, len(X))
TRUTH = (SIGNAL > 1.5).to_numpy()
FLAGS = TRUTH & (GENERATOR.random(len(X)) < 0.4)
PNU_LABELS = np.where(FLAGS, 1, np.where(~TRUTH & (np.arange(len(X)) % 9 == 0), 0, np.nan))
SHORT_FIT = {"max_steps": 30, "folds": 2}


def fit_and_capture(model, table, y):
    """Fit `model`, and return the arguments of `fit_blend` and its two results."""
    captured = []

    def record_call(*arguments):
        captured.extend([arguments, *fit_blend(*arguments)])
        return captured[1:]

    with patch("werm.classifiers.base.fit_blend", record_call):
        model.fit(table, y)
    return captured


@pytest.mark.parametrize("y", [FLAGS, PNU_LABELS], ids=["pu", "pnu"])
def test_trees_improve_on_the_network_for_a_step_function(y):
    aucs = {}
    for name in ("gated", "blend"):
        model = PUClassifier(TRUTH.mean(), model=name, **SHORT_FIT).fit(X[:800], y[:800])
        aucs[name] = roc_auc_score(TRUTH[800:], model.decision_function(X[800:]))
        assert sum(model.member_weights_.values()) == pytest.approx(1)
    assert aucs["blend"] > max(0.98, aucs["gated"] + 0.02)


@pytest.mark.parametrize(
    ("model", "y"),
    [
        (PUClassifier(0.25), FLAGS),
        (PUClassifier(0.25, time="x3"), FLAGS),
        (ShiftClassifier(), np.digitize(SIGNAL, [0, 1.5])),
        (ShiftRegressor(time="x3"), 1e9 + SIGNAL),
    ],
)
def test_each_fold_reproduces_its_held_out_scores(model, y):
    (plan, features, *_), blend, result = fit_and_capture(model.set_params(**SHORT_FIT), X, y)
    blend, expected = Blend.from_arrays(blend.to_arrays()), result.calibration(result.scores)
    assert blend.fold_count == 2
    for index, fold in enumerate(plan.folds[:2]):
        actual = blend(features[result.evaluation_set.rows[fold.held_out]], fold=index)
        np.testing.assert_allclose(actual, expected[fold.held_out], rtol=0, atol=1e-4)
    fold_mean = (blend(features, fold=0) + blend(features, fold=1)) / 2
    np.testing.assert_allclose(blend(features), fold_mean, atol=1e-9)


def test_members_do_not_train_on_the_groups_that_they_score():
    groups = np.arange(len(X)) // 12
    table = X.iloc[groups].reset_index(drop=True) + 0.01 * X
    model = ShiftClassifier(**SHORT_FIT).fit(table, groups % 2, groups=groups)
    assert model.estimates_["auc"].value < 0.7


@pytest.mark.parametrize("estimator_type", [ShiftClassifier, ShiftRegressor])
def test_members_learn_the_weighted_target(estimator_type):
    is_heavy = np.arange(len(X)) % 4 == 0
    y = (is_heavy == TRUTH).astype(int)
    model = estimator_type(**SHORT_FIT).fit(X, y, sample_weight=np.where(is_heavy, 30, 1))
    assert np.mean((model.predict(X) > 0.5) == TRUTH) > 0.95
    assert model.member_weights_.get("network", 0) < 0.5


def test_single_row_class_and_class_without_weight():
    y = np.digitize(SIGNAL, [0, 1.5])
    y[0] = 3
    model = ShiftClassifier({0: 0, 1: 50, 2: 49.9, 3: 0.1}, **SHORT_FIT).fit(X, y)
    assert model.predict_proba(X)[:, 0].mean() < 0.02
    assert np.mean((model.predict(X) == 2) == TRUTH) > 0.95


@pytest.mark.parametrize(
    ("model", "y"), [(ShiftClassifier(), [0, 1, 0, 1]), (ShiftRegressor(), [0.5, 1.5])]
)
def test_folds_with_one_training_row_of_each_class(model, y):
    model.set_params(**SHORT_FIT).fit(X[: len(y)], y)
    assert np.isfinite(model.predict(X[: len(y)])).all()


def test_many_classes_get_no_trees():
    model = ShiftClassifier(**SHORT_FIT).fit(X, pd.qcut(X.x0, 31, labels=False))
    assert set(model.member_weights_) <= {"network", "linear"}


def test_result_does_not_depend_on_the_thread_count():
    with threadpool_limits(1):
        arguments, blend, _ = fit_and_capture(PUClassifier(0.25, **SHORT_FIT), X, FLAGS)
    with threadpool_limits(2):
        repeated, _ = fit_blend(*arguments)
    np.testing.assert_equal(repeated.to_arrays(), blend.to_arrays())


def test_wide_sparse_input_stays_sparse_and_is_stored(tmp_path):
    # Each positive has 3 of 300 rare terms. Dense, the matrix would have 1.2 billion cells.
    rows = np.flatnonzero(TRUTH).repeat(3)
    entries = np.ones(len(rows)), (rows, np.random.default_rng(1).integers(300, size=len(rows)))
    noise = random_array((len(X), 1_000_000), density=5e-6, rng=0)
    matrix = hstack([csr_array(entries, (len(X), 300)), noise], "csr")
    model = ShiftClassifier(**SHORT_FIT).fit(matrix[:900], TRUTH[:900])
    scores = model.decision_function(matrix[900:])
    assert "sparse_linear" in model.member_weights_
    assert roc_auc_score(TRUTH[900:], scores) > 0.95
    save_model(model, tmp_path)
    for restored in (load_model(tmp_path), pickle.loads(pickle.dumps(model))):
        assert restored.decision_function(matrix[900:]).tolist() == scores.tolist()
    matrix.data[0] = np.nan
    with pytest.raises(WermError, match="X has NaN"):
        model.predict(matrix)


def test_numeric_columns_of_a_sparse_matrix_reach_the_trees():
    matrix = hstack([csr_array(X * 1e4), random_array((len(X), 500), density=0.01, rng=0)], "csr")
    model = ShiftClassifier(**SHORT_FIT).fit(matrix[:900], TRUTH[:900])
    assert model.score(matrix[900:], TRUTH[900:]) > 0.97


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"model": "forest"}, "'blend' or 'gated'"),
        ({"model": "gated", "learner": LogisticRegression()}, "model.* learner is set"),
    ],
)
def test_invalid_model_is_rejected(parameters, message):
    with pytest.raises(WermError, match=message):
        ShiftClassifier(**parameters).fit(X, TRUTH)


@pytest.mark.parametrize("keys", [["shift"], ["shift", "kernel.weight"]])
def test_stored_blend_needs_known_members(keys):
    with pytest.raises(ValueError, match="has the members"):
        Blend.from_arrays(dict.fromkeys(keys, np.zeros(1)))
