"""`pu_scorer` inside scikit-learn's wrappers and searches."""

import pickle

import numpy as np
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import (
    FixedThresholdClassifier,
    GridSearchCV,
    TunedThresholdClassifierCV,
    cross_validate,
)
from sklearn.pipeline import make_pipeline

from werm import PUClassifier, pu_scorer

pytestmark = pytest.mark.slow
RNG = np.random.default_rng(0)
TRUTH = RNG.random(1200) < 0.3
FLAGS = TRUTH & (RNG.random(1200) < 0.3)
X = RNG.normal(size=(1200, 2)) + 3 * TRUTH[:, None] * [1, 0]
WEIGHTS = np.where(X[:, 0] < 2, 5.0, 1.0)
TRAIN, TEST = np.arange(600), np.arange(600, 1200)


@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: GridSearchCV(model, {"folds": [2]}, cv=2),
        lambda model: make_pipeline(GridSearchCV(make_pipeline(model), {}, cv=2)),
    ],
)
def test_scorer_reads_options_of_a_wrapped_classifier(wrap):
    y = np.where(FLAGS, "fraud", "open")
    model = PUClassifier(
        0.3, learner=LogisticRegression(), positive="fraud", case_control=True, folds=2
    )
    scorer = pu_scorer("precision", 0.3)
    assert scorer(wrap(clone(model)).fit(X, y), X, y) == scorer(model.fit(X, y), X, y)


def test_scorer_uses_the_threshold_of_a_wrapper():
    model = LogisticRegression().fit(X, FLAGS)
    wrapper = FixedThresholdClassifier(model, threshold=0.1).fit(X, FLAGS)
    assert pu_scorer("recall")(wrapper, X, FLAGS) == pytest.approx(wrapper.predict(X)[FLAGS].mean())
    assert pu_scorer()(wrapper, X, FLAGS) == pu_scorer()(model, X, FLAGS)


def test_sample_weight_is_routed_unless_declined():
    model = LogisticRegression().fit(X[TRAIN], FLAGS[TRAIN])
    weighted = pu_scorer()(model, X[TEST], FLAGS[TEST], sample_weight=WEIGHTS[TEST])
    unweighted = pu_scorer()(model, X[TEST], FLAGS[TEST])
    with config_context(enable_metadata_routing=True):
        scoring = {"on": pu_scorer(), "off": pu_scorer().set_score_request(sample_weight=False)}
        model.set_fit_request(sample_weight=False)
        parameters = {"sample_weight": WEIGHTS}
        scores = cross_validate(
            model, X, FLAGS, scoring=scoring, cv=[(TRAIN, TEST)], params=parameters
        )
    assert (scores["test_on"][0], scores["test_off"][0]) == (weighted, unweighted)
    assert weighted != pytest.approx(unweighted)


def test_multimetric_search_passes_sample_weight():
    scoring = {"auc": pu_scorer(), "accuracy": pu_scorer("accuracy", 0.3)}
    search = GridSearchCV(
        LogisticRegression(), {}, scoring=scoring, refit="auc", cv=[(TRAIN, TEST)]
    )
    search = pickle.loads(pickle.dumps(search)).fit(X, FLAGS, sample_weight=WEIGHTS)
    model = LogisticRegression().fit(X[TRAIN], FLAGS[TRAIN], sample_weight=WEIGHTS[TRAIN])
    assert search.best_score_ == pu_scorer()(
        model, X[TEST], FLAGS[TEST], sample_weight=WEIGHTS[TEST]
    )


@pytest.mark.parametrize(("positive_label", "other_label"), [(1, 0), ("fraud", "no")])
def test_threshold_tuning_finds_the_true_classes(positive_label, other_label):
    scorer, y = pu_scorer("accuracy", 0.3), np.where(FLAGS, positive_label, other_label)
    model = TunedThresholdClassifierCV(LogisticRegression(), scoring=scorer, thresholds=40, cv=2)
    assert np.mean((model.fit(X, y).predict(X) == positive_label) == TRUTH) > 0.9
