"""Writing an output directory's results.csv, tables, plots and report.html."""

import csv
import io
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from werm.data.tables.csv_injection import is_formula
from werm.errors import WermError
from werm.report.settings import build_sort_key, find_varying_keys, format_value, is_number
from werm.runs.store import RunRecord, RunStore, SweepManifest
from werm.utils.io import compute_fingerprint, write_atomic

_LOCK_NAMES = ["report"]
# The fingerprint by path of each table and plot that the last report wrote.
_FINGERPRINTS_FILE = ".report-files.json"


def build_report(store: RunStore) -> Path:
    """Write results.csv, the tables, the plots and report.html, and return the page's path."""
    if not any(store.root.glob("sweeps/*.json")) and not any(store.root.glob("runs/*/run.json")):
        raise WermError(
            f"{store.root} holds no runs. Give the output_dir of a `werm train`: the directory "
            "that contains runs/, such as outputs/demo."
        )
    # Imported here, so that writing results.csv after Ctrl-C does not wait for Matplotlib.
    from werm.report.aggregation import group_experiments
    from werm.report.page import render_page

    page_path = store.root / "report.html"
    # Reading is under the lock too, so that a stale report never replaces a newer one.
    with store.acquire_locks(_LOCK_NAMES):
        html, files = render_page(group_experiments(*_update_results_file(store)), store)
        _replace_files(store.root, files)
        write_atomic(page_path, html)
    return page_path


def write_results(store: RunStore) -> None:
    """Write only results.csv, which has a row for each stored run."""
    with store.acquire_locks(_LOCK_NAMES):
        _update_results_file(store)


def _update_results_file(store: RunStore) -> tuple[list[SweepManifest], list[RunRecord]]:
    # A sweep saves its manifest first, so in this order every record's manifest is read.
    records, manifests = store.read_records(), store.read_manifests()
    write_atomic(store.root / "results.csv", _format_results_csv(records, manifests))
    return manifests, records


def _replace_files(root: Path, files: dict[str, bytes]) -> None:
    """Write `files`, and delete the previous report's other files unless they were edited."""
    fingerprints_path = root / _FINGERPRINTS_FILE
    previous = json.loads(fingerprints_path.read_bytes()) if fingerprints_path.exists() else {}
    stale_names = previous.keys() - files
    for path in [*root.glob("tables/*"), *root.glob("figures/*")]:
        name = path.relative_to(root).as_posix()
        if name in stale_names and compute_fingerprint(path.read_bytes()) == previous[name]:
            path.unlink()
    fingerprints = {name: compute_fingerprint(content) for name, content in files.items()}
    write_atomic(fingerprints_path, json.dumps(fingerprints))
    for name, content in files.items():
        write_atomic(root / name, content)


def _format_results_csv(records: Sequence[RunRecord], manifests: Sequence[SweepManifest]) -> str:
    swept_keys = _list_swept_keys(records, manifests)
    keys, sort_keys = ["estimator", "seed", *swept_keys], [*swept_keys, "estimator", "seed"]
    records = sorted(records, key=lambda r: (build_sort_key(r.settings, sort_keys), r.run))
    fingerprints = _find_varying_fingerprints(records, ["estimator", *swept_keys])
    measured = {name for record in records for name in record.metrics}
    metrics = ["test_error", *sorted(measured - {"test_error"})]

    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(map(_format_cell, ["run", "status", *keys, *fingerprints, *metrics]))
    for record in records:
        row = [record.run, record.status, *map(record.settings.get, keys)]
        row += [getattr(record, name) for name in fingerprints]
        writer.writerow(map(_format_cell, [*row, *map(record.metrics.get, metrics)]))
    return text.getvalue()


def _list_swept_keys(records: Sequence[RunRecord], manifests: Sequence[SweepManifest]) -> list[str]:
    """Return the keys that a sweep names or that vary, except `estimator` and `seed`."""
    # A sweep's axes include paths and the like, which are not settings of a run.
    setting_keys = {key for each in manifests for run in each.runs.values() for key in run}
    axes = [key for manifest in manifests for key in manifest.axes if key in setting_keys]
    varying_keys = find_varying_keys([record.settings for record in records])
    return [key for key in dict.fromkeys(axes + varying_keys) if key not in ("estimator", "seed")]


def _find_varying_fingerprints(records: Sequence[RunRecord], keys: Sequence[str]) -> list[str]:
    """Return which of `code` and `data` differ between runs that agree on `keys`."""
    keyed = [(build_sort_key(record.settings, keys), record) for record in records]
    group_count = len({key for key, _ in keyed})
    return [
        name
        for name in ("code", "data")
        if len({(key, getattr(record, name)) for key, record in keyed}) > group_count
    ]


def _format_cell(value: Any) -> Any:
    if value is None or is_number(value):
        return value
    text = format_value(value)
    return f"'{text}" if is_formula(text) else text
