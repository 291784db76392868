"""Grouping stored runs for reporting.

An output directory has `Experiment`s. Each has an `ExperimentPart` for each combination of data set
and supervision, whose `RunGroup`s hold the runs that differ only in their seed. `ReferenceIndex`
finds the groups that can be compared seed by seed.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

from werm.report.config import ReportConfig, Selector, matches_selector, validate_report_config
from werm.report.settings import (
    SIZE_MATCHED_KEY,
    build_run_group_key,
    build_sort_key,
    find_varying_keys,
    format_label,
    get_config_group,
    is_number,
)
from werm.report.statistics import Estimate
from werm.runs.store import RunRecord, Settings, SweepManifest

# Runs that differ in these keys share no table or plot.
_PART_KEYS = ("dataset", "supervision")
_TRAINING_LENGTH_KEYS = ("fit.epochs", "fit.steps")


@dataclass(eq=False)
class RunGroup:
    """Runs that differ only in their seed.

    Attributes:
        settings: without the seed.
        code, data: the runs' fingerprints; empty if no run has started.
        sweep_indices: the sweeps that include any of the runs, numbered from the oldest.
        finished: the records of finished runs by seed, in ascending order.
        unfinished: the records of failed and interrupted runs.
        missing: the seed by run id, for runs without a record.
        is_superseded: whether a later sweep ran these settings with other code or data.
    """

    settings: Settings
    code: str
    data: str
    sweep_indices: set[int] = field(default_factory=set)
    finished: dict[int, RunRecord] = field(default_factory=dict)
    unfinished: list[RunRecord] = field(default_factory=list)
    missing: dict[str, int] = field(default_factory=dict)
    is_superseded: bool = False

    @property
    def versioned_settings(self) -> Settings:
        """The settings, with the abbreviated fingerprints as the keys `code` and `data`."""
        return self.settings | {"code": self.code[:8], "data": self.data[:8]}

    @property
    def run_count(self) -> int:
        return len(self.finished) + len(self.unfinished) + len(self.missing)

    @property
    def failure_count(self) -> int:
        return sum(record.status == "failed" for record in self.unfinished)

    @property
    def is_size_matched(self) -> bool:
        return self.settings.get(SIZE_MATCHED_KEY) is True

    @property
    def age(self) -> tuple[int, str, str]:
        """A sort key that puts the groups of the latest sweep first."""
        return -max(self.sweep_indices, default=-1), self.code, self.data

    def get_values_by_seed(self, metric: str) -> dict[int, float]:
        """Return the value of `metric` for each finished run that has it."""
        runs = self.finished.items()
        return {seed: run.metrics[metric] for seed, run in runs if metric in run.metrics}

    def estimate_mean(self, metric: str) -> Estimate:
        """Return the mean of `metric` over the finished runs, with its 95% interval."""
        return Estimate.from_samples(self.get_values_by_seed(metric).values())

    def has_same_version(self, other: Self) -> bool:
        """Return whether both groups come from the same version of the code and the data.

        `code` also differs between options. The evidence is then a sweep that includes both groups
        or, for runs that use only built-in code, an equal fingerprint of werm's source.
        """
        has_same_code = self.code == other.code or bool(self._sources & other._sources)
        has_common_sweep = bool(self.sweep_indices & other.sweep_indices)
        return (has_same_code and self.data == other.data) or has_common_sweep

    @cached_property
    def _sources(self) -> set[str]:
        environments = (record.environment for record in self.finished.values())
        return {environment["source"] for environment in environments if "source" in environment}


@dataclass(frozen=True)
class ExperimentPart:
    """The run groups of one data set under one supervision.

    Attributes:
        keys: the keys that distinguish the groups.
        groups: sorted by `keys`.
        config: that of the latest sweep that includes any of the groups.
    """

    dataset: str | None
    supervision: str | None
    keys: list[str]
    groups: list[RunGroup]
    config: ReportConfig

    @property
    def name(self) -> str:
        return f"{self.dataset}, {self.supervision} supervision"

    @property
    def plotted_groups(self) -> list[RunGroup]:
        """The groups that have a finished run and are not superseded."""
        return [group for group in self.groups if group.finished and not group.is_superseded]


@dataclass(frozen=True)
class Experiment:
    """The union of the sweeps with one experiment name.

    Attributes:
        manifests: the sweeps, from the oldest.
        config: that of the latest sweep.
    """

    name: str | None
    manifests: list[SweepManifest]
    config: ReportConfig
    groups: list[RunGroup]

    @classmethod
    def from_records(
        cls, name: str | None, manifests: list[SweepManifest], records: Sequence[RunRecord]
    ) -> Self:
        """Group the runs that the manifests list, and those that have a record."""
        groups = _group_runs(manifests, {record.run: record for record in records})
        return cls(name, manifests, _resolve_config(manifests, groups), groups)

    @cached_property
    def parts(self) -> list[ExperimentPart]:
        parts = []
        for groups in partition_groups(self.groups, _PART_KEYS):
            keys = find_distinguishing_keys(groups)
            indices = sorted({index for group in groups for index in group.sweep_indices})
            config = _resolve_config([self.manifests[i] for i in indices] or self.manifests, groups)
            dataset, supervision = map(groups[0].settings.get, _PART_KEYS)
            parts.append(
                ExperimentPart(dataset, supervision, keys, sort_groups(groups, keys), config)
            )
        return parts

    @property
    def latest_records(self) -> list[RunRecord]:
        """The finished runs of the latest sweep."""
        finished = {run.run: run for group in self.groups for run in group.finished.values()}
        return [finished[run] for run in self._latest_runs if run in finished]

    def format_progress(self) -> str:
        """Return text such as `3 of 5 runs finished`."""
        finished_count = sum(len(group.finished) for group in self.groups)
        run_count = sum(group.run_count for group in self.groups)
        return f"{finished_count:,} of {run_count:,} runs finished"

    def is_trial(self, group: RunGroup) -> bool:
        """Return whether the latest sweep has no run of the group's training length."""
        length = build_sort_key(group.settings, _TRAINING_LENGTH_KEYS)
        return bool(self._latest_lengths) and length not in self._latest_lengths

    def get_label(self, group: RunGroup) -> str:
        """Return the group's estimator, and the settings that distinguish it from other groups."""
        return self._labels[group]

    @property
    def _latest_runs(self) -> dict[str, Settings]:
        return self.manifests[-1].runs if self.manifests else {}

    @cached_property
    def _latest_lengths(self) -> set[Hashable]:
        return {build_sort_key(run, _TRAINING_LENGTH_KEYS) for run in self._latest_runs.values()}

    @cached_property
    def _labels(self) -> dict[RunGroup, str]:
        part_keys = [key for key in _PART_KEYS if len(partition_groups(self.groups, [key])) > 1]
        return {
            group: format_label(group.versioned_settings, [*part_keys, *part.keys, "estimator"])
            for part in self.parts
            for group in part.groups
        }


class ReferenceIndex:
    """Finds the run groups that match a selector, and otherwise have a given group's settings."""

    def __init__(self, groups: Iterable[RunGroup], selector: Selector) -> None:
        self._selector = selector
        self._groups_by_keys: dict[frozenset[str], list[RunGroup]] = defaultdict(list)
        for group in sorted(groups, key=lambda group: group.age):
            if matches_selector(selector, group.settings):
                self._groups_by_keys[frozenset(group.settings)].append(group)
        self._indexes: dict[Hashable, dict[Hashable, list[RunGroup]]] = {}

    def find_references(self, group: RunGroup) -> list[RunGroup]:
        """Return the groups to compare `group` with: several if they vary in a key it lacks."""
        newest: dict[Hashable, RunGroup] = {}
        settings = group.settings
        for keys in self._groups_by_keys:
            common_keys = tuple(sorted((keys & settings.keys()) - self._selector.keys()))
            index = self._get_index(keys, common_keys)
            # A key that only one side has must be due to another option of its config group.
            config_groups = {get_config_group(key) for key in keys ^ settings.keys()}
            for other in index.get(build_sort_key(settings, common_keys), []):
                if (
                    all(settings.get(name) != other.settings.get(name) for name in config_groups)
                    and other.settings != settings
                    and group.has_same_version(other)
                ):
                    newest.setdefault(build_run_group_key(other.settings), other)
        return list(newest.values())

    def _get_index(
        self, keys: frozenset[str], common_keys: tuple[str, ...]
    ) -> dict[Hashable, list[RunGroup]]:
        if (keys, common_keys) not in self._indexes:
            index = self._indexes[keys, common_keys] = defaultdict(list)
            for group in self._groups_by_keys[keys]:
                index[build_sort_key(group.settings, common_keys)].append(group)
        return self._indexes[keys, common_keys]


def group_experiments(
    manifests: Sequence[SweepManifest], records: Sequence[RunRecord]
) -> list[Experiment]:
    """Group an output directory's sweeps and runs by experiment name.

    Runs that no manifest lists belong to the experiment whose name is None.
    """
    sweeps: dict[str | None, list[SweepManifest]] = defaultdict(list)
    run_ids: dict[str | None, set[str]] = defaultdict(set)
    for manifest in manifests:
        sweeps[manifest.experiment].append(manifest)
        run_ids[manifest.experiment].update(manifest.runs)
    if unlisted := {record.run for record in records}.difference(*run_ids.values()):
        run_ids[None] |= unlisted
    return [
        Experiment.from_records(name, sweeps[name], [each for each in records if each.run in ids])
        for name, ids in run_ids.items()
    ]


def partition_groups(groups: Sequence[RunGroup], keys: Sequence[str]) -> list[list[RunGroup]]:
    """Partition run groups by their values of `keys`, in order of first appearance."""
    partition: dict[Hashable, list[RunGroup]] = defaultdict(list)
    for group in groups:
        partition[build_sort_key(group.versioned_settings, keys)].append(group)
    return list(partition.values())


def find_distinguishing_keys(groups: Sequence[RunGroup]) -> list[str]:
    """Return the keys that distinguish the run groups, the model's first and the estimator's last.

    `code` and `data` are appended if that fingerprint varies, and no setting explains it.
    """
    keys = find_varying_keys([group.settings for group in groups])
    keys.sort(key=lambda key: {"model": -1, "estimator": 1}.get(get_config_group(key), 0))
    explaining_keys = {
        "code": [key for key in keys if "." not in key],
        "data": [key for key in keys if get_config_group(key) in ("dataset", "features")],
    }
    started = [group for group in groups if group.code]
    return keys + [
        name
        for name, causes in explaining_keys.items()
        if len(partition_groups(started, [*causes, name])) > len(partition_groups(started, causes))
    ]


def _group_runs(
    manifests: Sequence[SweepManifest], records: Mapping[str, RunRecord]
) -> list[RunGroup]:
    """Return the run groups, in the order in which the sweeps list them."""
    run_settings: dict[str, Settings] = {}
    sweep_indices = defaultdict(set)
    for index, manifest in enumerate(manifests):
        run_settings |= manifest.runs
        for run in manifest.runs:
            sweep_indices[run].add(index)
    run_settings |= {run: record.settings for run, record in records.items()}

    replicates = defaultdict(list)
    for run, settings in run_settings.items():
        replicates[build_run_group_key(settings)].append(run)
    groups = []
    for runs in replicates.values():
        settings = {key: value for key, value in run_settings[runs[0]].items() if key != "seed"}
        runs.sort(key=lambda run: run_settings[run]["seed"])
        started = [records[run] for run in runs if run in records]
        versions = _split_by_version(settings, started, sweep_indices)
        # Only a seed's latest run can be missing: after a change of code or data, no command
        # trains a run under its former id.
        oldest_first = sorted(runs, key=lambda run: max(sweep_indices[run], default=-1))
        latest_runs = {run_settings[run]["seed"]: run for run in oldest_first}
        versions[0].missing = {
            run: seed for seed, run in sorted(latest_runs.items()) if run not in records
        }
        groups += versions
    return groups


def _split_by_version(
    settings: Settings, records: list[RunRecord], sweep_indices: dict[str, set[int]]
) -> list[RunGroup]:
    """Return a run group for each version of the code and the data, the newest first."""
    by_version: dict[tuple[str, str], RunGroup] = {}
    for record in records:
        version = record.code, record.data
        group = by_version.setdefault(version, RunGroup(settings, *version))
        group.sweep_indices |= sweep_indices[record.run]
        if record.status == "finished":
            group.finished[record.settings["seed"]] = record
        else:
            group.unfinished.append(record)
    groups = sorted(by_version.values(), key=lambda group: group.age)
    for group in groups[1:]:
        group.is_superseded = True
    return groups or [RunGroup(settings, "", "")]


def _resolve_config(manifests: Sequence[SweepManifest], groups: Sequence[RunGroup]) -> ReportConfig:
    """Return the latest sweep's config, with a substitute for an error that no run has."""
    config = validate_report_config(manifests[-1].report if manifests else {})
    metrics = {name for group in groups for run in group.finished.values() for name in run.metrics}
    # A regression has no error, and neither has a PU run whose prior is unknown.
    substitute = {"test_error": "test_loss", "validation_error": "validation_pu_auc"}.get(
        config.metric
    )
    if config.metric not in metrics and substitute in metrics:
        return config.model_copy(update={"metric": substitute})
    return config


def sort_groups(groups: list[RunGroup], keys: Sequence[str]) -> list[RunGroup]:
    """Sort by `keys`: numbers in ascending order, and other values by first appearance."""
    ranks: dict[RunGroup, list[tuple[int, float]]] = {group: [] for group in groups}
    for key in keys:
        for index, members in enumerate(partition_groups(groups, [key])):
            value = members[0].versioned_settings.get(key)
            for group in members:
                ranks[group].append((1, value) if is_number(value) else (0, index))
    return sorted(groups, key=ranks.__getitem__)
