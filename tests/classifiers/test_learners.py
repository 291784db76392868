"""`learner=`: meta-estimators and sparse input."""

import numpy as np
import pytest
from scipy.sparse import csr_array, hstack, issparse, random_array
from sklearn.ensemble import HistGradientBoostingClassifier, StackingClassifier, VotingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, RandomizedSearchCV
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from werm import PUClassifier, ShiftClassifier, WermError

pytestmark = pytest.mark.slow
RNG = np.random.default_rng(0)
TRUTH = RNG.random(400) < 0.3
FLAGS = TRUTH & (RNG.random(400) < 0.5)
X = RNG.normal(size=(400, 2)) + 4 * TRUTH[:, None] * [1, 0]


class WeightedOnly(LogisticRegression):
    def fit(self, X, y, sample_weight):
        assert np.ptp(sample_weight) > 0
        return super().fit(X, y, sample_weight=sample_weight)


class SparseOnly(LogisticRegression):
    def decision_function(self, X):
        assert issparse(X)
        return super().decision_function(X)


MEMBERS = [("linear", WeightedOnly()), ("bayes", GaussianNB()), ("unused", "drop")]


@pytest.mark.parametrize(
    "learner",
    [
        VotingClassifier(MEMBERS, voting="soft"),
        StackingClassifier(MEMBERS, cv=2),
        GridSearchCV(WeightedOnly(), {"fit_intercept": [True, False]}, cv=2),
        GridSearchCV(make_pipeline(StandardScaler(), WeightedOnly()), {}, cv=2),
        RandomizedSearchCV(WeightedOnly(), {"fit_intercept": [True]}, n_iter=1, cv=2),
        make_pipeline(StandardScaler(), StackingClassifier(MEMBERS, cv=2)),
    ],
)
def test_meta_estimator_receives_weights(learner):
    model = PUClassifier(0.3, learner=learner, folds=2).fit(X, FLAGS)
    assert np.mean(model.predict(X) == TRUTH) > 0.9


@pytest.mark.parametrize(
    ("learner", "message"),
    [
        (GridSearchCV(KNeighborsClassifier(), {}), "KNeighborsClassifier.. takes no sample_weight"),
        (VotingClassifier(MEMBERS), "with predict_proba or decision_function"),
        (StackingClassifier([("a", make_pipeline(GaussianNB()))]), "cannot pass sample_weight"),
    ],
)
def test_unusable_meta_estimator_is_rejected(learner, message):
    with pytest.raises(WermError, match=message):
        PUClassifier(0.3, learner=learner).fit(X, FLAGS)


@pytest.mark.parametrize(
    ("model", "y"),
    [(PUClassifier(0.3), FLAGS), (PUClassifier(), FLAGS), (ShiftClassifier(), TRUTH)],
)
def test_sparse_input_stays_sparse_for_a_learner(model, y):
    matrix = hstack([csr_array(X), random_array((400, 5000), density=0.001, rng=0)])
    model.set_params(learner=SparseOnly(), folds=2).fit(matrix, y)
    scores = model.decision_function(matrix)
    assert roc_auc_score(TRUTH, scores) > 0.97
    assert model.decision_function(matrix.toarray()) == pytest.approx(scores)
    assert getattr(model, "prior_", 0.3) == pytest.approx(0.3, abs=0.08)


def test_units_of_large_sparse_columns_do_not_matter():
    def compute_scores(matrix):
        model = PUClassifier(0.3, learner=SparseOnly(), folds=2)
        return model.fit(matrix, FLAGS).decision_function(matrix)

    expected = compute_scores(csr_array(X * [1, 1e2]))
    assert compute_scores(csr_array(X * [1, 1e9])) == pytest.approx(expected, abs=1e-3)


def test_sparse_input_is_densified_for_a_learner_that_needs_it():
    model = ShiftClassifier(learner=HistGradientBoostingClassifier(max_iter=5), folds=2)
    assert model.fit(csr_array(X), TRUTH).score(csr_array(X), TRUTH) > 0.9
