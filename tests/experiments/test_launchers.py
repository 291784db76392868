"""Launchers, with real worker processes. Most tasks are closures, so workers skip PyTorch."""

import json
import logging
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import torch

from werm.cli import main
from werm.errors import WermError
from werm.experiments.launchers import local
from werm.experiments.launchers.jobs import Worker
from werm.experiments.launchers.local import LocalLauncher
from werm.experiments.sweep import expand_sweep
from werm.runs.store import RunStore
from werm.utils.config import bind_target
from werm.utils.progress import ProgressBar
from werm.utils.signals import SignalInterrupt, defer_signals

CUSTOM_ESTIMATOR = """
import os, signal
from pathlib import Path
from werm.risk.rewrite import Rewrite

def estimator(observed):
    counts = observed.count_labels()
    return Rewrite(observed.labelled, observed.labels, counts / counts.sum())

if "SUBMITIT_EXECUTOR" in os.environ:
    from werm.experiments.loggers import NullLogger

    def request_requeue(self, metrics):
        marker = Path(__file__).with_name("requeued")
        if metrics["step"] == 8 and not marker.exists():
            marker.touch()
            signal.raise_signal(signal.SIGUSR2)

    NullLogger.log_metrics = request_requeue
"""


def train_digits(directory, *overrides):
    return main(["train", "dataset=digits", "fit.steps=20", f"output_dir={directory}", *overrides])


@pytest.mark.slow
def test_requeued_workers_match_single_process(tmp_path, monkeypatch):
    (tmp_path / "requeued_estimator.py").write_text(CUSTOM_ESTIMATOR)
    (tmp_path / "estimator").mkdir()
    (tmp_path / "estimator/custom.yaml").write_text("_target_: requeued_estimator.estimator")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setenv("PYTHONPATH", str(tmp_path), prepend=os.pathsep)
    sweep = ["--config-dir", str(tmp_path), "estimator=custom", "seed=range(4)", "fit.precision=32"]
    single, parallel = RunStore(tmp_path / "single"), RunStore(tmp_path / "parallel")

    assert train_digits(single.root, *sweep, "launcher.workers=1") == 0
    assert train_digits(parallel.root, *sweep, "launcher.workers=2") == 0

    assert len(parallel.read_records()) == 4
    for single_record, parallel_record in zip(
        single.read_records(), parallel.read_records(), strict=True
    ):
        assert (single_record.run, len(parallel_record.stack)) == (parallel_record.run, 2)
        for expected, actual in zip(
            single.read_curve(single_record.run),
            parallel.read_curve(single_record.run),
            strict=True,
        ):
            assert actual == pytest.approx(expected, abs=1e-4)
    logs = "".join(path.read_text() for path in parallel.root.glob("jobs/*/*.out"))
    assert "Requeued job" in logs
    # The requeued worker started at its two runs' checkpoint.
    assert "| 16/40 [00:00<?" in logs
    assert not list(parallel.root.rglob("*.pkl"))


@pytest.mark.parametrize(
    ("usable", "visible", "workers", "device", "expected"),
    [
        ([0, 2], None, None, "auto", ["0", "2"]),
        ([0, 2], "3,1,GPU-af01", 3, "cuda", ["3", "GPU-af01", "3"]),
        ([0, 1], "4,5", 2, "cuda:1", ["4,5", "4,5"]),
        ([0, 1], None, 2, "cuda:1", ["unset", "unset"]),
    ],
)
@pytest.mark.slow
def test_workers_partition_gpus_and_threads(
    tmp_path, monkeypatch, usable, visible, workers, device, expected
):
    monkeypatch.setattr(local, "list_usable_gpus", lambda: usable)
    monkeypatch.setattr(torch, "get_num_threads", lambda: 6)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    if visible:
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    def build_task(i):
        names = "CUDA_VISIBLE_DEVICES", "OMP_NUM_THREADS"
        return lambda: (tmp_path / str(i)).write_text(
            " ".join(os.getenv(n, "unset") for n in names)
        )

    launcher = LocalLauncher(tmp_path, workers, [device])
    launcher.run([build_task(i) for i in range(launcher.workers)])
    actual = [(tmp_path / str(i)).read_text() for i in range(launcher.workers)]
    assert actual == [f"{gpu} {6 // len(expected)}" for gpu in expected]


@pytest.mark.parametrize(
    ("usable", "device"), [([], "auto"), ([1], "auto"), ([0, 1], "cpu"), ([0, 1], "cuda:1")]
)
def test_single_device_runs_in_process(tmp_path, monkeypatch, usable, device):
    monkeypatch.setattr(local, "list_usable_gpus", lambda: usable)
    processes = []
    LocalLauncher(tmp_path, devices=[device]).run([lambda: processes.append(os.getpid())])
    assert processes == [os.getpid()]


def test_windows_trains_in_process(tmp_path, monkeypatch):
    monkeypatch.setattr(local, "list_usable_gpus", lambda: [0, 1])
    monkeypatch.delattr(signal, "pthread_sigmask")
    assert LocalLauncher(tmp_path).in_process
    with pytest.raises(WermError, match=r"launcher\.workers=2 requires POSIX signals"):
        LocalLauncher(tmp_path, 2)


@pytest.mark.parametrize(
    "error", [WermError("Invalid value."), OSError(28, "No space left", "a/file")]
)
@pytest.mark.slow
def test_error_is_raised_after_other_workers_finish(tmp_path, caplog, error):
    def fail():
        logging.getLogger("werm.task").warning("a warning")
        raise error

    def finish():
        logging.getLogger("werm.task").warning("a warning")
        time.sleep(1)
        (tmp_path / "finished").touch()

    with pytest.raises(type(error)) as raised:
        LocalLauncher(tmp_path, 2).run([fail, finish])
    assert str(raised.value) == str(error)
    assert (tmp_path / "finished").exists()
    assert caplog.messages.count("a warning") == 1


@pytest.mark.parametrize("is_killed", [True, False])
@pytest.mark.slow
def test_crashed_worker_error_names_its_log(tmp_path, is_killed):
    def crash():
        print("final output")
        if is_killed:
            os.kill(os.getpid(), signal.SIGKILL)
        raise RuntimeError

    with pytest.raises(WermError, match="crashed, or was killed") as raised:
        LocalLauncher(tmp_path, 2).run([crash])
    assert "final output" in Path(str(raised.value).split("Its log: ")[1]).read_text()


SLOW_SAVE_SCRIPT = """
import sys, time
from pathlib import Path
from werm.experiments.launchers.local import LocalLauncher
from werm.utils.signals import defer_signals, raise_on_sigterm

def task(directory=Path(sys.argv[1])):
    with defer_signals() as signals:
        (directory / "started").touch()
        while not signals:
            time.sleep(0.05)
        time.sleep(1.5)  # longer than submitit waits after a Ctrl-C
        (directory / "saved").touch()

raise_on_sigterm()
LocalLauncher(Path(sys.argv[1]), 2).run([task])
"""


@pytest.mark.parametrize(
    ("send_signal", "signal_number"), [(os.killpg, signal.SIGINT), (os.kill, signal.SIGTERM)]
)
@pytest.mark.slow
def test_interrupted_command_waits_for_workers_to_save(tmp_path, send_signal, signal_number):
    command = [sys.executable, "-c", SLOW_SAVE_SCRIPT, tmp_path]
    with subprocess.Popen(command, start_new_session=True) as process:
        while process.poll() is None and not (tmp_path / "started").exists():
            time.sleep(0.05)
        send_signal(process.pid, signal_number)
        assert process.wait(60) != 0
    assert (tmp_path / "saved").exists()


@pytest.fixture
def requeue_signals():
    """The requeue signals that this process receives."""
    delivered = []
    previous = {number: signal.getsignal(number) for number in (signal.SIGTERM, signal.SIGUSR2)}
    signal.signal(signal.SIGUSR2, lambda number, _: delivered.append(number))
    yield delivered
    for number, handler in previous.items():
        signal.signal(number, handler)


def test_requeue_signal_takes_precedence_over_sigterm(requeue_signals):
    def simulate_preemption():
        with defer_signals():
            signal.raise_signal(signal.SIGTERM)
            signal.raise_signal(signal.SIGUSR2)

    with pytest.raises(SignalInterrupt):
        simulate_preemption()
    assert requeue_signals == [signal.SIGUSR2]


@pytest.mark.slow
def test_worker_rejects_code_changed_after_submission(tmp_path, monkeypatch, capsys):
    def run_after_code_change(launcher, tasks):
        monkeypatch.setattr("werm.experiments.identity.compute_code_fingerprint", lambda _: "new")
        tasks[0]()

    monkeypatch.setattr(LocalLauncher, "run", run_after_code_change)
    assert train_digits(tmp_path, "launcher.workers=2") == 2
    assert "code or data changed" in capsys.readouterr().err
    assert not RunStore(tmp_path).read_records()


@pytest.fixture
def install_slurm(tmp_path, monkeypatch):
    """Install shell scripts as Slurm's commands, alone on the PATH."""
    directory = tmp_path / "bin"
    directory.mkdir()
    monkeypatch.setenv("PATH", str(directory))

    def install(**scripts):
        for name, script in ({"srun": "", "squeue": ""} | scripts).items():
            (directory / name).write_text(f"#!/bin/sh\n{script}\n")
            (directory / name).chmod(0o755)

    return install


@pytest.mark.parametrize(
    ("overrides", "message"),
    [([], "needs sbatch"), (["launcher.timeout_minutes=2"], "no time to train")],
)
@pytest.mark.slow
def test_slurm_is_validated_before_any_output(install_slurm, tmp_path, capsys, overrides, message):
    assert train_digits(tmp_path / "out", "launcher=slurm", *overrides) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


@pytest.mark.slow
def test_sbatch_keeps_cluster_variables_and_its_error_is_relayed(
    install_slurm, tmp_path, monkeypatch, capsys
):
    monkeypatch.setenv("SLURM_CONF", "here.conf")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "1")
    install_slurm(sbatch='echo "no such partition in [$SLURM_CONF$SLURM_MEM_PER_CPU]" >&2; exit 1')
    assert train_digits(tmp_path, "launcher=slurm") == 2
    assert "Slurm refused the job. no such partition in [here.conf]" in capsys.readouterr().err


@pytest.mark.slow
def test_array_job_options_and_cancellation(install_slurm, tmp_path, capsys):
    install_slurm(sbatch="echo Submitted batch job 7")
    settings = ["workers=2", "partition=gpu", "cpus=3", "memory_gb=5", "parameters={account:lab}"]
    assert (
        train_digits(tmp_path, "seed=0,1", "launcher=slurm", *(f"launcher.{s}" for s in settings))
        == 2
    )
    assert "Job 7_0 crashed, or was killed or cancelled" in capsys.readouterr().err

    (script,) = tmp_path.glob("jobs/*/7_submission.sh")
    options = {line.removeprefix("#SBATCH --") for line in script.read_text().splitlines()}
    assert options >= {
        *("array=0-1%2", "partition=gpu", "cpus-per-task=3", "mem=5G", "account=lab"),
        *("gpus-per-node=1", "time=240", "signal=USR2@120", "requeue"),
    }


@pytest.mark.parametrize(
    ("override", "expected"),
    [("seed=0", "[lab,gpu,]"), ("launcher.partition=cpu", "[lab,,]")],
)
@pytest.mark.slow
def test_sbatch_inherits_user_defaults(
    install_slurm, tmp_path, monkeypatch, capsys, override, expected
):
    for name, value in {"ACCOUNT": "lab", "PARTITION": "gpu", "TIMELIMIT": "1"}.items():
        monkeypatch.setenv(f"SBATCH_{name}", value)
    install_slurm(sbatch='echo "[$SBATCH_ACCOUNT,$SBATCH_PARTITION,$SBATCH_TIMELIMIT]" >&2; exit 1')
    before = {name: value for name, value in os.environ.items() if name.startswith("SBATCH_")}
    assert train_digits(tmp_path, "launcher=slurm", override) == 2
    assert expected in capsys.readouterr().err
    assert before.items() <= os.environ.items()


def build_slurm_launcher(output_directory, parameters="{}", **arguments):
    [config] = expand_sweep(
        ["dataset=digits", "launcher=slurm", f"launcher.parameters={parameters}"]
    ).configs
    return bind_target("launcher", config["launcher"])(output_directory, **arguments)


@pytest.mark.parametrize(
    ("parameters", "expected", "absent"),
    [
        ("{exclusive:true}", "exclusive", "exclusive="),
        ("{exclusive:false}", "requeue", "exclusive"),
        ("{requeue:false}", "no-requeue", "requeue"),
        ("{gres:'gpu:a100:1'}", "gres=gpu:a100:1", "gpus-per-node"),
        ("{gres:'tmp:10G'}", "gpus-per-node=1", "error"),
        ("{gpus-per-node:'a100:1'}", "gpus-per-node=a100:1", "gpus-per-node=1"),
        ("{mem-per-cpu:4G}", "mem-per-cpu=4G", "mem="),
        ("{mem_per_gpu:4G}", "mem-per-gpu=4G", "mem="),
    ],
)
@pytest.mark.slow
def test_parameter_replaces_conflicting_default(
    install_slurm, tmp_path, parameters, expected, absent
):
    install_slurm(sbatch="echo Submitted batch job 7")
    build_slurm_launcher(tmp_path, parameters).submit(
        [Worker(print, tmp_path / "events")], tmp_path
    )
    lines = (tmp_path / "7_submission.sh").read_text().splitlines()
    assert f"#SBATCH --{expected}" in lines
    assert not [line for line in lines if line.startswith(f"#SBATCH --{absent}")]


def test_reserved_parameter_is_rejected(install_slurm, tmp_path):
    install_slurm(sbatch="exit 1")
    with pytest.raises(WermError, match=r"cpus-per-task\. Use launcher\.cpus"):
        build_slurm_launcher(tmp_path, "{cpus-per-task:2}")


@pytest.mark.slow
def test_squeue_outage_times_out_without_cancelling(install_slurm, tmp_path):
    install_slurm(
        sbatch="echo Submitted batch job 7",
        squeue="echo controller is down >&2; exit 1",
        scancel=f"echo > {tmp_path}/cancelled",
    )
    with pytest.raises(WermError, match=r"controller is down.*not cancelled: 7\."):
        build_slurm_launcher(tmp_path, outage_timeout_seconds=0).run([print])
    assert not (tmp_path / "cancelled").exists()
    assert list(tmp_path.glob("jobs/*/7_submitted.pkl"))


def test_job_with_result_ends_during_squeue_outage(install_slurm, tmp_path):
    install_slurm(sbatch="echo Submitted batch job 7", squeue="exit 1")
    launcher = build_slurm_launcher(tmp_path)
    jobs = launcher.submit([Worker(print, tmp_path / "events")] * 2, tmp_path)
    jobs[0].paths.result_pickle.touch()
    assert launcher.list_active(jobs) == jobs[1:]


@pytest.mark.parametrize(
    ("state", "requeue_count"),
    [("RUNNING  2030-01-01T00:00:00", 1), ("RUNNING  N/A", 0), ("COMPLETING  2030-01-01", 0)],
)
def test_sigterm_requests_requeue_only_in_grace_time(
    install_slurm, requeue_signals, tmp_path, monkeypatch, state, requeue_count
):
    install_slurm(squeue=f"echo '{state}'")
    monkeypatch.setenv("SUBMITIT_EXECUTOR", "slurm")
    monkeypatch.setenv("SLURM_JOB_ID", "7")
    with pytest.raises(SystemExit, match="Stopped by signal 15"):
        Worker(lambda: signal.raise_signal(signal.SIGTERM), tmp_path / "events")()
    assert len(requeue_signals) == requeue_count


def test_worker_writes_progress_and_warnings_as_events(tmp_path):
    def task():
        with ProgressBar(total=400, initial=100) as bar:
            bar.update(1)
            logging.getLogger("werm.task").warning("%d%%| is not progress", 99)
            bar.update(299)

    assert Worker(task, path := tmp_path / "events")() is None
    assert list(map(json.loads, path.read_text().splitlines())) == [
        {"percent": 25},
        {"level": logging.WARNING, "message": "99%| is not progress"},
        {"percent": 100},
    ]
