"""`werm train`, `werm report` and `werm reproduce`. Each public function returns an exit status."""

import logging
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from werm.errors import MissingDataError
from werm.experiments.sweep import expand_sweep
from werm.report.config import validate_report_config
from werm.runs.store import RunStore
from werm.utils.process import preload_module
from werm.utils.signals import raise_on_sigterm

if TYPE_CHECKING:
    from werm.experiments.execution import SweepExecution

logger = logging.getLogger(__name__)

PAPER_EXPERIMENTS = ("pu_mnist_overfit", "pu_mnist", "shift_mnist", "pu_cifar10", "shift_imagenet")


def run_train(overrides: Sequence[str], config_dir: Path | None, is_multirun: bool) -> int:
    """Train the sweep that `overrides` describe, build its report and print its summary."""
    summary, is_complete = _execute_sweep(_plan_sweep(overrides, config_dir, is_multirun))
    print(summary)
    return 0 if is_complete else 1


def run_report(output_dir: Path) -> int:
    """Rebuild the report of the runs stored in `output_dir`."""
    preload_module("werm.report.page")
    from werm.report.build import build_report

    print(f"Report: {build_report(RunStore(output_dir))}")
    return 0


def run_reproduce(overrides: Sequence[str], imagenet_path: str | None) -> int:
    """Run those of `PAPER_EXPERIMENTS` whose data is available, and list the others."""
    executions, skip_messages = {}, []
    for name in PAPER_EXPERIMENTS:
        has_path = imagenet_path and name == "shift_imagenet"
        path_overrides = [f"dataset.path={imagenet_path}"] if has_path else []
        try:
            executions[name] = _plan_sweep([*overrides, *path_overrides, f"experiment={name}"])
        except MissingDataError as error:
            if has_path:
                raise
            skip_messages.append(f"{name}: not run. {error}")
            logger.warning(skip_messages[-1])
    # `pop` frees each sweep's data once it has run.
    results = [_execute_sweep(executions.pop(name)) for name in list(executions)]
    print("\n\n".join([summary for summary, _ in results] + skip_messages))
    return 0 if results and all(is_complete for _, is_complete in results) else 1


def _plan_sweep(
    overrides: Sequence[str], config_dir: Path | None = None, is_multirun: bool = False
) -> "SweepExecution":
    """Expand and validate a sweep, without training."""
    raise_on_sigterm()
    sweep = expand_sweep(overrides, config_dir, is_multirun)
    validate_report_config(sweep.configs[0]["report"])
    # Imported here, so that a mistyped key is reported before PyTorch loads.
    preload_module("werm.experiments.execution")
    from werm.experiments.execution import SweepExecution
    from werm.experiments.search import SearchExecution

    options = ["--config-dir", str(config_dir)] if config_dir else []
    command = shlex.join(["werm", "train", *["-m"] * is_multirun, *options, *overrides])
    return (SearchExecution if sweep.is_search else SweepExecution)(sweep, command)


def _execute_sweep(execution: "SweepExecution") -> tuple[str, bool]:
    """Train and build the report. Return the summary, and whether every run has finished."""
    from werm.report.build import build_report, write_results
    from werm.report.console import format_sweep_summary

    store = execution.store
    try:
        execution.run()
    except BaseException:
        with suppress(OSError):
            write_results(store)
        raise
    report_path, manifest = build_report(store), execution.manifest
    summary = f"{format_sweep_summary(store, manifest)}\nReport: {report_path}"
    return summary, all(map(store.is_finished, manifest.runs))
