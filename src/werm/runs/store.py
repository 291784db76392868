"""Read, write and verify the files of an output directory.

sweeps/<id>.json       the manifest of one command
runs/<run>/run.json    the record: status, settings, metrics, versions and checksums; written last
runs/<run>/            config.yaml, curves.csv, weights.safetensors, and optionally
                       blend.safetensors, explanation.json, ranking.csv and balance.json
"""

# Reading a run takes no lock.
__lazy_modules__ = ["filelock"]

import csv
import io
import json
import logging
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import xxhash
import yaml
from filelock import FileLock, Timeout

from werm.errors import RESTORE_RUN_HINT, WermError
from werm.evaluation import BALANCE_FILE as BALANCE_FILE
from werm.migrations import find_missing_config_key
from werm.utils.io import compute_fingerprint, write_atomic

logger = logging.getLogger(__name__)

FORMAT_VERSION = 4
BLEND_FILE = "blend.safetensors"
RANKING_FILE = "ranking.csv"
WANDB_ID_FILE = "wandb-id.txt"
_CONFIG_FILE = "config.yaml"
_CURVES_FILE = "curves.csv"
_RECORD_FILE = "run.json"
# Users may edit or delete the last two.
_FILES_WITHOUT_CHECKSUM = (_RECORD_FILE, RANKING_FILE, WANDB_ID_FILE)
_TEXT_SUFFIXES = (".csv", ".json", ".yaml")

Status = Literal["finished", "failed", "interrupted"]
# A flat mapping, such as {"estimator": "nnpu", "estimator.prior": 0.4, "seed": 0}.
Settings = dict[str, Any]


@dataclass(frozen=True)
class RunRecord:
    """The content of a run's run.json. The field names are the keys in that file.

    Attributes:
        run: the run's id.
        status: `interrupted` from the first step until the run finishes or fails.
        settings: the config values that can change the result.
        code: the fingerprint of the training code.
        data: the fingerprint of the data. Only runs with equal fingerprints are replicates.
        metrics: statistics of the sample and its weights, and the final evaluation.
        strata: the columns name, target_share, sample_share, weight and test_error, with one
            value per stratum. An unknown value is None.
        classes: the class names, in the order of the model's outputs.
        input_shape: the shape of one row of the model's input.
        environment: library versions, hardware and precision. Without custom code, also the
            fingerprint of werm's source.
        stack: the ids of the runs that trained together, including this one.
        error: the error message of a failed run.
        notes: the run's assumptions and warnings, as sentences.
        finds: the columns top, expected, low and high: the estimated number of positives among
            the `top` highest ranked rows, with its interval.
        sensitivity: columns of estimates at an estimated prior and at the ends of its interval.
        checksums: {file name: checksum}, which `RunStore.save_record` sets for a finished run.
    """

    run: str
    status: Status
    settings: Settings
    code: str
    data: str
    metrics: dict[str, float] = field(default_factory=dict)
    strata: dict[str, list[Any]] = field(default_factory=dict)
    classes: list[str] = field(default_factory=list)
    input_shape: list[int] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    stack: list[str] = field(default_factory=list)
    error: str | None = None
    notes: list[str] = field(default_factory=list)
    finds: dict[str, list[float]] = field(default_factory=dict)
    sensitivity: dict[str, list[float]] = field(default_factory=dict)
    checksums: dict[str, str] = field(default_factory=dict)

    @property
    def is_prior_unknown(self) -> bool:
        """Whether the run has PU labels and no prior, so that its model only ranks rows."""
        return "prior_is_unknown" in self.metrics

    @property
    def has_ranking(self) -> bool:
        """Whether cross-validation ranked unlabelled rows."""
        return bool(self.finds) or "validation_pu_auc" in self.metrics

    @property
    def sensitivity_k(self) -> int:
        """The number of top-ranked rows among which `sensitivity` counts positives."""
        return int(self.finds["top"][len(self.finds["top"]) // 2])


@dataclass(frozen=True)
class SweepManifest:
    """The content of sweeps/<id>.json. The field names are the keys in that file.

    Attributes:
        experiment: the experiment's name, if there is one.
        command: the command line.
        axes: the keys that the grids or the command line set.
        runs: {run id: settings}, including runs that have not started.
        report: the `report` group of the config.
        started: when the command last started, in ISO 8601.
    """

    experiment: str | None
    command: str
    axes: list[str]
    runs: dict[str, Settings]
    report: dict[str, Any]
    started: str


@dataclass(frozen=True)
class RunStore:
    """The runs and sweeps in the output directory `root`. Reading a damaged file raises."""

    root: Path

    def get_run_directory(self, run_id: str) -> Path:
        """Return the run's directory, which may not exist."""
        return self.root / "runs" / run_id

    def find_record(self, run_id: str) -> RunRecord | None:
        """Return the run's record, or None if the run has not started."""
        path = self.get_run_directory(run_id) / _RECORD_FILE
        return _read_json(path, RunRecord) if path.exists() else None

    def read_records(self) -> list[RunRecord]:
        """Return all records, sorted by run id."""
        paths = sorted(self.root.glob(f"runs/*/{_RECORD_FILE}"))
        return [_read_json(path, RunRecord) for path in paths]

    def is_finished(self, run_id: str) -> bool:
        """Return whether the run has a record with the status `finished`."""
        record = self.find_record(run_id)
        return record is not None and record.status == "finished"

    def read_config(self, run_id: str) -> dict[str, Any]:
        """Return the resolved config of a run that has started."""
        return read_config(self.get_run_directory(run_id))

    def read_curve(self, run_id: str) -> list[dict[str, float]]:
        """Return the metrics of each evaluation so far."""
        path = self.get_run_directory(run_id) / _CURVES_FILE
        if not path.exists():
            return []
        # Read the record first: once it says `finished`, no process rewrites the curve.
        record = self.find_record(run_id)
        if record and _CURVES_FILE in record.checksums:
            _verify_checksum(path, record.checksums[_CURVES_FILE])
        return _parse_curve(path, record.metrics.get("step", 0) if record else 0)

    def read_manifests(self) -> list[SweepManifest]:
        """Return all manifests, oldest first."""
        manifests = [_read_json(path, SweepManifest) for path in self.root.glob("sweeps/*.json")]
        return sorted(manifests, key=lambda manifest: manifest.started)

    def save_record(self, record: RunRecord) -> None:
        """Write run.json. For a finished run, write the other files first: they are checksummed."""
        directory = self.get_run_directory(record.run)
        if record.status == "finished":
            checksums = {
                path.name: _compute_checksum(path)
                for path in sorted(directory.glob("[!.]*"))
                if path.name not in _FILES_WITHOUT_CHECKSUM and path.is_file()
            }
            record = replace(record, checksums=checksums)
        _write_json(directory / _RECORD_FILE, record)

    def save_config(self, run_id: str, config: dict[str, Any]) -> None:
        """Write config.yaml."""
        text = yaml.safe_dump(config, sort_keys=False, allow_unicode=True)
        write_atomic(self.get_run_directory(run_id) / _CONFIG_FILE, text)

    def save_curve(self, run_id: str, curve: list[dict[str, float]]) -> None:
        """Write curves.csv, with one row per evaluation, unless `curve` is empty."""
        if curve:
            text = io.StringIO()
            writer = csv.DictWriter(text, list(curve[0]), lineterminator="\n")
            writer.writeheader()
            writer.writerows(curve)
            write_atomic(self.get_run_directory(run_id) / _CURVES_FILE, text.getvalue())

    def save_manifest(self, manifest: SweepManifest, replaces: SweepManifest | None = None) -> None:
        """Write the manifest over one with the same experiment and runs, and delete `replaces`."""
        path = self._get_manifest_path(manifest)
        with self.acquire_locks(["sweeps"]):
            _write_json(path, manifest)
            if replaces and (replaced_path := self._get_manifest_path(replaces)) != path:
                replaced_path.unlink(missing_ok=True)

    @contextmanager
    def acquire_locks(self, names: Iterable[str], wait_message: str = "") -> Iterator[None]:
        """Hold file locks, which the operating system releases if the process dies.

        Args:
            names: the locks. They are acquired in sorted order, which prevents deadlocks.
            wait_message: a warning to log once if a lock is not available within two seconds.
        """
        with ExitStack() as locks:
            for name in sorted(names):
                lock = FileLock(self.root / ".locks" / name)
                try:
                    locks.enter_context(lock.acquire(timeout=2 if wait_message else -1))
                except Timeout:
                    logger.warning(wait_message)
                    wait_message = ""
                    locks.enter_context(lock)
            yield

    def _get_manifest_path(self, manifest: SweepManifest) -> Path:
        name = compute_fingerprint(manifest.experiment, sorted(manifest.runs))
        return self.root / "sweeps" / f"{name}.json"


def read_record(directory: Path) -> RunRecord:
    """Read the record in a run directory, and verify the files that its model is loaded from."""
    record = _read_json(directory / _RECORD_FILE, RunRecord)
    for name, checksum in record.checksums.items():
        if name != _CURVES_FILE:
            _verify_checksum(directory / name, checksum)
    is_unverified = record.status == "finished" and not record.checksums
    if is_unverified and (key := find_missing_config_key(read_config(directory), record.settings)):
        raise _build_damage_error(directory / _CONFIG_FILE, f"it lacks the key {key}")
    return record


def validate_format_version(path: Path, version: object) -> None:
    """Raise `WermError` unless this release can read `version`, the format of the file `path`."""
    if str(version) not in map(str, range(1, FORMAT_VERSION + 1)):
        raise WermError(
            f"{path} has format {version}, and this release of werm reads up to format "
            f"{FORMAT_VERSION}. Upgrade werm, or use another output_dir."
        )


def read_config(directory: Path) -> dict[str, Any]:
    """Return the resolved config in a run directory."""
    require_file(path := directory / _CONFIG_FILE)
    try:
        return dict(yaml.safe_load(path.read_bytes()))
    except (yaml.YAMLError, TypeError, ValueError):
        raise _build_damage_error(path, "it is not a YAML mapping") from None


def _parse_curve(path: Path, final_step: float) -> list[dict[str, float]]:
    """Parse curves.csv, which must reach `final_step`, the step of the run's recorded metrics."""
    try:
        text = path.read_text()
        rows = csv.DictReader(text.splitlines())
        curve = [{key: float(value) for key, value in row.items()} for row in rows]
        is_complete = text.endswith("\n") and curve[-1]["step"] >= final_step
    except (ValueError, TypeError, LookupError, csv.Error):
        is_complete = False
    if not is_complete:
        raise _build_damage_error(path, "a row is missing, truncated or not numeric")
    return curve


def _write_json(path: Path, content: RunRecord | SweepManifest) -> None:
    write_atomic(path, json.dumps({"format": FORMAT_VERSION} | asdict(content), indent=1) + "\n")


def _read_json[T](path: Path, content_type: type[T]) -> T:
    try:
        content = json.loads(path.read_bytes())
        validate_format_version(path, content.pop("format"))
        return content_type(**content)
    except (json.JSONDecodeError, UnicodeDecodeError, AttributeError, KeyError, TypeError) as error:
        raise WermError(f"{path} is damaged ({error}). Delete it, and train again.") from None


def _compute_checksum(path: Path) -> str:
    content = path.read_bytes()
    if path.suffix in _TEXT_SUFFIXES:
        # Git converts line endings on Windows, which does not change the parsed content.
        content = content.replace(b"\r\n", b"\n")
    return xxhash.xxh3_64_hexdigest(content)


def _verify_checksum(path: Path, expected: str) -> None:
    require_file(path)
    if _compute_checksum(path) != expected:
        raise _build_damage_error(path, "its checksum differs from the one in run.json")


def require_file(path: Path) -> None:
    """Raise `WermError` if a file of a run directory is missing."""
    if not path.exists():
        raise WermError(f"{path} is missing. {RESTORE_RUN_HINT}")


def _build_damage_error(path: Path, reason: str) -> WermError:
    return WermError(f"{path} is damaged: {reason}. {RESTORE_RUN_HINT}")
