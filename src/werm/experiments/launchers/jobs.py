"""Execute tasks as submitit jobs, and relay their progress, warnings and errors to the command.

Each worker appends JSON lines to an event file, which the command follows. An event is
{"percent": int} or {"level": int, "message": str}.
"""

import json
import logging
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import datetime
from pathlib import Path
from typing import Any, Protocol
from uuid import uuid4

from submitit import Job, JobEnvironment
from submitit.core.utils import UncompletedJobError
from submitit.helpers import Checkpointable
from tqdm import tqdm

from werm.errors import WermError
from werm.experiments.launchers import Task
from werm.utils.logs import configure_logging
from werm.utils.progress import forward_progress
from werm.utils.signals import SignalInterrupt, defer_signals, raise_on_sigterm

logger = logging.getLogger(__name__)


class QueueUnavailableError(WermError):
    """The state of submitted jobs cannot be queried. They may still be queued or running."""


@dataclass
class Worker(Checkpointable):
    """The callable that a job executes. After a requeue, submitit calls it again.

    Attributes:
        task: the work to do.
        event_path: the file to append events to.
    """

    task: Task
    event_path: Path

    def __call__(self) -> Exception | None:
        """Execute the task. Return an error that the user can fix, and raise any other."""
        configure_logging()
        try:
            with _record_events(self.event_path):
                self._execute_task()
        except UncompletedJobError:
            return WermError(
                "A job reached its time limit too often. Run the same command to resume, or "
                "increase launcher.timeout_minutes or launcher.requeues."
            )
        except (WermError, OSError) as error:
            return error
        return None

    def _execute_task(self) -> None:
        # submitit ignores SIGTERM. Exiting on it leaves no result file, which is correct both for
        # a cancelled job and for a pre-empted one that restarts.
        raise_on_sigterm()
        try:
            try:
                self.task()
            finally:
                # A requeue sends another SIGTERM, which would interrupt the exit.
                signal.signal(signal.SIGTERM, signal.SIG_IGN)
        except SignalInterrupt as interrupt:
            if _is_in_grace_time():
                signal.raise_signal(signal.SIGUSR2)
            sys.exit(f"Stopped by signal {interrupt.signal_number}.")


class JobQueue(Protocol):
    """Starts, lists and stops jobs.

    Attributes:
        max_poll_seconds: the maximum interval between two calls of `list_active`.
    """

    max_poll_seconds: float

    def submit(self, workers: Sequence[Worker], directory: Path) -> list[Job]:
        """Start one job per worker, in order, with its files in `directory`."""

    def list_active(self, jobs: Sequence[Job]) -> list[Job]:
        """Return the jobs that are queued, running or about to be requeued."""

    def stop(self, jobs: Sequence[Job]) -> None:
        """Send SIGTERM to the jobs."""


def run_jobs(queue: JobQueue, tasks: Sequence[Task], output_dir: Path) -> None:
    """Submit one job per task, wait for all of them, and then raise the first failure.

    On an interruption, this stops the jobs and waits until they have saved their progress.
    """
    if not tasks:
        return
    # Process and job ids recur, so a reused directory could hold an old job's result.
    directory = output_dir / "jobs" / f"{datetime.now():%Y%m%d-%H%M%S}-{uuid4().hex[:4]}"
    workers = [Worker(task, directory / f"events-{i}.jsonl") for i, task in enumerate(tasks)]
    jobs: list[Job] = []
    keep_pickles = False
    try:
        with defer_signals():
            jobs = queue.submit(workers, directory)
        logger.info("Started %s. Logs: %s", ", ".join(job.job_id for job in jobs), directory)
        failures = _wait_for_jobs(queue, jobs, workers)
    except QueueUnavailableError:
        # A queued job loads its task from a pickle when it starts.
        keep_pickles = True
        raise
    except BaseException:
        if active := jobs and queue.list_active(jobs):
            queue.stop(active)
            logger.info("Waiting for the workers to save. Press Ctrl-C again to stop waiting.")
            while queue.list_active(active):
                time.sleep(min(2, queue.max_poll_seconds))
        raise
    finally:
        if not keep_pickles:
            for path in directory.glob("*.pkl"):
                path.unlink()
    if failures:
        raise failures[0]


def build_worker_environment(thread_count: int) -> list[str]:
    """Return a worker's NAME=value pairs. Its progress bar goes to a log, so it updates rarely."""
    threads = [f"OMP_NUM_THREADS={thread_count}", f"MKL_NUM_THREADS={thread_count}"]
    return [*threads, "TQDM_MININTERVAL=2"]


def _wait_for_jobs(queue: JobQueue, jobs: list[Job], workers: list[Worker]) -> list[Exception]:
    """Relay events until all jobs have ended, and return their failures."""
    readers = {job: _EventReader(w.event_path) for job, w in zip(jobs, workers, strict=True)}
    pending, failures = list(jobs), []
    inactive: set[Job] = set()
    relayed_messages: set[str] = set()
    start_time = time.monotonic()
    bar_format = "{l_bar}{bar}| {elapsed}{postfix}"
    with tqdm(desc="Workers", total=100 * len(jobs), bar_format=bar_format, disable=None) as bar:
        while pending:
            time.sleep(min(queue.max_poll_seconds, 0.5 + (time.monotonic() - start_time) / 10))
            previously_inactive, inactive = inactive, set(pending) - set(queue.list_active(pending))
            for job in list(pending):
                for level, message in readers[job].read_messages():
                    if message not in relayed_messages:
                        relayed_messages.add(message)
                        logger.log(level, "%s", message)
                # A shared file system can show a result late, so a missing one gets another poll.
                if job not in inactive:
                    continue
                if job in previously_inactive or job.paths.result_pickle.exists():
                    pending.remove(job)
                    if failure := _find_failure(job):
                        failures.append(failure)
                        if pending or len(failures) > 1:
                            logger.error("Job %s failed: %s", job.job_id, failure)
                    else:
                        readers[job].percent = 100
            bar.n = sum(reader.percent for reader in readers.values())
            started_count = sum(job.paths.stdout.exists() for job in jobs)
            bar.set_postfix_str(
                f"{started_count} of {len(jobs)} started, {len(jobs) - len(pending)} ended"
            )
    return failures


def _find_failure(job: Job) -> Exception | None:
    if job.paths.result_pickle.exists():
        with suppress(UncompletedJobError):
            return job.result()
    log = f"Its log: {job.paths.stdout}" if job.paths.stdout.exists() else "It left no log."
    return WermError(
        f"Job {job.job_id} crashed, or was killed or cancelled. The same command resumes from its "
        f"last checkpoint. {log}"
    )


def _is_in_grace_time() -> bool:
    """Return whether Slurm is about to pre-empt this job. If it exited, it would not requeue."""
    job = JobEnvironment()
    if job.cluster != "slurm":
        return False
    command = ["squeue", "--noheader", f"--jobs={job.job_id}", "--Format=State,PreemptTime"]
    output = subprocess.run(command, capture_output=True, text=True).stdout
    return re.match(r"RUNNING +\d", output) is not None


class _EventWriter(logging.Handler):
    """Appends a worker's warnings and its progress to the event file."""

    def __init__(self, path: Path) -> None:
        super().__init__(logging.WARNING)
        self._path = path
        self._percent: int | None = None

    def emit(self, record: logging.LogRecord) -> None:
        self._write_event({"level": record.levelno, "message": record.getMessage()})

    def write_progress(self, proportion: float) -> None:
        if (percent := min(100, int(100 * proportion))) != self._percent:
            self._percent = percent
            self._write_event({"percent": percent})

    def _write_event(self, event: dict[str, Any]) -> None:
        # Closing the file makes the event visible to other machines on a network file system.
        with self._path.open("a") as file:
            file.write(json.dumps(event) + "\n")


@contextmanager
def _record_events(path: Path) -> Iterator[None]:
    writer, package_logger = _EventWriter(path), logging.getLogger("werm")
    package_logger.addHandler(writer)
    try:
        with forward_progress(writer.write_progress):
            yield
    finally:
        package_logger.removeHandler(writer)


@dataclass
class _EventReader:
    """Follows an event file.

    Attributes:
        percent: the latest progress.
        offset: the number of bytes that have been consumed.
    """

    path: Path
    percent: int = 0
    offset: int = 0

    def read_messages(self) -> list[tuple[int, str]]:
        """Consume the new events, and return (level, message) for each log record among them."""
        if not self.path.exists():
            return []
        with self.path.open("rb") as file:
            file.seek(self.offset)
            *lines, _incomplete = file.read().split(b"\n")
        messages = []
        for line in lines:
            self.offset += len(line) + 1
            # A job that was killed during a write leaves a truncated line.
            with suppress(ValueError):
                event = json.loads(line)
                self.percent = event.get("percent", self.percent)
                if "message" in event:
                    messages.append((event["level"], event["message"]))
        return messages
