"""Execute a sweep: validate all of its runs, then launch the unfinished ones."""

import logging
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from functools import partial

from werm.errors import WermError
from werm.experiments.callbacks import build_callbacks
from werm.experiments.identity import Run, identify_runs
from werm.experiments.launchers import Launcher
from werm.experiments.pipeline import Pipeline
from werm.experiments.planner import PlannedRun, partition_runs, plan_runs
from werm.experiments.released_runs import adopt_released_runs
from werm.experiments.runner import train_shard
from werm.experiments.sweep import Sweep
from werm.experiments.validator import validate_device, validate_output_directory
from werm.runs.store import RunStore, SweepManifest
from werm.utils.config import Config, bind_target
from werm.utils.io import compute_fingerprint
from werm.utils.process import preload_module

logger = logging.getLogger(__name__)


class SweepExecution:
    """A validated sweep. The constructor writes no results, and raises if any run is invalid.

    Args:
        sweep: the expanded sweep.
        command: the command line, for the manifest.

    Attributes:
        store: the output directory.
        planned: the runs that have not finished.
        manifest: the description of all runs, which `run` saves.
    """

    def __init__(self, sweep: Sweep, command: str) -> None:
        shared = sweep.configs[0]
        self.store = RunStore(sweep.output_dir)
        devices = {config["fit"].get("device", "auto") for config in sweep.configs}
        build_launcher = bind_target("launcher", shared["launcher"])
        self._launcher: Launcher = build_launcher(self.store.root, devices=devices)
        bind_target("logger", shared["logger"])
        self._pipeline, self._axes = Pipeline(self._execute_shards), sweep.axes
        self._runs, self.planned = self._plan_configs(sweep.configs)
        self.manifest = SweepManifest(
            experiment=shared["experiment"],
            command=command,
            axes=sweep.axes,
            runs={run.id: run.settings for run in self._runs},
            report=shared["report"],
            started=datetime.now(UTC).isoformat(),
        )
        suffix = compute_fingerprint(sorted(self.manifest.runs))[:6]
        self._name = f"{self.manifest.experiment or 'sweep'}-{suffix}"

    def run(self) -> None:
        """Save the manifest, extract the features and train the planned runs."""
        name = self.manifest.experiment or "Sweep"
        logger.info("%s: %d of %d runs to train", name, len(self.planned), len(self._runs))
        self.store.save_manifest(self.manifest)
        self._train_runs(self._runs, self.planned)

    def _plan_configs(self, configs: Sequence[Config]) -> tuple[list[Run], list[PlannedRun]]:
        """Validate `configs`. Return their distinct runs, and those that have not finished."""
        runs = identify_runs(configs, self._pipeline)
        for config in configs:
            validate_output_directory(self._pipeline, config, self.store.root)
        for node in {repr(config["callbacks"]): config["callbacks"] for config in configs}.values():
            build_callbacks(node)
        runs = adopt_released_runs(runs, self.store, self._pipeline)
        planned = plan_runs(runs, self._axes, self._pipeline, self.store)
        if self._launcher.in_process:
            for item in planned:
                validate_device(self._pipeline, item.run.config)
        return runs, planned

    def _train_runs(self, runs: Sequence[Run], planned: Sequence[PlannedRun]) -> None:
        for item in planned:
            self._pipeline.prepare_features(item.run.config)
        train_in_process = partial(train_shard, pipeline=self._pipeline)
        task = train_in_process if self._launcher.in_process else _train_in_worker
        shards = partition_runs(planned, runs, self._launcher.workers)
        self._launcher.run([partial(task, shard, self.store, self._name) for shard in shards])

    def _execute_shards(self, task: Callable[[int, int], None]) -> None:
        shard_count = self._launcher.workers
        self._launcher.run([partial(task, index, shard_count) for index in range(shard_count)])


def _train_in_worker(shard: list[PlannedRun], store: RunStore, sweep_name: str) -> None:
    preload_module(__name__)
    pipeline = Pipeline()
    runs = [item.run for item in shard]
    for run in runs:
        # A job may start hours after the command, and must not store new code's results as old.
        [current] = identify_runs([run.config], pipeline)
        if (current.code, current.data) != (run.current_code, run.data):
            raise WermError(
                "The training code or data changed after the command started. Run the command "
                "again, and leave both unchanged while its jobs are queued or running."
            )
        validate_device(pipeline, run.config)
    # Plan again, since a requeued job has checkpoints that the command did not see.
    train_shard(plan_runs(runs, [], pipeline, store), store, sweep_name, pipeline)
