"""Loggers that copy a run's progress to a dashboard. The output directory remains authoritative."""

import logging
import os
import re
import shlex
import shutil
from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Protocol
from uuid import uuid4

from werm.runs.store import WANDB_ID_FILE, RunRecord, RunStore, Settings
from werm.utils.io import compute_fingerprint, write_atomic

if TYPE_CHECKING:
    from wandb import Run as WandbRun
    from wandb import Settings as WandbSettings

logger = logging.getLogger(__name__)

WandbMode = Literal["auto", "offline"]

# wandb derives a run's state from its exit code, and uses 255 for Ctrl-C.
_EXIT_CODES = {"finished": 0, "failed": 1, "interrupted": 255}
_MAX_NAME_LENGTH = 128
# An open run takes a few file descriptors in this process and in wandb's. The rest is left for the
# stack's run locks and for data files.
_DESCRIPTORS_PER_RUN = 16


class RunLogger(Protocol):
    """Built per run as `RunLogger(record, sweep_name, output_dir, **config)`.

    It raises only `OSError`, if `output_dir` cannot be written.
    """

    def log_metrics(self, metrics: dict[str, float]) -> None:
        """Log one evaluation. A resumed run first repeats its earlier evaluations."""

    def close(self, record: RunRecord) -> None:
        """End the run with the status and metrics of `record`."""


class NullLogger:
    """The `RunLogger` of logger=none."""

    def __init__(self, record: RunRecord, sweep_name: str, output_dir: Path) -> None:
        pass

    def log_metrics(self, metrics: dict[str, float]) -> None:
        """Do nothing."""

    def close(self, record: RunRecord) -> None:
        """Do nothing."""


class TensorBoardLogger:
    """The `RunLogger` of logger=tensorboard, which writes to `output_dir/tensorboard/NAME-RUN/`."""

    def __init__(self, record: RunRecord, sweep_name: str, output_dir: Path) -> None:
        from torch.utils.tensorboard import SummaryWriter

        root = output_dir / "tensorboard"
        # This attempt logs the whole curve, so an earlier one would duplicate points.
        for directory in root.glob(f"*-{record.run}"):
            shutil.rmtree(directory)
        name = _get_run_namer(sweep_name, output_dir).format_name(record)
        name = _truncate_name(re.sub(r"[^\w.=+-]+", ",", name, flags=re.ASCII))
        self._writer = SummaryWriter(str(root / f"{name}-{record.run}"))

    def log_metrics(self, metrics: dict[str, float]) -> None:
        """Log one evaluation as scalars."""
        for name, value in metrics.items():
            if name != "step":
                self._writer.add_scalar(name, value, int(metrics["step"]))
        self._writer.flush()

    def close(self, record: RunRecord) -> None:
        """Log the settings and status as hyperparameters, and the metrics as `final/NAME`."""
        settings = {
            key: value if isinstance(value, int | float) else str(value)
            for key, value in (record.settings | {"status": record.status}).items()
        }
        metrics = {f"final/{name}": value for name, value in record.metrics.items()}
        with self._writer:
            self._writer.add_hparams(settings, metrics, run_name=".")


class WandbLogger:
    """The `RunLogger` of logger=wandb. `configs/logger/wandb.yaml` describes the settings.

    Many runs are open at once, so none of them is wandb's global run. If the limit on open runs is
    reached, the metrics are buffered and uploaded by `close`.
    """

    def __init__(
        self,
        record: RunRecord,
        sweep_name: str,
        output_dir: Path,
        *,
        project: str | None,
        entity: str | None,
        mode: WandbMode,
    ) -> None:
        self._session = _get_session(sweep_name, output_dir, mode)
        self._open_run = partial(self._session.open_run, record, project, entity)
        self._run: WandbRun | None = None
        self._last_uploaded_step = -1
        self._buffer: list[dict[str, float]] = []
        self._session.logger_count += 1
        if self._session.has_capacity:
            self._start_run()

    def log_metrics(self, metrics: dict[str, float]) -> None:
        """Log one evaluation, unless the server already has its step."""
        if self._run is None:
            self._buffer.append(metrics)
            return
        with self._session.suppress_errors():
            if (step := int(metrics["step"])) > self._last_uploaded_step:
                self._run.log(metrics, step=step, commit=True)

    def close(self, record: RunRecord) -> None:
        """Upload any buffered metrics and the summary, and finish the run."""
        if self._run is None:
            self._start_run()
        if self._run is not None:
            for metrics in self._buffer:
                self.log_metrics(metrics)
            with self._session.suppress_errors():
                outcome = {"status": record.status, "error": record.error}
                self._run.summary.update(record.metrics | outcome)
        self._session.finish_run(self._run, _EXIT_CODES[record.status])

    def _start_run(self) -> None:
        with self._session.suppress_errors():
            if not self._session.has_failed and self._session.resolved_mode != "disabled":
                self._run = self._open_run()
                self._run.summary["status"] = None
                # Online, a resumed run's summary holds the last point that the server has.
                self._last_uploaded_step = self._run.summary.get("step", -1)


class _WandbSession:
    """The state that a sweep's wandb loggers share within one process.

    Attributes:
        has_failed: wandb has raised an error. No more runs are opened, since each could time out.
        logger_count: the number of loggers that have not been closed, including buffering ones.
    """

    def __init__(self, sweep_name: str, output_dir: Path, mode: WandbMode) -> None:
        self._sweep_name, self._store, self._mode = sweep_name, RunStore(output_dir), mode
        self._directory = output_dir / "wandb"
        self._namer = _RunNamer(output_dir)
        self.logger_count = self._open_count = 0
        descriptor_limit = os.sysconf("SC_OPEN_MAX") if hasattr(os, "sysconf") else 512
        self._max_open_count = max(1, descriptor_limit // _DESCRIPTORS_PER_RUN)
        self._runs_to_finish: list[tuple[WandbRun, int]] = []
        self.has_failed = False

    @contextmanager
    def suppress_errors(self) -> Iterator[None]:
        """Suppress any exception, and log the session's first."""
        try:
            yield
        except Exception as error:
            if not self.has_failed:
                logger.warning(
                    "wandb failed (%s: %s), so its logs will be incomplete. Training continues, "
                    "and the results are in %s.",
                    type(error).__name__,
                    error,
                    self._store.root,
                )
            self.has_failed = True

    def open_run(self, record: RunRecord, project: str | None, entity: str | None) -> "WandbRun":
        import wandb

        wandb_id, is_resumed = self._get_or_create_id(record.run)
        pattern = f"offline-run-*-{wandb_id}*"
        earlier_attempts = list(self._directory.glob(pattern)) if is_resumed else []
        run = wandb.init(
            id=wandb_id,
            name=_truncate_name(self._namer.format_name(record)),
            group=self._user_settings.run_group or _truncate_name(self._sweep_name),
            project=project or self._user_settings.project or "werm",
            entity=entity,
            config=record.settings | {"run": record.run, "environment": record.environment},
            dir=self._store.root,
            mode=self.resolved_mode,
            resume="allow" if self.resolved_mode == "online" else None,
            reinit="create_new",
            settings=wandb.Settings(
                silent=True,
                use_dot_wandb=False,
                finish_timeout=60,
                finish_timeout_raises=True,
                # These describe the process, so each run of a stack would collect them again.
                console="off",
                disable_git=True,
                save_code=False,
                x_disable_meta=True,
                x_disable_stats=True,
                x_disable_machine_info=True,
                x_save_requirements=False,
            ),
        )
        # This attempt logs the whole curve, so syncing earlier ones would duplicate points.
        for directory in earlier_attempts:
            shutil.rmtree(directory, ignore_errors=True)
        self._open_count += 1
        return run

    def finish_run(self, run: "WandbRun | None", exit_code: int) -> None:
        """Finish runs concurrently, in batches, since each waits for the server."""
        self.logger_count -= 1
        if run is not None:
            self._runs_to_finish.append((run, exit_code))
        batch = self._runs_to_finish
        if batch and (not self.logger_count or len(batch) >= self._max_open_count):
            self._runs_to_finish = []
            self._open_count -= len(batch)
            with self.suppress_errors(), ThreadPoolExecutor(len(batch)) as pool:
                for future in [pool.submit(open_run.finish, code) for open_run, code in batch]:
                    future.result()

    @property
    def has_capacity(self) -> bool:
        return self._open_count < self._max_open_count

    @cached_property
    def _user_settings(self) -> "WandbSettings":
        """The WANDB_* variables and the files that `wandb offline` and `wandb disabled` write."""
        import wandb

        settings = wandb.Settings(silent=True)
        settings.update_from_system_settings()
        settings.update_from_env_vars(dict(os.environ))
        return settings

    @cached_property
    def resolved_mode(self) -> Literal["online", "offline", "disabled"]:
        import wandb

        requested = self._user_settings.mode if self._mode == "auto" else "offline"
        if requested == "disabled":
            logger.warning("wandb is disabled by WANDB_MODE or its settings, and logs nothing.")
            return "disabled"
        reason = "is offline"
        if requested not in ("offline", "dryrun"):
            try:
                if wandb.login(prompt=False, verify=True):
                    return "online"
                reason = "has no login, and is offline"
            except wandb.errors.AuthenticationError:
                reason = "could not verify its login, and is offline"
        directory = shlex.quote(str(self._directory))
        logger.warning("wandb %s. To upload: wandb sync %s/offline-run-*", reason, directory)
        return "offline"

    def _get_or_create_id(self, run_id: str) -> tuple[str, bool]:
        """Return the run's wandb id, and whether it already existed.

        The id has a random suffix. Without it, equal runs in two output directories would merge,
        and wandb would permanently reject the id of a run that was deleted on the server.
        """
        path = self._store.get_run_directory(run_id) / WANDB_ID_FILE
        if not (existed := path.exists()):
            write_atomic(path, f"{run_id}-{uuid4().hex[:6]}")
        return path.read_text(), existed


class _RunNamer:
    """Names a sweep's runs by the settings that differ between them."""

    def __init__(self, output_dir: Path) -> None:
        self._store = RunStore(output_dir)
        self._run_ids: Collection[str] = ()
        self._varying_keys: list[str] = []

    def format_name(self, record: RunRecord) -> str:
        """Return a name such as `class bias.gamma=0.8 seed=3`."""
        # Each round of a search adds runs to the manifest.
        if record.run not in self._run_ids:
            manifest = [m for m in self._store.read_manifests() if record.run in m.runs][-1]
            self._run_ids = manifest.runs.keys()
            self._varying_keys = [key for key in manifest.axes if _is_varying(key, manifest.runs)]
        keys = [key for key in self._varying_keys if key not in ("estimator", "seed")] + ["seed"]
        values = [f"{key}={record.settings[key]}" for key in keys if key in record.settings]
        return " ".join([record.settings["estimator"], *values])


_get_session = cache(_WandbSession)


@cache
def _get_run_namer(sweep_name: str, output_dir: Path) -> _RunNamer:
    """Return one namer for each sweep, so that its manifest is read once."""
    return _RunNamer(output_dir)


def _truncate_name(name: str) -> str:
    """Replace the middle of a long name with a hash, so that names stay distinct."""
    if len(name) <= _MAX_NAME_LENGTH:
        return name
    suffix = f"...{compute_fingerprint(name)[:6]}...{name[-32:]}"
    return name[: _MAX_NAME_LENGTH - len(suffix)] + suffix


def _is_varying(key: str, runs: dict[str, Settings]) -> bool:
    return len({repr(settings[key]) for settings in runs.values() if key in settings}) > 1
