"""Execute tasks as a Slurm job array."""

import logging
import os
import shlex
import shutil
import subprocess
import time
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Literal

from pydantic import NonNegativeInt, PositiveInt
from submitit import Job, SlurmExecutor
from submitit.core.utils import FailedJobError, FailedSubmissionError, environment_variables
from submitit.helpers import clean_env

from werm.errors import WermError
from werm.experiments.launchers import Task
from werm.experiments.launchers.jobs import (
    QueueUnavailableError,
    Worker,
    build_worker_environment,
    run_jobs,
)

logger = logging.getLogger(__name__)

_QUERY_TIMEOUT_SECONDS = 120

# These locate the cluster.
_CLUSTER_VARIABLES = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_CLUSTERS")
# SBATCH_<OPTION> is the user's default for these.
_INHERITED_OPTIONS = ("account", "partition", "qos", "reservation", "constraint", "wckey")
# sbatch options that werm depends on, and the setting that controls each.
_RESERVED_OPTIONS = {
    "cpus_per_task": "launcher.cpus",
    "cpus_per_gpu": "launcher.cpus",
    "array": "launcher.workers",
    "signal": "launcher.notice_seconds",
    "output": "output_dir",
}


class SlurmLauncher:
    """A `Launcher` and `JobQueue` that submits one array job per worker.

    `configs/launcher/slurm.yaml` describes the arguments that are config keys.

    Args:
        output_dir: the directory under which the jobs' logs are written.
        devices: the sweep's values of `fit.device`.
        outage_timeout_seconds: how long to retry a failing `squeue`. The default allows for a
            restart of the controller.
    """

    in_process = False
    max_poll_seconds = 15.0

    def __init__(
        self,
        output_dir: Path,
        *,
        workers: PositiveInt,
        partition: str | None,
        timeout_minutes: PositiveInt,
        gpus: Literal[0, 1],
        cpus: PositiveInt,
        memory_gb: PositiveInt | None,
        notice_seconds: PositiveInt,
        requeues: NonNegativeInt,
        parameters: dict[str, str | int | float | bool],
        devices: Collection[str] = ("auto",),
        outage_timeout_seconds: NonNegativeInt = 900,
    ) -> None:
        # Slurm may signal a minute early, and the job needs another minute to start and train.
        if timeout_minutes * 60 < notice_seconds + 120:
            raise WermError(
                f"launcher.timeout_minutes={timeout_minutes} leaves no time to train. It must be "
                f"two minutes more than launcher.notice_seconds={notice_seconds}."
            )
        if invalid := [name for name in devices if name.startswith("cuda:") and name != "cuda:0"]:
            raise WermError(
                f"fit.device={invalid[0]} does not apply to launcher=slurm, where each job has one "
                "GPU. Use fit.device=auto."
            )
        if missing := [name for name in ("sbatch", "srun", "squeue") if not shutil.which(name)]:
            raise WermError(
                f"launcher=slurm needs {missing[0]}, which is not on the PATH. Run the command on "
                "a cluster's login node, or use launcher=local."
            )
        self.workers = workers
        self._output_dir, self._requeues = output_dir, requeues
        self._outage_timeout_seconds = outage_timeout_seconds
        self._outage_start: float | None = None
        defaults = {
            "job_name": "werm",
            "partition": partition,
            "gpus_per_node": gpus or None,
            "ntasks_per_node": 1,
            "cpus_per_task": cpus,
            "mem": memory_gb and f"{memory_gb}G",
            "requeue": True,
        }
        self._options = _merge_options(defaults, parameters)
        self._executor_parameters = {
            "time": timeout_minutes,
            "signal_delay_s": notice_seconds,
            "stderr_to_stdout": True,
            "setup": [shlex.join(["export", *build_worker_environment(cpus)])],
            # From Slurm 22.05 on, srun does not inherit this from sbatch.
            "srun_args": [f"--cpus-per-task={cpus}"],
            "additional_parameters": self._options,
        }

    def run(self, tasks: Sequence[Task]) -> None:
        """Execute the tasks, and wait until all have ended."""
        run_jobs(self, tasks, self._output_dir)

    def submit(self, workers: Sequence[Worker], directory: Path) -> list[Job]:
        """Submit the workers as one job array."""
        executor = SlurmExecutor(directory, max_num_timeout=self._requeues)
        executor.update_parameters(**self._executor_parameters)
        inherited = _select_inherited_variables(self._options)
        try:
            # Hides the variables of an enclosing job from sbatch, and restores them afterwards.
            with clean_env(), environment_variables(**inherited):
                return executor.submit_array(workers)
        except (FailedJobError, FailedSubmissionError) as error:
            raise WermError(f"Slurm refused the job. {str(error).strip()}") from None

    def list_active(self, jobs: Sequence[Job]) -> list[Job]:
        """Return the jobs that `squeue` lists."""
        # submitit queries sacct, which needs accounting, and treats a suspended job as finished.
        command = ["squeue", "--me", "--all", "--array", "--noheader", "--format=%i"]
        try:
            result = subprocess.run(
                command, capture_output=True, text=True, timeout=_QUERY_TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired:
            return self._handle_outage(jobs, f"no response in {_QUERY_TIMEOUT_SECONDS} s")
        if result.returncode:
            reason = " ".join(result.stderr.split()) or f"exit status {result.returncode}"
            return self._handle_outage(jobs, reason)
        self._outage_start = None
        return [job for job in jobs if job.job_id in result.stdout.split()]

    def stop(self, jobs: Sequence[Job]) -> None:
        """Cancel the jobs, which sends them SIGTERM."""
        subprocess.run(["scancel", *(job.job_id for job in jobs)])

    def _handle_outage(self, jobs: Sequence[Job], reason: str) -> list[Job]:
        """Return the jobs without a result file, which may still be running."""
        pending = [job for job in jobs if not job.paths.result_pickle.exists()]
        minutes = f"{self._outage_timeout_seconds / 60:g} minutes"
        if self._outage_start is None:
            self._outage_start = time.monotonic()
            logger.warning("squeue failed (%s). Retrying for %s.", reason, minutes)
        elif pending and time.monotonic() - self._outage_start >= self._outage_timeout_seconds:
            raise QueueUnavailableError(
                f"squeue has failed for {minutes} ({reason}). The jobs were not cancelled: "
                f"{', '.join(job.job_id for job in pending)}. When they have ended, run the same "
                "command to train any remaining runs and write the report."
            )
        return pending


def _merge_options(defaults: dict[str, Any], parameters: dict[str, Any]) -> dict[str, Any]:
    """Return the sbatch options. A parameter replaces each default that it conflicts with."""
    overrides = {name.lstrip("-").replace("-", "_"): value for name, value in parameters.items()}
    for name in overrides.keys() & _RESERVED_OPTIONS.keys():
        option, setting = name.replace("_", "-"), _RESERVED_OPTIONS[name]
        raise WermError(f"launcher.parameters cannot set {option}. Use {setting}.")
    options = defaults | overrides
    enabled = {name for name, value in overrides.items() if value is not False}
    if enabled & {"gpus", "gpus_per_task", "gpus_per_socket"} or "gpu" in str(
        overrides.get("gres")
    ):
        options["gpus_per_node"] = overrides.get("gpus_per_node")
    if enabled & {"mem_per_cpu", "mem_per_gpu"}:
        options["mem"] = overrides.get("mem")
    if options["requeue"] is False or "no_requeue" in enabled:
        options |= {"requeue": None, "no_requeue": True}
    return {name: v for name, v in options.items() if v is not None and v is not False}


def _select_inherited_variables(options: Collection[str]) -> dict[str, str]:
    """sbatch prefers a variable to the script, so it is inherited only if `options` lacks it."""
    names = [f"SBATCH_{name.upper()}" for name in _INHERITED_OPTIONS if name not in options]
    return {name: os.environ[name] for name in (*names, *_CLUSTER_VARIABLES) if name in os.environ}
