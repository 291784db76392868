"""A damaged stored file is named in an error, and never gives a result."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest
import torch

from werm.cli import main
from werm.errors import WermError
from werm.runs.checkpoints import list_checkpoints, save_checkpoint
from werm.runs.store import RunStore, read_record
from werm.training.snapshot import Snapshot

STORED = Path(__file__).parents[1] / "experiments/stored/format-1-table"


def zero_suffix(content):
    return content[:-64] + bytes(64)


def truncate_half(content):
    return content[: len(content) // 2]


def drop_last_line(content):
    return b"".join(content.splitlines(keepends=True)[:-1])


def corrupt_file(path, corrupt):
    path.write_bytes(corrupt(path.read_bytes()))


@pytest.fixture
def old_store(tmp_path):
    """A finished run without checksums."""
    return RunStore(shutil.copytree(STORED, tmp_path / "old"))


@pytest.fixture
def store(old_store):
    """The same run with checksums."""
    [record] = old_store.read_records()
    (old_store.get_run_directory(record.run) / "ranking.csv").write_text("row\n1\n")
    old_store.save_record(record)
    return old_store


def get_run_directory(store):
    return store.get_run_directory(store.read_records()[0].run)


def run_predict(store):
    return main(["predict", str(store.root), f"{store.root}/new.csv", "-o", f"{store.root}/o.csv"])


@pytest.mark.slow
def test_training_records_checksums(run_train):
    store = run_train("dataset=digits fit.steps=2").store
    record = read_record(get_run_directory(store))
    assert record.checksums.keys() == {"config.yaml", "curves.csv", "weights.safetensors"}


@pytest.mark.parametrize("corrupt", [zero_suffix, truncate_half, drop_last_line])
@pytest.mark.parametrize(
    "name", ["weights.safetensors", "config.yaml", "columns.json", "preparation.skops"]
)
def test_predict_names_damaged_file(store, capsys, name, corrupt):
    corrupt_file(get_run_directory(store) / name, corrupt)
    assert run_predict(store) == 2
    assert f"{name} is damaged" in capsys.readouterr().err
    assert not (store.root / "o.csv").exists()


@pytest.mark.parametrize("corrupt", [zero_suffix, truncate_half, drop_last_line])
def test_report_names_damaged_curve(store, capsys, corrupt):
    corrupt_file(get_run_directory(store) / "curves.csv", corrupt)
    assert main(["report", str(store.root)]) == 2
    assert "curves.csv is damaged" in capsys.readouterr().err


def test_predict_ignores_ranking_curve_and_line_endings(store):
    directory = get_run_directory(store)
    (directory / "ranking.csv").unlink()
    (directory / "curves.csv").write_text("")
    corrupt_file(directory / "config.yaml", lambda content: content.replace(b"\n", b"\r\n"))
    assert run_predict(store) == 0


@pytest.mark.parametrize("proportion", [0, 0.1, 0.3, 0.5, 0.7, 0.9])
def test_truncation_is_detected_without_checksums(old_store, capsys, proportion):
    directory = get_run_directory(old_store)
    for name in ("config.yaml", "curves.csv"):
        corrupt_file(directory / name, lambda content: content[: int(proportion * len(content))])
    assert run_predict(old_store) == 2
    assert "config.yaml is damaged" in capsys.readouterr().err
    with pytest.raises(WermError, match=r"curves\.csv is damaged"):
        old_store.read_curve(directory.name)


def test_interrupted_run_may_rewrite_its_curve(old_store):
    record = replace(old_store.read_records()[0], status="interrupted", metrics={})
    old_store.save_record(record)
    old_store.save_curve(record.run, [{"step": 1}])
    assert old_store.read_curve(record.run) == [{"step": 1}]


def test_damaged_checkpoint_is_not_resumed(tmp_path):
    store, tensors = RunStore(tmp_path), {"weight": torch.ones(8, 8), "count": torch.tensor(3)}
    save_checkpoint(store, {"run": Snapshot(5, [{"step": 5}], tensors)})
    [checkpoint] = list_checkpoints(store)
    assert checkpoint.load(["run"])[0].tensors["weight"].sum() == 64
    corrupt_file(checkpoint.path, zero_suffix)
    with pytest.raises(WermError, match=f"{checkpoint.path.name} is damaged"):
        checkpoint.load(["run"])
