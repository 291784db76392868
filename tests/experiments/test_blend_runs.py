"""`werm train` and `werm predict` with model=blend, the default for a table."""

import json
import shutil
import signal
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file, save_file
from sklearn.metrics import roc_auc_score

import werm
from werm.cli import main
from werm.data.datasets.digits import load_digit_images
from werm.experiments.loggers import NullLogger
from werm.experiments.sweep import expand_sweep
from werm.runs.store import BLEND_FILE, FORMAT_VERSION, RunStore

pytestmark = pytest.mark.slow

PRIOR = 0.25


def generate_table(seed, row_count=900):
    """Positives lie in two intervals of a column, which a briefly trained network misses."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(rng.random((row_count, 3)).round(4), columns=["depth", "x", "y"])
    is_positive = table.depth % 0.5 // 0.125 == 1
    return table, is_positive, is_positive & (rng.random(row_count) < 0.5)


TABLE, _, IS_LABELLED = generate_table(0)
TEST_TABLE, IS_TEST_POSITIVE, _ = generate_table(1)


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    directory = tmp_path_factory.mktemp("blend")
    TABLE.assign(ore=np.where(IS_LABELLED, "1", "")).to_csv(directory / "train.csv", index=False)
    TEST_TABLE.assign(ore=IS_TEST_POSITIVE * 1).to_csv(directory / "test.csv", index=False)
    return directory


@pytest.fixture(scope="module")
def line(root):
    return (
        f"dataset=table dataset.path={root}/train.csv dataset.test_path={root}/test.csv "
        f"dataset.label=ore estimator.prior={PRIOR} fit.steps=20 model.width=8"
    )


@pytest.fixture(scope="module")
def store(root, line):
    """A sweep over both models."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("werm.report.build.build_report", lambda store: "")
        assert main(["train", *line.split(), "model=gated,blend", f"output_dir={root}/out"]) == 0
    return RunStore(root / "out")


def find_record(store, model):
    return next(record for record in store.read_records() if record.settings["model"] == model)


def find_directory(store, model):
    return store.get_run_directory(find_record(store, model).run)


def run_predict(directory, root, output, *arguments):
    return main(["predict", str(directory), f"{root}/test.csv", "-o", str(output), *arguments])


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [("", ["blend"]), ("model=gated", ["gated"]), ("validation=folds,none", ["blend", "gated"])],
)
def test_default_model_depends_on_validation(overrides, expected):
    sweep = expand_sweep(["dataset=table", "model.width=3", *overrides.split()])
    assert [config["model"]["name"] for config in sweep.configs] == expected
    assert {config["model"]["width"] for config in sweep.configs} == {3}


def test_explicit_blend_needs_folds(run_train, line):
    assert "needs validation=folds" in run_train(f"{line} model=blend validation=none").err


@pytest.mark.parametrize("model", ["blend", "gated"])
def test_metrics_and_ranking_describe_the_stored_model(store, model):
    metrics, directory = find_record(store, model).metrics, find_directory(store, model)
    probabilities = werm.load_model(directory).predict_proba(TEST_TABLE)[:, 1]
    assert metrics["test_auc"] == pytest.approx(roc_auc_score(IS_TEST_POSITIVE, probabilities))
    assert metrics["test_error"] == pytest.approx(
        np.mean((probabilities > 0.5) != IS_TEST_POSITIVE)
    )

    estimator = werm.PUClassifier(PRIOR, model=model, max_steps=20, width=8)
    estimator.fit(TABLE, IS_LABELLED)
    np.testing.assert_allclose(probabilities, estimator.predict_proba(TEST_TABLE)[:, 1], atol=1e-4)
    assert metrics["validation_auc"] == pytest.approx(estimator.estimates_["auc"].value, abs=1e-4)
    ranking = pd.read_csv(directory / "ranking.csv")
    np.testing.assert_allclose(ranking.probability, estimator.ranking_.probability, atol=1e-4)


def test_sweep_selects_by_the_criterion_of_the_blend(store):
    blend, gated = (find_record(store, model) for model in ("blend", "gated"))
    assert store.read_curve(blend.run) == store.read_curve(gated.run)
    assert blend.metrics["validation_criterion"] < gated.metrics["validation_criterion"] - 0.1
    assert werm.load_model(store.root).directory.name == blend.run


def test_record_has_the_weights_of_the_members(store):
    blend, gated = (find_record(store, model) for model in ("blend", "gated"))
    weights = {k: v for k, v in blend.metrics.items() if k.startswith("member_weight_")}
    assert sum(weights.values()) == pytest.approx(1)
    assert f"boosting {weights['member_weight_boosting']:.0%}" in " ".join(blend.notes)
    assert "blend" not in " ".join(gated.notes)


def test_estimator_that_trees_cannot_express_gives_the_network(run_train, line):
    result = run_train(f"{line} estimator=pu_auc loss=logistic model=gated,blend")
    assert "the network alone" in " ".join(find_record(result.store, "blend").notes)
    assert result.results.test_auc.nunique() == result.results.validation_criterion.nunique() == 1


@pytest.mark.parametrize("model", ["blend", "gated"])
def test_predict_imports_no_training_library(store, root, tmp_path, model):
    code = "import sys; from werm.cli import main; assert not main(); print(*sys.modules)"
    arguments = ["predict", find_directory(store, model), root / "test.csv", "-o", "out.csv"]
    output = subprocess.check_output([sys.executable, "-c", code, *arguments], cwd=tmp_path)
    excluded = {"torch", "sklearn", "lightgbm", "scipy", "pydantic", "hydra", "PIL"}
    # Earlier versions of Python ignore `__lazy_modules__`.
    assert sys.version_info < (3, 15) or not excluded.intersection(output.decode().split())
    expected = werm.load_model(find_directory(store, model)).predict_proba(TEST_TABLE)[:, 1]
    np.testing.assert_allclose(pd.read_csv(tmp_path / "out.csv").probability, expected, 1e-6)


def test_run_has_a_format_that_earlier_releases_reject(store):
    content = json.loads((find_directory(store, "blend") / "run.json").read_text())
    assert content["format"] == FORMAT_VERSION > 3
    assert BLEND_FILE in content["checksums"]


def delete_arrays(path):
    arrays = load_file(path)
    save_file(dict(list(arrays.items())[::2]), path, {"format": str(FORMAT_VERSION)})


@pytest.mark.parametrize("has_checksums", [True, False])
@pytest.mark.parametrize(
    ("corrupt", "expected"),
    [
        (lambda path: path.unlink(), "missing"),
        (lambda path: path.write_bytes(path.read_bytes()[:-8]), "damaged"),
        (delete_arrays, "damaged"),
    ],
)
def test_damaged_blend_is_named(store, root, tmp_path, capsys, corrupt, expected, has_checksums):
    directory = shutil.copytree(find_directory(store, "blend"), tmp_path / "run")
    corrupt(directory / BLEND_FILE)
    if not has_checksums:
        content = json.loads((directory / "run.json").read_text())
        (directory / "run.json").write_text(json.dumps(content | {"checksums": {}}))
    assert run_predict(directory, root, tmp_path / "out.csv") == 2
    assert f"{BLEND_FILE} is {expected}" in capsys.readouterr().err
    assert not (tmp_path / "out.csv").exists()


def test_invalid_device_is_an_error(store, root, tmp_path, capsys):
    assert run_predict(store.root, root, tmp_path / "out.csv", "--device=gpu") == 2
    assert "--device is 'gpu'" in capsys.readouterr().err


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_labelled_table_gives_the_model_of_the_estimators(run_train, tmp_path, task):
    is_regression, path = task == "regression", tmp_path / "train.csv"
    labels = (TABLE.depth % 0.5 + TABLE.x).round(3)
    labels = labels if is_regression else pd.qcut(labels, 3, ["a", "b", "c"]).astype(str)
    TABLE.assign(grade=labels).to_csv(path, index=False)
    line = f"dataset=table dataset.path={path} dataset.label=grade dataset.task={task} fit.steps=20"
    model = werm.load_model(run_train(line).store.root)
    estimator = (werm.ShiftRegressor if is_regression else werm.ShiftClassifier)(max_steps=20)
    method = "predict" if is_regression else "predict_proba"
    expected = getattr(estimator.fit(TABLE, labels), method)(TEST_TABLE)
    np.testing.assert_allclose(getattr(model, method)(TEST_TABLE), expected, atol=1e-4)


def test_interrupted_run_resumes_to_the_same_blend(run_train, store, line, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(NullLogger, "log_metrics", lambda *_: signal.raise_signal(signal.SIGINT))
        patch.setattr("werm.training.module.BaseStackModule.done", False)
        interrupted = run_train(line)
    assert interrupted.status == 130
    assert find_record(interrupted.store, "blend").status == "interrupted"
    resumed = find_record(run_train(line).store, "blend")
    assert resumed.metrics == find_record(store, "blend").metrics


def test_blend_flattens_images(run_train):
    line = "dataset=digits_even_odd model=blend validation=folds validation.folds=2 fit.steps=10"
    result, test = run_train(line), load_digit_images(None, positive=[0, 2, 4, 6, 8]).test
    predictions = werm.load_model(result.store.root).predict(test.inputs / 255)
    error = np.mean((predictions == "positive") != test.labels)
    assert error == pytest.approx(result.results.test_error[0], abs=0.01)
    assert error < 0.1
