import json
import shutil
import sys
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from safetensors.torch import save_file

from werm.cli import main
from werm.data.datasets import digits, image_folder, table
from werm.data.features import Columns
from werm.models.dense import mlp
from werm.models.ensemble import Ensemble
from werm.runs.store import RunRecord, RunStore
from werm.runs.tensor_files import save_weights
from werm.training.stack import build_seeded_model
from werm.utils.config import load_option

pytestmark = pytest.mark.slow
FORMAT_1_RUNS = Path(__file__).parents[1] / "experiments/stored/format-1/runs"


def store_run(root, dataset, features, is_ensemble=False, **settings):
    """Store a run with an untrained model. Return its directory and its training rows' scores."""
    features_name = "columns" if dataset.is_table else "resnet50"
    settings = {
        "features": features_name,
        "loss": "logistic",
        "model": "mlp6",
        "model.width": 5,
    } | settings
    settings |= {"validation": "folds"} if is_ensemble else {}
    output_count = len(dataset.classes) if settings["loss"] == "cross_entropy" else 1
    build = partial(mlp, features.shape, output_count, width=5, depth=4, batch_norm=True)
    model = (
        Ensemble([build_seeded_model(build, 0), build_seeded_model(build, 1)], output_count)
        if is_ensemble
        else build_seeded_model(build, 0)
    )
    if is_ensemble:
        model.scale.fill_(3)
    store = RunStore(root)
    record = RunRecord("r", "finished", settings, "", "", {}, {}, dataset.classes, features.shape)
    groups = {
        group: load_option(group, settings[group], None) for group in ("features", "loss", "model")
    }
    store.save_config("r", groups | {"dataset": {"path": str(root / "orders.csv")}})
    features.save(store.get_run_directory("r"))
    features.prepare(lambda task: task(0, 1))
    inputs = torch.from_numpy(features.load()[0]).float()
    with torch.no_grad():
        # Centred, so that several classes are predicted.
        (model.shift if is_ensemble else model[-1].bias).sub_(model.eval()(inputs).mean(0))
        save_weights(store.get_run_directory("r"), model.state_dict())
        store.save_record(record)
        return store.get_run_directory("r"), model(inputs)


@pytest.fixture(scope="module")
def orders(tmp_path_factory):
    root, rng, row_count = tmp_path_factory.mktemp("orders"), np.random.default_rng(0), 60
    rows = pd.DataFrame(
        {
            "id": [f"{i:03}" for i in range(row_count)],
            "amount": [
                f"{value:.2f}" if value > 1 else "NA" for value in rng.gamma(2, size=row_count)
            ],
            "day": rng.choice(["2024-01-01", "2024-03-05", ""], row_count),
            "town": rng.choice(["Oslo", "=Rome, IT", ""], row_count),
            "fraud": rng.choice(["=yes", "ok"], row_count),
            "grade": rng.choice(["a", "b", "c"], row_count),
            "items": rng.choice(["1", "2", "5"], row_count),
        }
    )
    path = root / "orders.csv"
    rows.to_csv(path, index=False)
    dataset = table.load_table(root, path=str(path), label="fraud", positive="=yes")
    run, scores = store_run(root, dataset, Columns(dataset, root))
    return SimpleNamespace(rows=rows, path=path, dataset=dataset, run=run, scores=scores[:, 0])


@pytest.fixture
def run_predict(tmp_path, capsys):
    def run_command(directory, source, *arguments, output=tmp_path / "out.csv", **csv_options):
        status = main(["predict", str(directory), str(source), "-o", str(output), *arguments])
        out, err = capsys.readouterr()
        rows = None if status else pd.read_csv(output, dtype=str, na_filter=False, **csv_options)
        return SimpleNamespace(status=status, out=out, err=err, rows=rows)

    return run_command


@pytest.fixture
def copy_run(orders, tmp_path):
    """Copy the run, replacing `old` with `new` in its config and updating its settings."""

    def copy(old="", new="", **settings):
        directory = shutil.copytree(orders.run, tmp_path / "moved", dirs_exist_ok=True)
        (directory / "config.yaml").write_text(
            (directory / "config.yaml").read_text().replace(old, new)
        )
        record = json.loads((directory / "run.json").read_text())
        record.pop("checksums", None)
        record["settings"] |= settings
        (directory / "run.json").write_text(json.dumps(record))
        return directory

    return copy


def test_training_file_reproduces_training_scores(orders, run_predict, copy_run):
    result = run_predict(copy_run(), orders.path)
    pd.testing.assert_frame_equal(result.rows.iloc[:, :-2], orders.rows)
    np.testing.assert_allclose(result.rows.probability.astype(float), orders.scores.sigmoid(), 1e-5)
    assert result.rows.prediction.tolist() == np.where(orders.scores > 0, "'=yes", "ok").tolist()
    assert result.rows.prediction.nunique() == 2
    assert "probability is that of the class '=yes'" in result.out


@pytest.mark.cuda
def test_gpu_gives_the_same_scores(orders, run_predict):
    probabilities = run_predict(orders.run, orders.path).rows.probability.astype(float)
    np.testing.assert_allclose(probabilities, orders.scores.sigmoid(), 1e-4)


def test_input_can_have_another_dialect_and_column_order(orders, run_predict, tmp_path):
    rows = orders.rows[["grade", "town", "day", "items", "amount"]].assign(prediction="old")
    rows["amount"] = rows.amount.str.replace(".", ",")
    rows.loc[0, ["town", "items"]] = "Paris", ""
    rows.rename(columns=str.upper).to_csv(tmp_path / "new.csv", sep=";", index=False)
    result = run_predict(orders.run, tmp_path / "new.csv", sep=";")
    assert list(result.rows)[-3:] == ["PREDICTION", "prediction_2", "probability"]
    probabilities = result.rows.probability.str.replace(",", ".").astype(float)
    np.testing.assert_allclose(probabilities[1:], orders.scores.sigmoid()[1:], 1e-5)
    assert "1 of 60 rows (1.7%) have no 'items'" in result.err
    assert "1 of 60 rows (1.7%) have a value of 'town' that training never saw" in result.err


def test_column_outside_its_training_range_is_reported(orders, run_predict, tmp_path):
    assert "training range" not in run_predict(orders.run, orders.path).err
    orders.rows.assign(items=orders.rows["items"] + "00").to_csv(tmp_path / "new.csv", index=False)
    expected = "60 of 60 rows (100.0%) have a value of 'items' outside its training range, 1 to 5."
    assert expected in run_predict(orders.run, tmp_path / "new.csv").err


def test_only_log_odds_become_probabilities(orders, run_predict, tmp_path):
    features = Columns(orders.dataset, tmp_path)
    run, scores = store_run(tmp_path, orders.dataset, features, loss="sigmoid")
    result = run_predict(run, orders.path)
    assert "probability" not in result.rows
    np.testing.assert_allclose(result.rows.score.astype(float), scores[:, 0], atol=1e-5)

    run, scores = store_run(tmp_path, orders.dataset, features, is_ensemble=True, loss="sigmoid")
    probabilities = run_predict(run, orders.path).rows.probability.astype(float)
    np.testing.assert_allclose(probabilities, scores[:, 0].sigmoid(), 1e-5)


def test_bad_input_preserves_the_previous_output(orders, run_predict, tmp_path):
    source, output = tmp_path / "new.csv", tmp_path / "out.csv"
    output.write_text("earlier")
    for rows, message in (
        (orders.rows.rename(columns={"amount": "amounts"}), "Did you mean amounts"),
        (orders.rows.assign(amount=["1"] * 59 + ["lots"]), "line 61: amount is 'lots'"),
    ):
        rows.to_csv(source, index=False)
        assert message in run_predict(orders.run, source).err
    for input_path in (source, orders.path):
        assert "would overwrite the input" in run_predict(orders.run, source, output=input_path).err
    assert "is a directory" in run_predict(orders.run, tmp_path).err
    assert "holds no run" in run_predict(tmp_path, source).err
    assert "status interrupted" in run_predict(FORMAT_1_RUNS / "49389e74633b0109", source).err
    assert output.read_text() == "earlier"


@pytest.mark.parametrize("name", ["run.json", "config.yaml", "weights.safetensors", "columns.json"])
def test_damaged_file_error_names_the_file(orders, run_predict, copy_run, name):
    directory = copy_run()
    (directory / name).write_text("{")
    assert f"{name} is" in run_predict(directory, orders.path).err


def test_missing_weights_error_names_the_file(orders, run_predict, copy_run):
    ((directory := copy_run()) / "weights.safetensors").unlink()
    assert "weights.safetensors is missing" in run_predict(directory, orders.path).err


def test_code_is_imported_only_from_trusted_configs(orders, run_predict, copy_run, write_plugin):
    config_options = write_plugin(
        {
            "nets.py": "from werm.models.dense import mlp",
            "model/mine.yaml": "defaults: [mlp6, _self_]\n_target_: nets.mlp",
        }
    )
    target = "werm.models.dense.mlp", "nets.mlp"
    assert "imports nothing" in run_predict(copy_run(*target), orders.path).err
    assert (
        "imports nothing" in run_predict(copy_run(**{"loss.function": "nets.mlp"}), orders.path).err
    )
    assert "--config-dir" in run_predict(copy_run(*target, model="mine"), orders.path).err
    assert "nets" not in sys.modules
    probabilities = run_predict(
        copy_run(*target, model="mine"), orders.path, *config_options
    ).rows.probability
    np.testing.assert_allclose(probabilities.astype(float), orders.scores.sigmoid(), 1e-5)


def test_custom_model_can_be_named_blend(orders, run_predict, copy_run, write_plugin):
    config_options = write_plugin({"model/blend.yaml": "defaults: [mlp6, _self_]"})
    rows = run_predict(copy_run(model="blend"), orders.path, *config_options).rows
    np.testing.assert_allclose(rows.probability.astype(float), orders.scores.sigmoid(), 1e-5)


def test_format_1_run_reproduces_its_test_error(run_predict, tmp_path):
    test, run = (
        digits.load_digit_images(None, positive=[0, 2, 4, 6, 8]).test,
        FORMAT_1_RUNS / "9a06323400939a44",
    )
    (root := tmp_path / "digits").mkdir()
    for i, pixels in enumerate(test.inputs):
        Image.fromarray(pixels[0]).convert("RGB" if i % 2 else "L").save(root / f"{i:03}.png")
    is_misclassified = (run_predict(run, root).rows.prediction == "positive") != test.labels
    expected = json.loads((run / "run.json").read_text())["metrics"]["test_error"]
    assert is_misclassified.mean() == pytest.approx(expected)
    Image.new("L", (9, 8)).save(root / "wide.png")
    assert "wide.png is 9×8" in run_predict(run, root).err


@pytest.mark.parametrize("transform", [{"transform": "auto"}, {}], ids=["current", "0.4.0"])
def test_backbone_run_predicts_images(run_predict, tmp_path, transform):
    import timm

    from werm.data.backbone import Backbone

    names = ["a/1.png", "a/deep/2.png", "b/3.png", "c/4.png"]
    for i, name in enumerate(names):
        (tmp_path / "photos" / name).parent.mkdir(parents=True, exist_ok=True)
        Image.new("RGB", (20 + i, 30), (60 * i, 9, 200)).save(tmp_path / "photos" / name)
    network = partial(timm.create_model, "test_resnet")
    save_file(build_seeded_model(network, 0).state_dict(), path := tmp_path / "w.safetensors")
    keys = {"model": "test_resnet", "size": 32, "precision": 32} | transform
    dataset = image_folder.load_image_folder(tmp_path, path=str(tmp_path / "photos"))
    # A run that records no transform resized its images.
    features = Backbone(dataset, tmp_path, path=str(path), **{"transform": "resize"} | keys)
    settings = {f"features.{key}": value for key, value in keys.items()}
    run, scores = store_run(tmp_path, dataset, features, loss="cross_entropy", **settings)
    path.unlink()

    rows = run_predict(run, tmp_path / "photos").rows
    probabilities, labels = scores.softmax(1).max(1)
    assert rows.file.tolist() == names
    assert rows.prediction.tolist() == ["abc"[label] for label in labels]
    np.testing.assert_allclose(rows.probability.astype(float), probabilities, 1e-4)
    save_file(build_seeded_model(network, 1).state_dict(), run / "backbone-weights.safetensors")
    assert "backbone-weights.safetensors is damaged" in run_predict(run, tmp_path / "photos").err
