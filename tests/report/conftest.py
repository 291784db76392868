import itertools
from dataclasses import replace

import pytest

from werm.report.aggregation import group_experiments
from werm.runs.store import RunRecord, RunStore, SweepManifest
from werm.utils.io import compute_fingerprint

BASE_SETTINGS = {
    "dataset": "digits",
    "bias": "none",
    "supervision": "full",
    "estimator": "uniform",
    "model": "linear",
    "fit": "default",
    "fit.epochs": None,
    "fit.lr": 0.01,
}


class FakeStore:
    """A store whose runs have the results that a test chooses."""

    def __init__(self, root):
        self.store = RunStore(root)
        self._pending = {}
        self._clock = itertools.count(10)

    def add_runs(self, errors, settings=(), *, first_seed=0, metrics=(), curve=None, **fields):
        """Add a run for each test error, or of the status "failed", "interrupted" or "missing"."""
        for seed, error in enumerate(errors, first_seed):
            run_settings = BASE_SETTINGS | dict(settings) | {"seed": seed}
            record = replace(RunRecord("", "finished", run_settings, "code", "data"), **fields)
            record = replace(
                record, run=compute_fingerprint(run_settings, record.code, record.data)
            )
            self._pending[record.run] = run_settings
            if error == "missing":
                continue
            if isinstance(error, str):
                reason = record.error or ("It diverged." if error == "failed" else None)
                record = replace(record, status=error, error=reason)
            else:
                record = replace(record, metrics={"test_error": error} | dict(metrics))
                points = enumerate([*(curve or [0.5]), error], 1)
                self.store.save_curve(
                    record.run,
                    [
                        {"step": 10 * i, "epoch": i, "test_error": e, "train_risk": e - 0.2}
                        for i, e in points
                    ],
                )
            self.store.save_record(record)

    def save_sweep(self, experiment="trial", axes=("estimator", "seed"), **report):
        """Save a manifest of the runs that were added since the previous one."""
        started = f"2030-01-01T00:00:{next(self._clock)}+00:00"
        command = f"werm train experiment={experiment}"
        manifest = SweepManifest(experiment, command, list(axes), self._pending, report, started)
        self._pending = {}
        self.store.save_manifest(manifest)
        return manifest

    @property
    def experiment(self):
        (experiment,) = group_experiments(self.store.read_manifests(), self.store.read_records())
        return experiment

    @staticmethod
    def build_bias_settings(gamma, estimator="uniform", bias="power_law", size_matched=False):
        settings = {"bias": bias, "bias.gamma": gamma, "bias.size_matched": size_matched}
        return settings | {"estimator": estimator}


@pytest.fixture
def fake_store(tmp_path):
    return FakeStore(tmp_path / "out")
