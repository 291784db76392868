"""The estimators on columns of free text."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import RandomForestClassifier
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.metrics import roc_auc_score

import werm

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def tickets():
    """Return 600 texts, and whether each has one of the words that indicate urgency."""
    random = np.random.default_rng(0)
    words = [first + second for first in "bcdfgh" for second in ("at", "en", "ip", "ow", "ug")]
    is_urgent = random.random(600) < 0.3
    suffixes = np.where(is_urgent, random.choice(["outage", "refund"], 600), "thanks")
    texts = [" ".join([*random.choice(words, 6), suffix]) for suffix in suffixes]
    return pd.Series(texts, name="body"), is_urgent


@pytest.mark.parametrize("convert", [list, pd.Series, pd.DataFrame])
def test_pu_classifier_learns_from_text_alone_and_is_stored(tickets, convert, tmp_path):
    texts, is_urgent = tickets
    flags = is_urgent[:400] & (np.arange(400) % 2 == 0)
    model = werm.PUClassifier(0.3, random_state=0).fit(convert(texts[:400]), flags)
    scores = model.decision_function(convert(texts[400:]))
    assert roc_auc_score(is_urgent[400:], scores) > 0.98
    werm.save_model(model, tmp_path / "model")
    stored = werm.load_model(tmp_path / "model")
    np.testing.assert_array_equal(stored.decision_function(convert(texts[400:])), scores)


@pytest.mark.parametrize("is_vectorized", [False, True])
def test_learner_that_needs_32_bit_indices_receives_the_terms(tickets, is_vectorized):
    texts, is_urgent = tickets
    X = CountVectorizer().fit_transform(texts) if is_vectorized else texts
    model = werm.ShiftClassifier(learner=RandomForestClassifier(5), folds=2)
    assert model.fit(X[:400], is_urgent[:400]).score(X[400:], is_urgent[400:]) > 0.95
    assert len(model.explain_rows(X[400:402])) >= 2


def test_target_sample_is_weighted_on_the_other_columns(tickets):
    texts, is_urgent = tickets
    rows = pd.DataFrame({"body": texts, "plan": ["free", "paid"] * 300})
    target = rows.assign(plan=["free", "paid", "paid", "paid"] * 150)
    model = werm.ShiftRegressor(target, random_state=0).fit(rows, is_urgent * 2.5)
    assert np.average(rows.plan == "paid", weights=model.weights_) == pytest.approx(0.75, abs=0.01)
    assert np.corrcoef(model.predict(rows), is_urgent)[0, 1] > 0.95
