import datetime
import json
import os
import pickle
import re
from decimal import Decimal
from pathlib import Path
from zipfile import ZipFile

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.sparse import csr_array
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import werm
from werm import PUClassifier, ShiftClassifier, WermError, load_model, save_model
from werm.classifiers.archive import read_content, write_content
from werm.migrations import load_pickle

STORED = Path(__file__).parents[1] / "experiments/stored"
MODEL_FILE = "werm-model.zip"
ROW_COUNT = 120
RNG = np.random.default_rng(0)
CLASSES = (RNG.random(ROW_COUNT) < 0.4).astype(int)
PU_LABELS = CLASSES * (RNG.random(ROW_COUNT) < 0.6)
NUMBERS = RNG.normal(size=(ROW_COUNT, 3)) + 2 * CLASSES[:, None]
TABLE = pd.DataFrame(NUMBERS, [f"row {index}" for index in range(ROW_COUNT)], ["a", "b", "c"])
TABLE["region"] = RNG.choice(["north", "south", None], ROW_COUNT)


class Subclass(ShiftClassifier):
    pass


@pytest.fixture
def classifier():
    """A fitted classifier with a network, which saves without skops."""
    return load_pickle(STORED / "classifiers-0.5.0/pu.pickle")


def save_and_load(classifier, directory):
    save_model(classifier, directory)
    return load_model(directory)


def assert_same_classifier(actual, expected, X):
    assert type(actual) is type(expected)
    assert vars(actual).keys() == vars(expected).keys()
    assert repr(actual) == repr(expected)
    np.testing.assert_array_equal(actual.predict_proba(X), expected.predict_proba(X), strict=True)
    np.testing.assert_array_equal(actual.predict(X), expected.predict(X), strict=True)
    assert (actual.estimates_, actual.assumptions_) == (expected.estimates_, expected.assumptions_)
    if isinstance(expected, PUClassifier):
        pd.testing.assert_frame_equal(actual.ranking_, expected.ranking_)
        pd.testing.assert_frame_equal(actual.sensitivity_, expected.sensitivity_)
        assert actual.expected_finds(10) == expected.expected_finds(10)
        assert (actual.prior_, actual.positive_) == (expected.prior_, expected.positive_)
    else:
        np.testing.assert_array_equal(actual.weights_, expected.weights_)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("estimator", "X", "y"),
    [
        (PUClassifier(0.4, max_steps=20), TABLE, PU_LABELS),
        (PUClassifier(learner=LogisticRegression()), NUMBERS, PU_LABELS == 1),
        (PUClassifier(0.4, learner=HistGradientBoostingClassifier(max_iter=3)), TABLE, PU_LABELS),
        (PUClassifier(0.4, learner=LogisticRegression()), csr_array(NUMBERS), PU_LABELS),
        (ShiftClassifier(max_steps=20), TABLE, np.array(["x", "y", "z"])[CLASSES + PU_LABELS]),
        (ShiftClassifier(pd.Series([1, 3]), learner=RandomForestClassifier(2)), TABLE, CLASSES),
        (
            ShiftClassifier(learner=GridSearchCV(LogisticRegression(), {"tol": [1, 0.1]}, cv=2)),
            TABLE,
            CLASSES,
        ),
    ],
)
def test_saved_and_pickled_classifiers_equal_the_original(estimator, X, y, tmp_path):
    fitted = estimator.set_params(folds=2).fit(X, y)
    assert_same_classifier(save_and_load(fitted, tmp_path / "new/model"), fitted, X)
    assert_same_classifier(pickle.loads(pickle.dumps(fitted)), fitted, X)


@pytest.mark.slow
def test_stored_state_names_no_internal_class(classifier, tmp_path):
    classifier.prior = werm.estimate_prior(NUMBERS, PU_LABELS)
    assert save_and_load(classifier, tmp_path).prior == classifier.prior
    with ZipFile(tmp_path / MODEL_FILE) as archive:
        assert not any(re.search(rb"werm\.\w", archive.read(name)) for name in archive.namelist())
    modules = re.findall(rb"c((?:werm|torch)[\w.]*)\n", pickle.dumps(classifier, protocol=0))
    assert modules == [b"werm.classifiers.pu"]


def test_pickle_keeps_an_unfitted_subclass_and_its_attributes():
    original = Subclass({"a": 1}, folds=3)
    original.note = "custom"
    copy = pickle.loads(pickle.dumps(original))
    assert (type(copy), vars(copy)) == (Subclass, vars(original))


@pytest.mark.filterwarnings("error")
def test_memory_mapped_classifier_predicts(classifier, tmp_path):
    joblib.dump(classifier, tmp_path / "model.joblib")
    rows = pd.read_csv(STORED / "inputs/orders.csv").drop(columns="fraud")
    mapped = joblib.load(tmp_path / "model.joblib", mmap_mode="r")
    np.testing.assert_array_equal(mapped.predict_proba(rows), classifier.predict_proba(rows))


def test_loading_leaves_the_global_rng_unchanged(classifier, tmp_path):
    state = torch.get_rng_state()
    save_and_load(classifier, tmp_path)
    assert torch.get_rng_state().equal(state)


@pytest.mark.parametrize(
    "index",
    [
        pd.RangeIndex(2, name="row"),
        pd.Index(["=a", None]),
        pd.Index([1, None], dtype="Int64"),
        pd.Index([(1, "a"), 2.5], tupleize_cols=False),
        pd.Index([datetime.date(2024, 1, 31), Decimal("1.10")]),
        pd.Index([np.float32(0.1), np.datetime64("2024-01-31T01", "ns")], dtype=object),
        pd.DatetimeIndex(["2024-01-31", None]),
        pd.DatetimeIndex(["2024-01-31", "2024-07-31"], tz="Europe/Oslo"),
        pd.PeriodIndex(["2024-01", "2024-02"], freq="M"),
        pd.CategoricalIndex(["b", "a"], ["b", "c", "a"], ordered=True),
        pd.interval_range(0, 2),
        pd.MultiIndex.from_tuples([(1, "a"), (2, "b")], names=["id", "shop"]),
    ],
)
def test_archive_keeps_a_data_frame_index(index, tmp_path):
    expected = pd.DataFrame({"rank": [1, 2], "probability": np.float32([0.1, np.nan])}, index)
    with ZipFile(tmp_path / "archive.zip", "w") as archive:
        write_content(archive, expected)
    with ZipFile(tmp_path / "archive.zip") as archive:
        pd.testing.assert_frame_equal(read_content(archive), expected)


def test_saving_replaces_a_model_and_keeps_other_files(classifier, tmp_path):
    save_model(classifier, tmp_path)
    (tmp_path / "notes.txt").write_text("kept")
    assert save_and_load(classifier.set_params(folds=7), tmp_path).folds == 7
    assert sorted(path.name for path in tmp_path.iterdir()) == ["notes.txt", MODEL_FILE]


@pytest.mark.parametrize("name", [".", "notes.txt"])
def test_saving_over_other_files_is_an_error(classifier, tmp_path, name):
    (tmp_path / "notes.txt").write_text("kept")
    with pytest.raises(WermError, match="is not a saved model"):
        save_model(classifier, tmp_path / name)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["kept"]


def test_failed_save_keeps_the_earlier_model(classifier, tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    save_model(classifier, tmp_path)
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        save_model(classifier.set_params(folds=7), tmp_path)
    assert load_model(tmp_path).folds == 2


@pytest.mark.parametrize(
    ("estimator", "error", "message"),
    [
        (PUClassifier(), NotFittedError, "not fitted"),
        (Subclass(), WermError, "type Subclass"),
        (make_pipeline(PUClassifier()), WermError, "type Pipeline"),
    ],
)
def test_unsupported_estimator_is_an_error(estimator, error, message, tmp_path):
    with pytest.raises(error, match=message):
        save_model(estimator, tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.mark.slow
def test_custom_code_loads_only_if_trusted(tmp_path):
    learner = make_pipeline(FunctionTransformer(np.flip, kw_args={"axis": 1}), LogisticRegression())
    fitted = ShiftClassifier(learner=learner, folds=2).fit(NUMBERS, CLASSES)
    with pytest.raises(WermError, match=re.escape("trusted=['numpy.flip']")):
        save_and_load(fitted, tmp_path)
    assert_same_classifier(load_model(tmp_path, trusted=["numpy.flip"]), fitted, NUMBERS)


@pytest.mark.slow
def test_learner_that_could_not_be_loaded_is_not_saved(classifier, tmp_path):
    classifier.learner = make_pipeline(FunctionTransformer(lambda X: X), LogisticRegression())
    with pytest.raises(WermError, match="Use pickle"):
        save_model(classifier, tmp_path / "model")
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    "damage",
    [lambda _: b"", lambda data: data[:-100], lambda data: data[:900] + b"????" + data[904:]],
)
def test_damaged_model_is_an_error(classifier, tmp_path, damage):
    save_model(classifier, tmp_path)
    (tmp_path / MODEL_FILE).write_bytes(damage((tmp_path / MODEL_FILE).read_bytes()))
    with pytest.raises(WermError, match=f"{MODEL_FILE} is damaged"):
        load_model(tmp_path)


def test_later_format_is_an_error(classifier, tmp_path):
    with ZipFile(tmp_path / MODEL_FILE, "w") as archive:
        archive.writestr("header.json", json.dumps({"format": 99}))
    with pytest.raises(WermError, match=r"model format 99.*Upgrade werm"):
        load_model(tmp_path)
    with pytest.raises(WermError, match=r"model format 99.*Upgrade werm"):
        PUClassifier().__setstate__(classifier.__getstate__() | {"format": 99})


@pytest.mark.parametrize("name", ["missing", "inputs", "classifiers-0.5.0/pu.pickle"])
def test_path_without_a_model_is_an_error(name):
    with pytest.raises(WermError, match=f"is not a directory with {MODEL_FILE}"):
        load_model(STORED / name)


def test_run_on_pixels_takes_an_array():
    directory = next((STORED / "sweep-0.5.0").glob("runs/*/weights.safetensors")).parent
    expected = pd.read_csv(STORED / "sweep-0.5.0/predicted.csv", dtype={"run": str})
    expected = expected[expected.run == directory.name]
    images = [Image.open(STORED / "inputs/new-images" / name) for name in expected.file]
    pixels = np.array([image.convert("L") for image in images])[:, None] / 255
    model = load_model(directory)
    np.testing.assert_allclose(model.decision_function(pixels), expected.score, atol=1e-5)
    assert model.predict(pixels).tolist() == expected.prediction.tolist()
    with pytest.raises(WermError, match="loss=sigmoid"):
        model.predict_proba(pixels)
    with pytest.raises(WermError, match=re.escape("(4, 8, 8), and the run takes (rows, 1, 8, 8)")):
        model.predict(pixels[:, 0])
    with pytest.raises(WermError, match="use werm predict"):
        model.predict(STORED / "inputs/new-images")
