"""The classifiers inside scikit-learn's meta-estimators and a user's program."""

import logging
import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from sklearn import config_context
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

from werm import PUClassifier, ShiftClassifier, WermError, pu_scorer
from werm.training.module import StackModule

pytestmark = pytest.mark.slow
DRAWS = np.random.default_rng(0).random((3, 400))
TRUTH = DRAWS[0] < 0.3
FLAGS = TRUTH & (DRAWS[1] < 0.4)
X = np.random.default_rng(1).normal(size=(400, 2)) + 3 * TRUTH[:, None] * [1, 0]
THREE_CLASSES = np.digitize(X[:, 1], [-0.5, 0.5])


def build_linear(prior=0.3, **parameters):
    return PUClassifier(prior, learner=LogisticRegression(), **parameters)


def compute_network_scores(_=None):
    return PUClassifier(0.3, max_steps=20, folds=2).fit(X, FLAGS).decision_function(X).tolist()


def test_keyboard_interrupt_propagates_to_the_caller(monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(StackModule, "run_optimizer_step", raise_interrupt)
    with pytest.raises(KeyboardInterrupt):
        compute_network_scores()


@pytest.mark.filterwarnings("ignore")
def test_threads_and_inference_mode_give_identical_scores():
    def get_global_state():
        return logging.getLogger("pytorch_lightning").level, torch.backends.cudnn.deterministic

    with torch.inference_mode():
        expected = compute_network_scores()
    before = get_global_state()
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(compute_network_scores, range(6))) == [expected] * 6
    assert get_global_state() == before


def test_tf32_setting_is_preserved(monkeypatch):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(cudnn.rnn, "fp32_precision", "ieee")
    assert np.isfinite(compute_network_scores()).all()
    assert (cudnn.conv.fp32_precision, cudnn.rnn.fp32_precision) == ("tf32", "ieee")


@pytest.mark.cuda
def test_gpu_fit_ignores_default_device_and_stores_model_on_cpu():
    expected = compute_network_scores()
    with torch.device("cuda"):
        assert compute_network_scores() == expected
    assert b"cuda" not in pickle.dumps(PUClassifier(0.3, max_steps=20).fit(X, FLAGS))


def test_failed_refit_leaves_classifier_unfitted():
    model = build_linear().fit(X, FLAGS)
    with pytest.raises(WermError, match="already labelled positive"):
        model.set_params(prior=0.01).fit(9 * X, FLAGS)
    with pytest.raises(NotFittedError):
        model.predict(X)


@pytest.mark.parametrize("classifier_class", [PUClassifier, ShiftClassifier])
def test_nested_pipelines_work_under_metadata_routing(classifier_class):
    learner = make_pipeline(StandardScaler(), LogisticRegression())
    model = make_pipeline(StandardScaler(), classifier_class(learner=learner))
    model[-1].set_params(**{"prior": 0.3} if classifier_class is PUClassifier else {})
    expected = model.fit(X, FLAGS).score(X, FLAGS)
    with config_context(enable_metadata_routing=True):
        assert model.fit(X, FLAGS).score(X, FLAGS) == expected
    is_first_half = np.arange(400) < 200
    weighted = model[-1].score(X, FLAGS, sample_weight=is_first_half)
    assert weighted == pytest.approx(model[-1].score(X[is_first_half], FLAGS[is_first_half]))


def test_scorer_uses_label_options_of_the_classifier():
    scorer = pu_scorer("accuracy", 0.3)
    expected = scorer(build_linear(case_control=True).fit(X, FLAGS), X, FLAGS)
    labels = np.where(FLAGS, 0, np.nan)
    model = make_pipeline(build_linear(positive=0, case_control=True)).fit(X, labels)
    assert model.classes_.tolist() == [0, 1]
    assert scorer(model, X, labels) == pytest.approx(expected)
    assert scorer(build_linear().fit(X, FLAGS), X, FLAGS) != pytest.approx(expected)
    with pytest.raises(WermError, match="The prior is 0"):
        pu_scorer("accuracy", 0)


def test_two_labels_beside_blanks_require_positive():
    labels = np.where(FLAGS, "fraud", np.where(~TRUTH & (DRAWS[2] < 0.08), "ok", ""))
    with pytest.raises(WermError, match="needs a positive class"):
        build_linear().fit(X, labels)
    assert "PNU" in build_linear(positive="fraud").fit(X, labels).assumptions_[0]


def test_single_missing_label_requires_prior():
    with pytest.raises(WermError, match="blank in only 1 rows"):
        build_linear(None).fit(X, np.append(FLAGS[:-1], np.nan))


def test_single_confirmed_negative_is_excluded_from_ranking():
    labels, negative_index = np.where(FLAGS, 1, np.nan), TRUTH.argmin()
    labels[negative_index] = 0
    assert negative_index not in PUClassifier(0.3, max_steps=5).fit(X, labels).ranking_.index


def test_polars_frame_keeps_column_types():
    days = np.datetime64("2024-01-01") + THREE_CLASSES.astype("timedelta64[D]")
    columns = {"size": X[:, 0], "shop": np.where(DRAWS[2] < 0.5, "a", "b"), "day": days}
    model = build_linear().fit(pytest.importorskip("polars").DataFrame(columns), FLAGS)
    assert model.preprocessor_.columns == {"size": "number", "shop": "category", "day": "date"}


def test_one_vs_one_svc_is_supported():
    model = ShiftClassifier(learner=SVC(decision_function_shape="ovo"), folds=2).fit(
        X, THREE_CLASSES
    )
    assert model.score(X, THREE_CLASSES) > 0.9
    with pytest.raises(WermError, match="missing or NaN in 1 rows"):
        model.score(X, np.append(THREE_CLASSES[:-1], np.nan))


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (ShiftClassifier(rule="auc"), "for two classes"),
        (ShiftClassifier({0: 0, 1: 0, 2: 1}), "one class only"),
        (ShiftClassifier(learner=Ridge()), "not a scikit-learn classifier"),
        (ShiftClassifier(learner=SVC), "not a scikit-learn classifier"),
    ],
)
def test_invalid_multiclass_parameters_are_rejected(model, message):
    with pytest.raises(WermError, match=message):
        model.fit(X, THREE_CLASSES)
