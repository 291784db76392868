"""The wandb logger, with the real client in offline mode, checked through its files."""

import json
import os
import signal
import struct
import subprocess
import sys
from collections import defaultdict
from types import SimpleNamespace

import pytest

from werm.cli import main
from werm.experiments.loggers import WandbLogger
from werm.runs.store import RunStore
from werm.utils import process

pytestmark = pytest.mark.slow

BLOCK_SIZE = 32768


@pytest.fixture(scope="module")
def wandb(tmp_path_factory):
    """The client, with no login and none of the current user's settings."""
    with pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(("WANDB_", "XDG_", "NETRC"))]:
            patch.delenv(name)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        patch.setenv("WANDB_ERROR_REPORTING", "false")
        patch.setenv("WANDB_BASE_URL", "http://127.0.0.1:9")
        import wandb

        yield wandb
        wandb.teardown()


def train_digits(directory, *overrides):
    fixed = ["fit.steps=20", "fit.evaluations=5", "logger=wandb", f"output_dir={directory}"]
    return main(["train", "dataset=digits", *fixed, *overrides])


def iterate_wandb_records(path):
    """A .wandb file is a LevelDB log of protocol buffers, after a header of seven bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    data, offset, payload = path.read_bytes(), 7, b""
    while offset < len(data):
        if BLOCK_SIZE - offset % BLOCK_SIZE < 7:
            offset += BLOCK_SIZE - offset % BLOCK_SIZE
            continue
        _, length, fragment_type = struct.unpack_from("<IHB", data, offset)
        payload += data[offset + 7 : offset + 7 + length]
        offset += 7 + length
        if fragment_type in (1, 4):
            yield Record.FromString(payload)
            payload = b""


def parse_items(items):
    return {item.key or item.nested_key[0]: json.loads(item.value_json) for item in items}


def read_offline_runs(directory):
    """Return what `wandb sync` would upload, by werm's run id."""
    runs = {}
    for path in directory.glob("wandb/offline-run-*/*.wandb"):
        by_type = defaultdict(list)
        for record in iterate_wandb_records(path):
            record_type = record.WhichOneof("record_type")
            by_type[record_type].append(getattr(record, record_type))
        run = SimpleNamespace(
            header=by_type["run"][0],
            config=parse_items(by_type["run"][0].config.update),
            points=[parse_items(point.item) for point in by_type["history"]],
            summary=parse_items(item for summary in by_type["summary"] for item in summary.update),
            exit_code=by_type["exit"][0].exit_code,
        )
        assert run.config["run"] not in runs
        runs[run.config["run"]] = run
    return runs


def get_curve(run):
    return [{key: v for key, v in point.items() if key[0] != "_"} for point in run.points]


def test_each_stack_member_is_a_wandb_run(wandb, tmp_path, capsys):
    sweep = ["bias=power_law", "bias.gamma=0.5,0.9", "estimator=uniform,class", "logger.project=p"]
    assert train_digits(tmp_path, *sweep, "logger.entity=lab") == 0

    store, runs = RunStore(tmp_path), read_offline_runs(tmp_path)
    assert sorted(run.header.display_name for run in runs.values()) == [
        f"{estimator} bias.gamma={gamma} seed=0"
        for estimator in ("class", "uniform")
        for gamma in (0.5, 0.9)
    ]
    assert len({run.header.run_group for run in runs.values()} - {""}) == 1
    for record in store.read_records():
        run = runs[record.run]
        assert len(record.stack) > 1
        assert (run.header.project, run.header.entity) == ("p", "lab")
        assert record.settings.items() <= run.config.items()
        assert get_curve(run) == store.read_curve(record.run)
        assert record.metrics.items() <= run.summary.items()
        assert (run.summary["status"], run.exit_code) == ("finished", 0)
    assert capsys.readouterr().err.count("wandb has no login, and is offline") == 1


def test_diverged_run_is_marked_failed(wandb, tmp_path):
    assert train_digits(tmp_path, "logger.mode=offline", "fit.optimizer=sgd", "fit.lr=1e30") == 1
    (run,) = read_offline_runs(tmp_path).values()
    assert (run.summary["status"], run.exit_code) == ("failed", 1)
    assert "diverged" in run.summary["error"]


def test_resumed_run_keeps_id_without_duplicate_points(wandb, tmp_path, monkeypatch):
    log_metrics = WandbLogger.log_metrics

    def interrupt(logger, metrics):
        log_metrics(logger, metrics)
        if metrics["step"] == 8:
            signal.raise_signal(signal.SIGINT)

    with monkeypatch.context() as patch:
        patch.setattr(WandbLogger, "log_metrics", interrupt)
        assert train_digits(tmp_path, "logger.mode=offline") == 130
    (before,) = read_offline_runs(tmp_path).values()
    assert (before.summary["status"], before.exit_code) == ("interrupted", 255)
    assert [point["_step"] for point in before.points] == [4, 8]

    assert train_digits(tmp_path, "logger.mode=offline") == 0
    (after,) = read_offline_runs(tmp_path).values()
    assert after.header.run_id == before.header.run_id
    assert [point["_step"] for point in after.points] == [4, 8, 12, 16, 20]
    assert after.summary["status"] == "finished"


def test_uploaded_points_are_not_sent_again(wandb, tmp_path, monkeypatch):
    init = wandb.init

    def resume(**arguments):
        run = init(**arguments)
        run.summary["step"] = 8
        return run

    monkeypatch.setattr(wandb, "init", resume)
    assert train_digits(tmp_path, "logger.mode=offline") == 0
    (run,) = read_offline_runs(tmp_path).values()
    assert [point["_step"] for point in run.points] == [12, 16, 20]


@pytest.mark.parametrize("call", ["login", "init", "Run.log", "Run.finish"])
def test_wandb_failure_warns_once_and_training_finishes(wandb, tmp_path, monkeypatch, capsys, call):
    def fail(*_, **__):
        raise OSError("simulated failure")

    monkeypatch.setattr(f"wandb.{call}", fail)
    assert train_digits(tmp_path, "seed=0,1") == 0
    assert [record.status for record in RunStore(tmp_path).read_records()] == ["finished"] * 2
    assert capsys.readouterr().err.count("simulated failure") == 1


def test_environment_sets_mode_and_project(wandb, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_PROJECT", "inherited")
    assert train_digits(tmp_path) == 0
    [run] = read_offline_runs(tmp_path).values()
    assert run.header.project == "inherited"
    assert "wandb is offline" in capsys.readouterr().err


def test_disabled_mode_logs_nothing(wandb, tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "disabled")
    assert train_digits(tmp_path) == 0
    assert not list(tmp_path.rglob("wandb*"))


def test_long_names_are_bounded_and_distinct(wandb, tmp_path):
    # Class 0 is repeated, so that the names differ only in the middle.
    choices = [f"[{'0,' * 50}{digit}{',0' * 50}]" for digit in (1, 2)]
    assert (
        train_digits(tmp_path, "logger.mode=offline", f"dataset.positive={','.join(choices)}") == 0
    )
    names = {run.header.display_name for run in read_offline_runs(tmp_path).values()}
    assert [(len(name), name[-6:]) for name in names] == [(128, "seed=0")] * 2


def test_runs_beyond_descriptor_limit_are_buffered(wandb, tmp_path, monkeypatch):
    init, finish, open_counts = wandb.init, wandb.Run.finish, [0]

    def count_init(**arguments):
        open_counts.append(1)
        assert sum(open_counts) <= 2
        return init(**arguments)

    def count_finish(run, exit_code):
        finish(run, exit_code)
        open_counts.append(-1)

    monkeypatch.setattr(wandb, "init", count_init)
    monkeypatch.setattr(wandb.Run, "finish", count_finish)
    sysconf = os.sysconf
    monkeypatch.setattr(os, "sysconf", lambda name: 32 if name == "SC_OPEN_MAX" else sysconf(name))
    assert train_digits(tmp_path, "logger.mode=offline", "seed=range(5)") == 0
    store, runs = RunStore(tmp_path), read_offline_runs(tmp_path)
    assert (len(runs), sum(open_counts)) == (5, 0)
    for run_id, run in runs.items():
        assert get_curve(run) == store.read_curve(run_id)
        assert run.summary["status"] == "finished"


def test_error_reporting_is_turned_off(wandb, tmp_path, monkeypatch):
    is_reporting = []
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "true")
    process.configure_process.cache_clear()
    process.preload_module.cache_clear()
    monkeypatch.setattr(
        wandb, "init", lambda **_: is_reporting.append(wandb.env.error_reporting_enabled())
    )
    assert train_digits(tmp_path, "logger.mode=offline") == 0
    assert is_reporting == [False]


def test_wandb_is_not_imported_by_default(tmp_path):
    arguments = ["train", "dataset=digits", "fit.steps=2", f"output_dir={tmp_path}"]
    code = f"import sys, werm.cli; sys.exit(werm.cli.main({arguments}) or 'wandb' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
    assert not (tmp_path / "wandb").exists()
