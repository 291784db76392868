"""Execute tasks on this machine."""

import os
import shlex
import signal
import sys
from collections.abc import Collection, Sequence
from pathlib import Path

import torch
from pydantic import PositiveInt
from submitit import Job, LocalExecutor

from werm.errors import WermError
from werm.experiments.launchers import Task
from werm.experiments.launchers.jobs import Worker, build_worker_environment, run_jobs
from werm.utils.device import list_usable_gpus

# submitit's local jobs must have a time limit.
_TEN_YEARS_IN_MINUTES = 10 * 365 * 24 * 60


class LocalLauncher:
    """A `Launcher` and `JobQueue` whose workers divide this machine's GPUs and threads.

    Args:
        output_dir: the directory under which the workers' logs are written.
        workers: the number of processes, by default one per GPU. A single worker is this process.
        devices: the sweep's values of `fit.device`.
    """

    max_poll_seconds = 0.2

    def __init__(
        self,
        output_dir: Path,
        workers: PositiveInt | None = None,
        devices: Collection[str] = ("auto",),
    ) -> None:
        self._output_dir = output_dir
        # `cpu` and `cuda:INDEX` leave no GPU to assign, and an index needs the inherited numbering.
        self._gpus = _list_gpu_names() if set(devices) <= {"auto", "cuda"} else []
        # submitit's local executor requires POSIX signals and `env`.
        supports_workers = hasattr(signal, "pthread_sigmask")
        self.workers = workers or (max(1, len(self._gpus)) if supports_workers else 1)
        self.in_process = self.workers == 1
        if not (self.in_process or supports_workers):
            raise WermError(
                f"launcher.workers={workers} requires POSIX signals, which Windows lacks. Use "
                "launcher.workers=1, or run werm under WSL."
            )

    def run(self, tasks: Sequence[Task]) -> None:
        """Execute the tasks, and wait until all have ended."""
        if self.in_process:
            for task in tasks:
                task()
        else:
            run_jobs(self, tasks, self._output_dir)

    def submit(self, workers: Sequence[Worker], directory: Path) -> list[Job]:
        """Start one process per worker, and assign the GPUs round-robin."""
        environment = build_worker_environment(max(1, torch.get_num_threads() // self.workers))
        gpus: list[str | None] = [*self._gpus] or [os.environ.get("CUDA_VISIBLE_DEVICES")]
        jobs = []
        # The jobs inherit the mask. Otherwise submitit would kill them one second after a Ctrl-C.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        try:
            for index, worker in enumerate(workers):
                # submitit's `visible_gpus` accepts neither UUIDs nor MIG devices.
                name = gpus[index % len(gpus)]
                gpu = "-uCUDA_VISIBLE_DEVICES" if name is None else f"CUDA_VISIBLE_DEVICES={name}"
                python = shlex.join(["env", gpu, *environment, sys.executable])
                executor = LocalExecutor(directory, python=python)
                executor.update_parameters(timeout_min=_TEN_YEARS_IN_MINUTES, stderr_to_stdout=True)
                jobs.append(executor.submit(worker))
        except BaseException:
            self.stop(jobs)
            raise
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)
        return jobs

    def list_active(self, jobs: Sequence[Job]) -> list[Job]:
        """Return the jobs that are running."""
        return [job for job in jobs if not job.done()]

    def stop(self, jobs: Sequence[Job]) -> None:
        """Send SIGTERM to the jobs. `Job.cancel` would leave them no time to save."""
        # A local job's id is the pid of its controller, which forwards the signal.
        for job in jobs:
            os.kill(int(job.job_id), signal.SIGTERM)


def _list_gpu_names() -> list[str]:
    """Return the CUDA_VISIBLE_DEVICES entry of each usable GPU."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    return [visible.split(",")[index] if visible else str(index) for index in list_usable_gpus()]
