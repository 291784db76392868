"""`PUClassifier` and `ShiftClassifier`: the estimator contract, accuracy and calibration."""

import inspect
import pickle
import re
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer, load_wine
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from werm import PUClassifier, ShiftClassifier, ShiftRegressor, WermError, pu_scorer
from werm.errors import PriorWarning

pytestmark = pytest.mark.slow
X, BENIGN = load_breast_cancer(return_X_y=True, as_frame=True)
TRUTH = BENIGN.to_numpy() == 0
FLAGS = TRUTH & (np.random.default_rng(0).random(len(X)) < 0.25)
PRIOR = TRUTH.mean()


def build_short_fit(prior=PRIOR, **parameters):
    return PUClassifier(prior, max_steps=30, **parameters)


@pytest.fixture(scope="module")
def fitted_model():
    return build_short_fit().fit(X, FLAGS * 1)


class GreaterLabelPositive(PUClassifier):
    """scikit-learn's checks fit labels such as 1 and 2, of which a user must name the positive."""

    def fit(self, X, y, sample_weight=None):
        labels = np.unique(np.asarray(y)) if y is not None else []
        with patch.object(self, "positive", labels[-1] if len(labels) == 2 else self.positive):
            return super().fit(X, y, sample_weight=sample_weight)

    def score(self, X, y, sample_weight=None):
        return pu_scorer(positive=self.positive_)(self, X, y, sample_weight=sample_weight)


@pytest.mark.filterwarnings("ignore::werm.errors.PriorWarning")
@parametrize_with_checks(
    [
        estimator_type(max_steps=30, folds=2)
        for estimator_type in (GreaterLabelPositive, ShiftClassifier, ShiftRegressor)
    ],
    expected_failed_checks=lambda _: {
        f"check_sample_weight_equivalence_on_{layout}_data": "repeated rows change the folds"
        for layout in ("dense", "sparse")
    },
)
def test_sklearn_estimator_checks(estimator, check):
    check(estimator)


def test_defaults_are_calibrated_and_produce_no_output(capfd, tmp_path, monkeypatch, recwarn):
    monkeypatch.chdir(tmp_path)
    model = PUClassifier().fit(X[::2], FLAGS[::2] | TRUTH[::2] & (np.arange(285) % 4 == 0))
    probabilities = model.predict_proba(X[1::2])[:, 1]
    assert np.mean((probabilities - TRUTH[1::2]) ** 2) < 0.06
    assert probabilities.mean() == pytest.approx(PRIOR, abs=0.07)
    assert model.sensitivity_.prior.tolist()[1] == model.prior_
    assert (capfd.readouterr(), list(tmp_path.iterdir()), recwarn.list) == (("", ""), [], [])


def test_ranking_holds_unlabelled_rows_by_frame_index():
    model = build_short_fit().fit(X.set_axis(X.index + 1000), FLAGS)
    rows = model.ranking_.index - 1000
    assert sorted(rows) == np.flatnonzero(~FLAGS).tolist()
    assert TRUTH[rows[:100]].sum() == pytest.approx(model.expected_finds(100)[0], abs=8)


@pytest.mark.parametrize(
    ("positive_label", "other_label", "positive"),
    [(1, -1, None), (True, False, None), ("yes", "no", None), (1, np.nan, None),
     ("fraud", "unknown", "fraud"),
     ("fraud", "unlabelled", None), ("fraud", None, None), (0, 1, 0)],
)  # fmt: skip
def test_predictions_are_invariant_to_label_spelling(
    fitted_model, positive_label, other_label, positive
):
    model = build_short_fit(positive=positive).fit(
        X, [positive_label if flag else other_label for flag in FLAGS]
    )
    column = model.classes_.tolist().index(positive_label)
    assert model.predict_proba(X)[:, column] == pytest.approx(fitted_model.predict_proba(X)[:, 1])
    assert ((model.predict(X) == positive_label) == fitted_model.predict(X)).all()
    assert model.score(
        X, [positive_label if flag else other_label for flag in FLAGS]
    ) == fitted_model.score(X, FLAGS)


def test_zeros_beside_blanks_are_confirmed_negatives():
    labels = np.where(FLAGS, 1, np.where(~TRUTH & (np.arange(len(X)) % 4 == 0), 0, np.nan))
    model = build_short_fit().fit(X, labels)
    assert "PNU" in model.assumptions_[0]
    assert np.isnan(labels[model.ranking_.index]).all()
    with pytest.raises(WermError, match="are labelled negative"):
        build_short_fit(0.95).fit(X, labels)


def test_predictions_are_invariant_to_units_column_order_and_pickling(fitted_model):
    scaled = X * np.logspace(-6, 6, X.shape[1])
    actual = build_short_fit().fit(scaled, FLAGS).predict_proba(scaled[scaled.columns[::-1]])
    assert actual == pytest.approx(fitted_model.predict_proba(X), abs=0.01)
    assert (pickle.loads(pickle.dumps(fitted_model)).predict(X) == fitted_model.predict(X)).all()


def test_rare_positives_are_found_with_text_and_missing_values():
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"size": rng.normal(size=8000), "shop": rng.choice(list("abcde"), 8000)})
    truth = ((rows["size"].abs() > 1.96) & (rows.shop == "b")).to_numpy()
    rows["noise"] = np.where(rng.random(8000) < 0.3, np.nan, rng.random(8000))
    model = PUClassifier(truth.mean()).fit(rows, truth & (rng.random(8000) < 0.4))
    assert np.mean(model.predict(rows) != truth) < truth.mean() / 2
    with pytest.warns(UserWarning, match="'shop' that training never saw"):
        assert model.predict_proba(rows.assign(shop="new")).shape == (8000, 2)


def test_uninformative_labels_warn_and_predict_no_positive():
    flags = np.arange(len(X)) % 12 == 0
    with pytest.warns(PriorWarning, match="has no information"):
        model = build_short_fit(None).fit(X, flags)
    assert model.prior_ == pytest.approx(flags.mean())
    assert not model.predict(X).any()


def test_grid_search_needs_no_negative_labels():
    pipeline = make_pipeline(StandardScaler(), PUClassifier(PRIOR, learner=LogisticRegression()))
    strengths = {"puclassifier__learner__alpha": [10, 1]}
    scoring = {"auc": pu_scorer(), "accuracy": pu_scorer("accuracy", PRIOR)}
    search = GridSearchCV(pipeline, strengths, scoring=scoring, refit="auc", cv=2).fit(X, FLAGS)
    assert search.cv_results_["mean_test_accuracy"].min() > 0.8
    assert roc_auc_score(TRUTH, search.predict_proba(X)[:, 1]) > 0.95


def test_learner_receives_non_negative_weights():
    class WeightCheckingTrees(HistGradientBoostingClassifier):
        def fit(self, X, y, sample_weight):
            assert sample_weight.min() >= 0
            return super().fit(X, y, sample_weight)

    model = PUClassifier(PRIOR, learner=WeightCheckingTrees(max_iter=10, max_bins=15)).fit(X, FLAGS)
    assert np.mean(model.predict(X) != TRUTH) < 0.2
    assert model.predict_proba(X)[:, 1].mean() == pytest.approx(PRIOR, abs=0.05)


@pytest.mark.parametrize("learner", [None, LogisticRegression()])
def test_shift_classifier_is_calibrated_for_the_target(learner):
    rng = np.random.default_rng(0)
    noise, is_south = rng.normal(size=(3000, 2)), rng.random(3000) < 0.2
    labels = rng.random(3000) < np.where(is_south, 0.9, 0.2)
    parameters = {"learner": learner} if learner else {"max_steps": 50}
    by_strata = ShiftClassifier({"north": 30, "south": 70}, **parameters)
    by_strata.fit(noise, labels, np.where(is_south, "south", "north"))
    by_class = ShiftClassifier({False: 0.31, True: 0.69}, **parameters).fit(noise, labels)
    for model in (by_strata, by_class):
        assert model.predict_proba(noise)[:, 1].mean() == pytest.approx(0.69, abs=0.02)
        assert model.estimates_["error"].low < 0.31 < model.estimates_["error"].high
    assert by_class.score(noise, labels) == pytest.approx(0.69, abs=0.01)


def test_shift_classifier_with_three_classes():
    rows, labels = load_wine(return_X_y=True)
    model = ShiftClassifier({0: 1, 1: 1, 2: 8}, max_steps=60).fit(rows[::2], labels[::2])
    assert model.score(rows[1::2], labels[1::2]) > 0.93


@pytest.mark.parametrize("classifier_class", [PUClassifier, ShiftClassifier])
def test_docstring_covers_parameters_and_fitted_attributes(classifier_class):
    model = classifier_class(learner=LogisticRegression(), folds=2).fit(X, TRUTH)
    public_names = {name for name in vars(model) if not name.startswith("_")}
    assert set(re.findall(r"^    (\w+):", inspect.getdoc(model), re.MULTILINE)) == public_names


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (PUClassifier(0), "proportion of positives in the whole population"),
        (PUClassifier(30), "write 0.3"),
        (PUClassifier(0.01), "already labelled positive"),
        (PUClassifier("a lot"), "Give a number"),
        (build_short_fit(folds=1), "folds is 1"),
        (build_short_fit(rule="best"), "should be"),
        (build_short_fit(learner=LogisticRegression()), "max_steps applies only to werm's network"),
        (PUClassifier(PRIOR, learner=KNeighborsClassifier()), "takes no sample_weight"),
        (ShiftClassifier({True: 1}), "no proportion for the class False"),
    ],
)
def test_invalid_parameters_are_rejected(model, message):
    with pytest.raises(WermError, match=message):
        model.fit(X, FLAGS)
