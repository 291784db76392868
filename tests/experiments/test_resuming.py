"""Skipping, resuming and retrying runs after signals, crashes and changes."""

import errno
import os
import signal
import subprocess
import sys
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from werm.experiments.execution import SweepExecution
from werm.experiments.sweep import expand_sweep
from werm.report.aggregation import group_experiments
from werm.report.findings import check_findings
from werm.runs.store import RunStore
from werm.training.module import StackModule

pytestmark = pytest.mark.slow

SWEEP = (
    "PU estimator=upu,nnpu seed=0,1 model=mlp6 model.width=16 fit.steps=12 fit.evaluations=3 "
    "fit.stack_size=3"
)
SELF_KILLING_SCRIPT = """
import os, sys
from werm.cli import main
from werm.training.module import StackModule

run_step = StackModule.run_optimizer_step
StackModule.run_optimizer_step = lambda module, batch: (
    os.kill(os.getpid(), 9) if module.step == 7 else run_step(module, batch)
)
main(sys.argv[1:])
"""


@pytest.fixture
def stack_sizes(monkeypatch):
    """The stack's size at each optimiser step. `steps.hook(n)` is called before the nth."""

    class StackSizes(list):
        def hook(self, number):
            pass

    sizes, run_step = StackSizes(), StackModule.run_optimizer_step

    def record_call(self, batch):
        sizes.append(len(self.members))
        sizes.hook(len(sizes))
        return run_step(self, batch)

    monkeypatch.setattr(StackModule, "run_optimizer_step", record_call)
    return sizes


def read_outputs(result):
    """The bytes of every run's curve and weights."""
    paths = [
        *result.store.root.glob("runs/*/curves.csv"),
        *result.store.root.glob("runs/*/weights.*"),
    ]
    return {path.relative_to(result.store.root): path.read_bytes() for path in paths}


def test_only_new_runs_train(run_train, stack_sizes):
    run_train("bias=power_law bias.gamma=1 seed=0,1 fit.steps=3")
    stack_sizes.clear()
    assert (
        len(run_train("bias=geometric,power_law bias.gamma=1.0 seed=0,1,2 fit.steps=3").results)
        == 6
    )
    assert stack_sizes == [4] * 3
    stack_sizes.clear()
    assert run_train("bias=power_law bias.gamma=1 seed=2 fit.steps=3 fit.stack_size=1").status == 0
    assert not stack_sizes


@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_sweep_resumes_exactly(run_train, stack_sizes, signal_number):
    uninterrupted = run_train(SWEEP, output_name="uninterrupted")
    stack_sizes.clear()
    stack_sizes.hook = lambda n: n == 5 and signal.raise_signal(signal_number)
    interrupted = run_train(SWEEP)
    assert interrupted.status == 128 + signal_number
    assert interrupted.results.status.tolist() == ["interrupted"] * 3

    resumed = run_train(SWEEP)
    assert stack_sizes == [3] * 12 + [1] * 12
    assert resumed.results.equals(uninterrupted.results)
    assert read_outputs(resumed) == read_outputs(uninterrupted)
    assert not list(resumed.store.root.glob("checkpoints/*"))


def test_resumed_stack_keeps_members_in_larger_sweep(run_train, stack_sizes):
    stack_sizes.hook = lambda n: n == 2 and signal.raise_signal(signal.SIGINT)
    run_train("estimator=uniform seed=1,3 fit.steps=6 fit.evaluations=6")
    assert run_train("estimator=uniform seed=range(5) fit.steps=6 fit.evaluations=6").status == 0
    assert sorted(stack_sizes) == [2] * 6 + [3] * 6


def test_partial_resume_keeps_checkpoint_for_other_members(run_train, stack_sizes):
    stack_sizes.hook = lambda n: n == 2 and signal.raise_signal(signal.SIGINT)
    for seeds in ("0,1,2", "1", "0,1,2"):
        result = run_train(f"estimator=uniform seed={seeds} fit.steps=6 fit.evaluations=6")
    assert stack_sizes == [3] * 2 + [1] * 4 + [2] * 4
    assert set(result.results.status) == {"finished"}


@pytest.mark.parametrize("first_failing_write", [2, 9, 15, 20, 23, 26, 29, 35])
def test_full_disk_leaves_complete_files_and_resumes(run_train, monkeypatch, first_failing_write):
    line = "estimator=uniform seed=0,1,2 fit.steps=4 fit.evaluations=4 fit.stack_size=2"
    line += " fit.checkpoint_seconds=0"
    uninterrupted, writes = run_train(line, output_name="uninterrupted"), []

    def fsync(descriptor):
        writes.append(descriptor)
        if len(writes) >= first_failing_write:
            os.ftruncate(descriptor, 3)
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fsync)
        disk_full = run_train(line)
    assert disk_full.status == 2
    assert "No space left" in disk_full.err
    assert not list(disk_full.store.root.rglob("*.partial"))
    assert "failed" not in {record.status for record in disk_full.store.read_records()}
    resumed = run_train(line)
    assert resumed.results.equals(uninterrupted.results)
    assert read_outputs(resumed) == read_outputs(uninterrupted)


def test_sigkill_loses_only_steps_since_checkpoint(run_train, stack_sizes, tmp_path):
    line = (
        "estimator=uniform,class model=mlp fit.steps=12 fit.evaluations=12 fit.checkpoint_seconds=0"
    )
    command = [
        sys.executable,
        "-c",
        SELF_KILLING_SCRIPT,
        "train",
        *line.split(),
        f"output_dir={tmp_path / 'out'}",
    ]
    assert subprocess.run(command, check=False).returncode == -9
    resumed = run_train(line)
    assert stack_sizes == [2] * 5
    assert read_outputs(resumed) == read_outputs(run_train(line, output_name="uninterrupted"))


def test_diverged_run_does_not_affect_stack_members(run_train, write_plugin):
    arguments = write_plugin(
        {
            "scaled.py": (
                "from dataclasses import replace\n"
                "from werm.risk.estimators.shift import build_uniform_rewrite\n"
                "def estimator(observed, *, scale: float):\n"
                "    rewrite = build_uniform_rewrite(observed)\n"
                "    return replace(rewrite, mixing=rewrite.mixing * scale)\n"
            ),
            "estimator/scaled.yaml": "_target_: scaled.estimator\nscale: 1\n",
        }
    )
    line = "estimator=scaled,uniform fit.steps=10 estimator.scale="
    stable, diverging = (
        run_train(f"{line}2", *arguments, output_name="stable"),
        run_train(f"{line}1e100", *arguments),
    )
    assert (stable.status, diverging.status) == (0, 1)
    status = diverging.results.set_index("estimator").status
    assert status.to_dict() == {"uniform": "finished", "scaled": "failed"}
    assert "diverged" in diverging.out
    [other_member] = [
        record for record in diverging.store.read_records() if record.status == "finished"
    ]
    assert len(other_member.stack) == 2
    assert other_member.metrics == stable.store.find_record(other_member.run).metrics


def test_exception_fails_only_its_stack(run_train, stack_sizes):
    stack_sizes.hook = lambda n: n == 1 and 1 / 0
    line = "estimator=uniform seed=0,1,2 fit.steps=2 fit.stack_size=2"
    crashed = run_train(line)
    assert crashed.status == 1
    assert sorted(crashed.results.status) == ["failed", "failed", "finished"]
    assert "ZeroDivisionError" in crashed.out
    assert run_train(line).status == 0


def allocate_too_much():
    torch.empty(2**60, dtype=torch.uint8)


def raise_gpu_memory_error():
    raise torch.OutOfMemoryError


def test_stack_is_split_when_out_of_memory(run_train, stack_sizes):
    stack_sizes.hook = lambda _: stack_sizes[-1] > 2 and allocate_too_much()
    result = run_train("estimator=uniform seed=range(5) fit.steps=1")
    assert (result.status, len(result.results)) == (0, 5)
    assert stack_sizes == [5, 2, 3, 1, 2]


@pytest.mark.parametrize(
    ("fail", "traceback_count"), [(allocate_too_much, 1), (raise_gpu_memory_error, 0)]
)
def test_run_out_of_memory_alone_fails_with_hint(run_train, stack_sizes, fail, traceback_count):
    stack_sizes.hook = lambda _: fail()
    result = run_train("estimator=uniform seed=range(3) fit.steps=1")
    assert (result.status, result.results.status.tolist()) == (1, ["failed"] * 3)
    assert "a lower fit.batch_size" in " ".join(result.out.split())
    assert result.err.count("Traceback") == traceback_count


def test_concurrent_sweeps_train_each_run_once(tmp_path, stack_sizes):
    executions = [
        SweepExecution(
            expand_sweep(["estimator=class", seeds, "fit.steps=5", f"output_dir={tmp_path}"]), ""
        )
        for seeds in ("seed=0,1,2", "seed=3,2,1")
    ]
    with ThreadPoolExecutor() as pool:
        list(pool.map(SweepExecution.run, executions))
    assert sum(stack_sizes) == 4 * 5
    assert [record.status for record in RunStore(tmp_path).read_records()] == ["finished"] * 4
    assert len(RunStore(tmp_path).read_manifests()) == 2


def test_changed_code_settings_or_data_give_new_run(run_train, write_plugin, monkeypatch):
    files = {
        "custom.py": (
            "from constants import PRIOR\n"
            "from werm.risk.rewrite import Rewrite\n"
            "def estimator(observed):\n"
            "    groups = [observed.of_class(0), observed.of_class(1)]\n"
            "    return Rewrite.of_groups(groups, [1 - PRIOR, PRIOR])\n"
        ),
        "constants.py": "PRIOR = 0.5\n",
        "estimator/custom.yaml": "_target_: custom.estimator\n",
    }

    def count_runs(extra="", **changes):
        arguments = write_plugin(files | {f"{name}.py": text for name, text in changes.items()})
        result = run_train(
            f"dataset=digits_even_odd estimator=custom fit.steps=2 {extra}", *arguments
        )
        assert result.status == 0, result.err
        return len(result.results)

    assert count_runs() == 1
    assert count_runs(custom='"""A docstring."""\n# And a comment.\n' + files["custom.py"]) == 1
    assert count_runs(custom=files["custom.py"].replace("1 - PRIOR", "2 - PRIOR")) == 2
    assert count_runs(constants="PRIOR = 0.7\n") == 3
    assert count_runs("fit.lr=0.02") == 4

    from sklearn.datasets import load_digits

    changed = load_digits()
    changed.images[0, 0, 0] += 1
    monkeypatch.setattr("werm.data.datasets.digits.load_digits", lambda: changed)
    assert count_runs() == 5


def test_dropout_depends_only_on_run_seed(run_train, write_plugin, stack_sizes):
    arguments = write_plugin(
        {
            "noisy.py": (
                "from torch import nn\n"
                "def model(shape, outputs):\n"
                "    return nn.Sequential(nn.Flatten(), nn.Dropout(), nn.Linear(64, outputs))\n"
            ),
            "model/noisy.yaml": "_target_: noisy.model\n",
        }
    )
    line = "estimator=uniform model=noisy fit.steps=6 fit.evaluations=3 seed="
    both = run_train(f"{line}0,1", *arguments, output_name="both")
    stack_sizes.clear()
    stack_sizes.hook = lambda n: n == 2 and signal.raise_signal(signal.SIGINT)
    assert run_train(f"{line}1", *arguments).status == 130
    alone = read_outputs(run_train(f"{line}1", *arguments))
    assert len(alone) == 2
    assert alone.items() <= read_outputs(both).items()


def test_changed_factory_argument_gives_new_run(run_train, write_plugin):
    files = {
        "factory.py": (
            "from dataclasses import replace\n"
            "from werm.risk.estimators.shift import build_uniform_rewrite\n"
            "def build_estimator(scale):\n"
            "    def estimator(observed):\n"
            "        rewrite = build_uniform_rewrite(observed)\n"
            "        return replace(rewrite, mixing=rewrite.mixing * scale)\n"
            "    return estimator\n"
        ),
        "estimator/built.yaml": "_target_: built.estimator\n",
    }
    for scale in (1, 2):
        arguments = write_plugin(
            files | {"built.py": f"import factory\nestimator = factory.build_estimator({scale})\n"}
        )
        assert len(run_train("estimator=built fit.steps=1", *arguments).results) == scale


def test_unstarted_runs_of_old_code_are_not_counted_as_missing(run_train, stack_sizes, monkeypatch):
    line = "estimator=uniform seed=range(3) fit.steps=1 fit.stack_size=1"
    stack_sizes.hook = lambda n: n == 1 and signal.raise_signal(signal.SIGINT)
    run_train(line)
    monkeypatch.setattr("werm.experiments.identity.compute_code_fingerprint", lambda _: "changed")
    store = run_train(line).store
    [experiment] = group_experiments(store.read_manifests(), store.read_records())
    assert experiment.format_progress() == "4 of 4 runs finished"


def test_shorter_earlier_sweep_does_not_affect_findings(run_train):
    line = "estimator=uniform seed=range(3) fit.evaluations=1"
    finding = "report.findings=[{claim:learns,of:{estimator:uniform},below:0.4}]"
    run_train(f"{line} fit.steps=1", finding)
    store = run_train(f"{line} fit.steps=60", finding).store
    [experiment] = group_experiments(store.read_manifests(), store.read_records())
    assert [finding_result.verdict for finding_result in check_findings(experiment, store)] == [
        "holds"
    ]


def test_run_groups_from_two_commands_are_paired(run_train):
    finding = "report.findings=[{claim:hurts,of:{bias:power_law},above:{bias:none}}]"
    for bias in ("bias=none", "bias=power_law bias.gamma=0.4"):
        store = run_train(f"{bias} seed=range(4) fit.steps=60 fit.evaluations=1", finding).store
    [experiment] = group_experiments(store.read_manifests(), store.read_records())
    assert [finding_result.verdict for finding_result in check_findings(experiment, store)] == [
        "holds"
    ]


def test_finished_stack_is_freed_before_next(run_train, monkeypatch):
    alive, alive_counts, initialise = weakref.WeakSet(), [], StackModule.__init__

    def record_call(self, *arguments, **keywords):
        alive_counts.append(len(alive))
        initialise(self, *arguments, **keywords)
        alive.add(self)

    monkeypatch.setattr(StackModule, "__init__", record_call)
    run_train("estimator=uniform seed=range(3) fit.steps=1 fit.stack_size=1")
    assert alive_counts == [0, 0, 0]


@pytest.mark.cuda
@pytest.mark.parametrize("model", ["mlp6", "all_conv"])
def test_gpu_run_resumes_exactly(run_train, stack_sizes, model):
    line = f"PU estimator=upu,nnpu model={model} fit.steps=12 fit.evaluations=3 fit.device=cuda"
    line += " fit.logistic_steps=0"
    uninterrupted = run_train(line, output_name="uninterrupted")
    stack_sizes.clear()
    # The fourth call is the graph's capture, and the last to run the step's Python code.
    stack_sizes.hook = lambda n: n == 4 and signal.raise_signal(signal.SIGINT)
    assert run_train(line).status == 130
    assert read_outputs(run_train(line)) == read_outputs(uninterrupted)
