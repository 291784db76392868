"""Rerunning a command in an output directory that an earlier release wrote."""

import json
import shutil
import signal
from pathlib import Path

import pandas as pd
import pytest

from werm.experiments.loggers import NullLogger
from werm.runs.store import RunStore

pytestmark = pytest.mark.slow

STORED = Path(__file__).parent / "stored"
RELEASES = ["0.4.0", "0.5.0"]
# The commands of stored/README.md, with the default model of those releases for a table.
COMMANDS = {
    "table": "dataset=table dataset.path=inputs/orders.csv dataset.label=fraud "
    "estimator.prior=0.35 model=gated model.width=4 fit.steps=60 validation.folds=2",
    "folder": "dataset=folder dataset.path=inputs/images features=pixels fit.steps=40 "
    "validation.folds=2 fit.precision=32",
    "sweep": "dataset=digits_even_odd supervision=pu loss=sigmoid model=mlp model.width=3 "
    "estimator=upu,nnpu seed=0,1 fit.steps=40 fit.evaluations=4 fit.stack_size=2 fit.precision=32",
}
ONE_FINISHED_RUN = f"{COMMANDS['sweep']} estimator=upu seed=0"


@pytest.fixture
def copy_sample(tmp_path, monkeypatch):
    """Copy a stored output directory to where `run_train` writes, and return its store."""
    shutil.copytree(STORED / "inputs", tmp_path / "inputs")
    monkeypatch.chdir(tmp_path)
    return lambda name: RunStore(shutil.copytree(STORED / name, tmp_path / "out"))


def read_run_files(store, run_ids):
    paths = (path for run_id in run_ids for path in store.get_run_directory(run_id).iterdir())
    return {path: path.read_bytes() for path in paths}


def list_run_ids(store, status=None):
    return [record.run for record in store.read_records() if status in (None, record.status)]


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize("name", ["table", "folder"])
def test_finished_run_is_not_trained_again(run_train, copy_sample, name, release):
    store = copy_sample(f"{name}-{release}")
    expected = read_run_files(store, list_run_ids(store))
    result = run_train(COMMANDS[name])
    assert result.status == 0, result.err
    assert f"from werm {release}" in result.err
    assert read_run_files(store, list_run_ids(store)) == expected


@pytest.mark.parametrize("release", RELEASES)
def test_checkpoint_resumes_to_the_results_of_its_release(run_train, copy_sample, release):
    store = copy_sample(f"sweep-{release}")
    finished_ids = list_run_ids(store, "finished")
    finished_files = read_run_files(store, finished_ids)
    curves = {run_id: store.read_curve(run_id) for run_id in list_run_ids(store, "interrupted")}
    expected = pd.read_csv(store.root / "resumed-results.csv", index_col="run").sort_index()

    result = run_train(COMMANDS["sweep"])
    assert result.status == 0, result.err
    actual = result.results.set_index("run").sort_index()
    columns = ["status", "test_loss", "train_risk"]
    pd.testing.assert_frame_equal(actual[columns], expected[columns], rtol=1e-4)
    assert read_run_files(store, finished_ids) == finished_files
    assert not list(store.root.glob("checkpoints/*"))
    for run_id, curve in curves.items():
        assert store.read_curve(run_id)[: len(curve)] == curve


def test_resumed_run_is_recognised_after_another_interruption(run_train, copy_sample, monkeypatch):
    store, steps = copy_sample("sweep-0.4.0"), []
    expected_ids = list_run_ids(store)

    def interrupt_at_step_30(_, metrics):
        steps.append(metrics["step"])
        if steps.count(30) == 1:
            signal.raise_signal(signal.SIGINT)

    monkeypatch.setattr(NullLogger, "log_metrics", interrupt_at_step_30)
    assert run_train(COMMANDS["sweep"]).status == 130
    assert run_train(COMMANDS["sweep"]).status == 0
    assert list_run_ids(store) == list_run_ids(store, "finished") == expected_ids
    # Only the records that this release rewrote can identify the runs now.
    for record in store.read_records():
        if "started_by" not in record.environment:
            shutil.rmtree(store.get_run_directory(record.run))
    assert len(run_train(f"{COMMANDS['sweep']} estimator=nnpu").results) == 2


@pytest.mark.parametrize("release", RELEASES)
def test_unstarted_seed_gets_the_id_that_the_release_planned(run_train, copy_sample, release):
    store = copy_sample(f"sweep-{release}")
    [run_id, _] = list_run_ids(store, "finished")
    expected = store.find_record(run_id)
    shutil.rmtree(store.get_run_directory(run_id))
    assert run_train(COMMANDS["sweep"]).status == 0
    assert len(list_run_ids(store)) == 4
    actual = store.find_record(run_id).metrics["test_loss"]
    assert actual == pytest.approx(expected.metrics["test_loss"], rel=1e-4)


@pytest.mark.parametrize(
    "change",
    [
        "fit.lr=0.02",
        "fit.logistic_steps=5",
        "estimator._target_=werm.risk.estimators.pu.build_naive_pu_rewrite",
    ],
)
def test_changed_setting_or_target_trains_a_new_run(run_train, copy_sample, change):
    copy_sample("sweep-0.4.0")
    assert len(run_train(f"{ONE_FINISHED_RUN} {change}").results) == 5


def test_blend_does_not_reuse_the_network_of_a_release(run_train, copy_sample):
    copy_sample("table-0.5.0")
    result = run_train(COMMANDS["table"].replace(" model=gated", ""))
    assert sorted(result.results.model) == ["blend", "gated"]


def test_changed_data_trains_a_new_run(run_train, copy_sample):
    copy_sample("table-0.5.0")
    path = Path("inputs/orders.csv")
    path.write_text("".join(path.read_text().splitlines(keepends=True)[:-1]))
    assert len(run_train(COMMANDS["table"]).results) == 2


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("table-0.5.0", {"environment": {"werm": "0.5.0", "source": "modified"}}),
        ("table-0.5.0", {"environment": {"werm": "0.5.0"}}),
        ("table-0.4.0", {"status": "interrupted"}),
        ("table-0.5.0", {"status": "interrupted", "input_shape": [1]}),
    ],
    ids=["modified source", "custom code", "unfinished with older folds", "older encoder"],
)
def test_run_that_cannot_be_continued_trains_under_a_new_id(run_train, copy_sample, name, change):
    [path] = copy_sample(name).root.glob("runs/*/run.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    result = run_train(COMMANDS["table"])
    assert (result.status, len(result.results)) == (0, 2)


def test_custom_config_may_name_targets_of_a_release(run_train, write_plugin):
    arguments = write_plugin(
        {
            "estimator/copied.yaml": "_target_: werm.risk.estimators.shift.class_shift\ncap: null",
            "bias/copied.yaml": "_target_: werm.data.bias.power_law\ngamma: 0.8\n"
            "size_matched: false",
        }
    )
    line = "estimator=class,copied bias=power_law,copied fit.steps=2 fit.stack_size=1"
    results = run_train(line, *arguments).results
    assert (len(results), results.test_loss.nunique()) == (4, 1)
