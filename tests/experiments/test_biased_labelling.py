"""What `werm train` and `PUClassifier` report if the labelling depends on the features."""

import pickle

import numpy as np
import pytest
from sklearn.datasets import load_digits
from sklearn.linear_model import LogisticRegression

from werm import PUClassifier
from werm.errors import SelectionBiasWarning

pytestmark = pytest.mark.slow

OVERRIDES = "PU estimator=nnpu validation=folds fit.steps=60 supervision.label_frequency=0.3"


def train_and_read(run_train, line):
    result = run_train(f"{OVERRIDES} {line}")
    [row] = result.results.itertuples()
    return row, " ".join(result.out.split())


def test_biased_labelling_replaces_estimate_with_bounds(run_train):
    row, summary = train_and_read(run_train, "supervision.mechanism=pusb")
    assert row.scar_rejected
    assert row.validation_error_low < row.test_error < row.validation_error_high
    assert row.validation_error == pytest.approx(row.test_error, rel=0.5)
    assert row.validation_recall_low < row.test_recall < row.validation_recall_high
    assert "The data contradict SCAR (p < 0.001)" in summary
    low, high = 100 * row.validation_error_low, 100 * row.validation_error_high
    assert f"error {low:.1f} to {high:.1f} " in summary


def test_random_labelling_reports_sensitivity_bounds(run_train):
    row, summary = train_and_read(run_train, "")
    assert not row.scar_rejected
    assert row.validation_error_ratio2_low < row.validation_error_low
    assert row.validation_error_high < row.validation_error_ratio2_high
    assert f"to {100 * row.validation_error_ratio5_high:.1f}% for Γ = 5" in summary


def test_estimated_prior_is_reported_as_untestable(run_train):
    row, summary = train_and_read(run_train, "estimator.prior=auto")
    assert not row.scar_rejected
    assert "hold only if the estimated prior is right" in summary
    assert "Testing SCAR needs a known prior" in summary


def test_classifier_warns_and_bounds_error_and_top_k():
    X, digits = load_digits(return_X_y=True)
    y = digits % 2 == 0
    is_labelled = np.isin(digits, [0, 6]) & (np.arange(len(y)) % 3 > 0)
    model = PUClassifier(y.mean(), learner=LogisticRegression(), group="none")
    with pytest.warns(SelectionBiasWarning, match="contradict SCAR"):
        model.fit(X, is_labelled)
    error, (value, low, high) = np.mean(model.predict(X) != y), model.estimates_["error"]
    assert model.scar_p_value_ < 1e-6
    assert low < error < high
    assert value == pytest.approx(error, rel=0.5)
    _, low, high = model.expected_finds(500)
    assert low < y[model.ranking_.index[:500]].sum() < high
    restored = pickle.loads(pickle.dumps(model))
    assert restored.expected_finds(500) == model.expected_finds(500)
    assert restored.bias_sensitivity_.equals(model.bias_sensitivity_)
