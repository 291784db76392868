"""Files stored by earlier releases open and predict as they did. Never regenerate the samples."""

import json
import pickle
import pkgutil
import shutil
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.base import clone

import werm
from werm.cli import main
from werm.data.datasets.digits import load_digit_images
from werm.migrations import RENAMES, load_pickle, resolve_name
from werm.models.dense import mlp
from werm.runs.checkpoints import list_checkpoints
from werm.runs.store import FORMAT_VERSION, RunStore
from werm.runs.tensor_files import load_weights

STORED = Path(__file__).parent / "experiments/stored"
NEW_ORDERS = STORED / "inputs/new-orders.csv"
# {sample: the input of its predicted.csv}
RUN_INPUTS = {
    "format-1-table": STORED / "format-1-table/new.csv",
    "format-2-table": STORED / "format-2-table/new.csv",
    "table-0.4.0": NEW_ORDERS,
    "table-0.5.0": NEW_ORDERS,
    "folder-0.4.0": STORED / "inputs/new-images",
    "folder-0.5.0": STORED / "inputs/new-images",
}
TABLE_SAMPLES = [sample for sample in RUN_INPUTS if "table" in sample]
CLASSIFIER_NAMES = ["pu", "pu-learner", "shift", "shift-learner"]
PICKLES = [
    "classifiers-0.2.0/pu.pickle",
    "joblib-0.4.0/pu.joblib",
    *(f"classifiers-{v}/{name}.pickle" for v in ("0.4.0", "0.5.0") for name in CLASSIFIER_NAMES),
]


@pytest.fixture
def copy_sample(tmp_path):
    return lambda sample: shutil.copytree(STORED / sample, tmp_path / sample)


@pytest.fixture
def format_1_store(copy_sample):
    return RunStore(copy_sample("format-1"))


def find_record(store, status):
    return next(record for record in store.read_records() if record.status == status)


def read_rows(path):
    """Read a table as a user who keeps NA as a region's name does."""
    return pd.read_csv(path, keep_default_na=False, na_values=[""])


def predict_file(run_directory, input_path, tmp_path):
    output_path = tmp_path / "actual.csv"
    assert main(["predict", str(run_directory), str(input_path), "-o", str(output_path)]) == 0
    return pd.read_csv(output_path)


def assert_stored_predictions(classifier, path):
    """Compare with the columns of predicted.csv for the classifier stored at `path`."""
    if path.parent.name == "classifiers-0.4.0":
        rows = read_rows(RUN_INPUTS["format-2-table"])
    else:
        rows = pd.read_csv(NEW_ORDERS)
    expected = pd.read_csv(path.with_name("predicted.csv"))
    probabilities = classifier.predict_proba(rows)[:, 1]
    np.testing.assert_allclose(probabilities, expected[f"{path.stem}-probability"], atol=1e-6)
    assert classifier.predict(rows).tolist() == expected[f"{path.stem}-prediction"].tolist()


@pytest.mark.slow
def test_every_renamed_name_resolves():
    for name in RENAMES:
        assert callable(pkgutil.resolve_name(resolve_name(f"werm.{name}"))), name


@pytest.mark.parametrize(
    "name", ["mine.data.mnist.load", "data.mnist.load", "werm.models.dense.mlp"]
)
def test_other_names_are_unchanged(name):
    assert resolve_name(name) == name


@pytest.mark.slow
@pytest.mark.parametrize("sample", RUN_INPUTS)
def test_run_predictions_are_unchanged(sample, tmp_path):
    actual = predict_file(STORED / sample, RUN_INPUTS[sample], tmp_path)
    pd.testing.assert_frame_equal(actual, pd.read_csv(STORED / sample / "predicted.csv"), atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("sample", ["sweep-0.4.0", "sweep-0.5.0"])
def test_sweep_predictions_are_unchanged(sample, tmp_path):
    expected = pd.read_csv(STORED / sample / "predicted.csv", dtype={"run": str})
    first, second = (path.parent for path in (STORED / sample).glob("runs/*/weights.safetensors"))
    for directory in (first, second):
        actual = predict_file(directory, STORED / "inputs/new-images", tmp_path)
        np.testing.assert_allclose(
            actual.score, expected.score[expected.run == directory.name], atol=1e-5
        )


@pytest.mark.slow
@pytest.mark.parametrize("sample", TABLE_SAMPLES)
def test_loaded_table_run_predicts_as_the_command_did(sample):
    model, rows = werm.load_model(STORED / sample), read_rows(RUN_INPUTS[sample])
    expected = pd.read_csv(STORED / sample / "predicted.csv", dtype={"prediction": str})
    np.testing.assert_allclose(model.predict_proba(rows)[:, 1], expected.probability, atol=1e-5)
    assert model.predict(rows).tolist() == expected.prediction.tolist()


@pytest.mark.slow
@pytest.mark.parametrize("sample", [*RUN_INPUTS, "format-1", "sweep-0.4.0", "sweep-0.5.0"])
def test_report_has_recorded_metrics(sample, copy_sample):
    root = copy_sample(sample)
    assert main(["report", str(root)]) == 0
    assert (root / "report.html").is_file()
    results = pd.read_csv(root / "results.csv", dtype={"run": str}).set_index("run")
    records = [json.loads(path.read_bytes()) for path in root.glob("runs/*/run.json")]
    assert results.status.to_dict() == {record["run"]: record["status"] for record in records}
    for record in records:
        for metric in {"test_error", "validation_auc"}.intersection(record["metrics"]):
            assert results[metric][record["run"]] == pytest.approx(record["metrics"][metric], 1e-5)


def test_format_1_weights_give_recorded_error(format_1_store):
    record = find_record(format_1_store, "finished")
    width = record.settings["model.width"]
    model = mlp(tuple(record.input_shape), len(record.classes), width=width)
    model.load_state_dict(load_weights(format_1_store.get_run_directory(record.run)))
    test = load_digit_images(None, positive=record.settings["dataset.positive"]).test
    is_wrong = model(torch.tensor(test.inputs) / 255).argmax(1).numpy() != test.labels
    assert is_wrong.mean() == pytest.approx(record.metrics["test_error"])
    last_point = format_1_store.read_curve(record.run)[-1]
    assert last_point["test_error"] == pytest.approx(record.metrics["test_error"])


@pytest.mark.slow
def test_format_1_checkpoint_restores(format_1_store, build_stack):
    from werm.training.snapshot import restore_snapshots

    [checkpoint] = list_checkpoints(format_1_store)
    assert checkpoint.members == (find_record(format_1_store, "interrupted").run,)
    module = build_stack(
        "dataset=digits_even_odd supervision=pu estimator=nnpu model=mlp model.width=6"
    )
    restore_snapshots(module, checkpoint.load(list(checkpoint.members)))
    assert module.step == 20
    assert len(module.members[0].curve) == 2
    assert len(module.optimizer.state) == 4


def test_later_run_format_is_an_error(format_1_store):
    path = next(format_1_store.root.glob("runs/*/run.json"))
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": FORMAT_VERSION + 1}))
    with pytest.raises(werm.WermError, match=f"has format {FORMAT_VERSION + 1}"):
        format_1_store.read_records()


@pytest.mark.slow
@pytest.mark.parametrize("name", PICKLES)
def test_pickled_classifier_is_unchanged_and_can_be_saved(name, tmp_path):
    loaded = load_pickle(STORED / name)
    werm.save_model(loaded, tmp_path)
    for classifier in (loaded, werm.load_model(tmp_path), pickle.loads(pickle.dumps(loaded))):
        assert_stored_predictions(classifier, STORED / name)
        assert repr(clone(classifier)) == repr(classifier)
        assert classifier.get_params()["folds"] == 2
        assert classifier.estimates_["error"].low < classifier.estimates_["error"].high


@pytest.mark.parametrize(("release", "expected"), [("0.2.0", 8.270816), ("0.4.0", 4.506818)])
def test_pickled_pu_classifier_keeps_its_ranking(release, expected):
    classifier = load_pickle(STORED / f"classifiers-{release}/pu.pickle")
    assert classifier.expected_finds(10)[0] == pytest.approx(expected)
    assert classifier.ranking_.probability[:10].sum() == pytest.approx(expected, 1e-5)


@pytest.mark.parametrize("compress", [0, 3, "xz"])
def test_load_pickle_opens_current_joblib_files(compress, tmp_path):
    path = STORED / "classifiers-0.5.0/pu.pickle"
    joblib.dump({"model": load_pickle(path)}, tmp_path / "model.joblib", compress)
    assert_stored_predictions(load_pickle(tmp_path / "model.joblib")["model"], path)


@pytest.mark.parametrize("byte_count", [0, 2000])
def test_truncated_pickle_is_an_error(byte_count, tmp_path):
    path = tmp_path / "model.pickle"
    path.write_bytes((STORED / "classifiers-0.5.0/pu.pickle").read_bytes()[:byte_count])
    with pytest.raises(werm.WermError, match=r"model\.pickle is damaged"):
        load_pickle(path)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["pu", "shift-learner"])
def test_model_format_1_predictions_are_unchanged(name):
    path = STORED / "model-format-1" / name
    assert_stored_predictions(werm.load_model(path), path)
    assert_stored_predictions(pickle.loads(path.with_suffix(".pickle").read_bytes()), path)
