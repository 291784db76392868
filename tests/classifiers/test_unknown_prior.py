"""`PUClassifier` ranks rows when the prior cannot be estimated, and withholds the other results."""

from unittest.mock import patch

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score

import werm
from werm import PUClassifier, WermError
from werm.errors import PriorWarning
from werm.stats.prior import PriorEstimate

pytestmark = pytest.mark.slow
IS_POSITIVE = np.arange(600) < 120
X = np.random.default_rng(0).normal(size=(600, 3)) + 2 * IS_POSITIVE[:, None]


def label_rows(count):
    return (np.arange(len(X)) < count).astype(int)


def fit_without_prior(labels, reason, sample_weight=None, **parameters):
    model = PUClassifier(
        **(parameters if "learner" in parameters else {"max_steps": 60, **parameters})
    )
    with pytest.warns(PriorWarning, match=f"{reason}.* give estimator.prior"):
        return model.fit(X, labels, sample_weight=sample_weight)


def assert_only_ranks(model, min_auc=0.9):
    assert roc_auc_score(IS_POSITIVE, model.decision_function(X)) > min_auc
    assert list(model.ranking_) == ["rank"]
    assert IS_POSITIVE[model.ranking_.index[:50]].mean() > 0.6
    assert list(model.estimates_) == ["pu_auc"]
    assert model.sensitivity_.empty
    assert model.bias_sensitivity_.empty
    assert model.scar_p_value_ is None
    assert "%" not in " ".join(model.assumptions_)
    with pytest.raises(WermError, match=r"give estimator\.prior"):
        model.expected_finds(10)


@pytest.mark.parametrize("learner", [{}, {"learner": LogisticRegression()}])
@pytest.mark.parametrize("count", [2, 9])
def test_few_separate_positives_give_ranking_without_predictions(count, learner, tmp_path):
    labels = label_rows(count)
    fitted = fit_without_prior(labels, "too few", case_control=True, **learner)
    werm.save_model(fitted, tmp_path / "model")
    for model in (fitted, werm.load_model(tmp_path / "model")):
        assert_only_ranks(model, min_auc=0.8)
        assert model.prior_ is None
        assert model.score(X, labels) == pytest.approx(
            roc_auc_score(labels, model.decision_function(X))
        )
        for method in (model.predict, model.predict_proba):
            with pytest.raises(WermError, match="only ranks rows"):
                method(X)


def test_single_sample_predicts_only_the_probability_of_a_label():
    labels = label_rows(9)
    model = fit_without_prior(labels, "too few")
    assert_only_ranks(model)
    with pytest.warns(PriorWarning, match="of being labelled"):
        probabilities = model.predict_proba(X)[:, 1]
    assert probabilities.mean() == pytest.approx(labels.mean(), rel=0.5)


def test_pu_auc_interval_covers_chance_without_signal():
    labels = (np.arange(len(X)) % 15 == 0).astype(int)
    model = fit_without_prior(labels, "resemble the other rows", case_control=True)
    _, low, high = model.estimates_["pu_auc"]
    assert 0.3 < low < 0.5 < high < 0.7


def test_estimate_of_one_is_not_used():
    estimate = PriorEstimate(1, 0, 1, upper_bound_only=True, informative=True)
    with patch("werm.stats.prior.estimate_sample_prior", return_value=estimate):
        assert_only_ranks(fit_without_prior(label_rows(40), "reaches 1", case_control=True))


def test_weighted_case_control_rows_give_ranking():
    labels = label_rows(40)
    weights = np.where(labels, 1, 500) * np.random.default_rng(0).uniform(1, 2, len(X))
    assert_only_ranks(fit_without_prior(labels, "not on one scale", weights, case_control=True))


def test_error_rule_needs_the_prior():
    with pytest.raises(WermError, match=r"rule=error .* needs the prior"):
        fit_without_prior(label_rows(9), "too few", rule="error")


def test_given_prior_restores_all_results():
    model = PUClassifier(0.19, case_control=True, max_steps=60).fit(X, label_rows(9))
    assert np.mean(model.predict(X) != IS_POSITIVE) < 0.15
    assert model.expected_finds(50)[0] > 25
