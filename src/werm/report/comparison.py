"""Arranging an experiment's run groups as methods by conditions.

Each key that varies has one of three roles.

- A *condition* key changes the problem, and defines the columns.
- A *method* key defines the rows.
- Any other key is a *setting*. If it varies within a cell, validation selects its value. If
  validation cannot, each value gets a row, so nothing is ever selected by a test metric.
"""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from werm.migrations import normalize_settings
from werm.report.aggregation import (
    Experiment,
    RunGroup,
    find_distinguishing_keys,
    partition_groups,
    sort_groups,
)
from werm.report.config import ReportConfig
from werm.report.labels import join_labels, list_labels
from werm.report.settings import (
    SIZE_MATCHED_KEY,
    build_sort_key,
    find_varying_keys,
    get_config_group,
    is_number,
)
from werm.runs.selection import is_condition_key, is_tunable_key, select_candidate

# Full supervision is a reference for every other option: these give no fewer labels.
_LABELLED_SUPERVISIONS = ("full", "given", "target_sample")


@dataclass(frozen=True)
class Entry:
    """One method's result under one condition.

    Attributes:
        group: the run group to show.
        candidates: the run groups that it was selected from, including itself.
    """

    group: RunGroup
    candidates: list[RunGroup]

    @property
    def tuned_keys(self) -> list[str]:
        """The keys whose values validation selected."""
        return find_varying_keys([group.settings for group in self.candidates])


@dataclass(frozen=True)
class Method:
    """A row of the comparison.

    Attributes:
        entries: by the index of the condition.
        is_reference: whether it trains on better data than the condition offers.
    """

    label: str
    entries: dict[int, Entry]
    is_reference: bool


@dataclass(frozen=True)
class Condition:
    """A column of the comparison, with the `labels` of the settings that distinguish it."""

    labels: list[str]
    metric: str


@dataclass(frozen=True)
class Comparison:
    """An experiment's results.

    Attributes:
        methods: the competing ones, followed by the references.
        unselected_keys: the settings that got rows only because their runs have no validation.
    """

    config: ReportConfig
    conditions: list[Condition]
    methods: list[Method]
    unselected_keys: list[str]

    @property
    def entries(self) -> list[Entry]:
        return [entry for method in self.methods for entry in method.entries.values()]


def build_comparison(experiment: Experiment) -> Comparison | None:
    """Arrange the latest version of each run group. With fewer than two, return None."""
    groups = [group for group in experiment.groups if not group.is_superseded]
    if len(groups) < 2 or not any(group.finished for group in groups):
        return None
    config = experiment.config
    keys = _list_condition_keys(groups, config)
    columns, references = _assign_columns(groups, keys)

    metrics = {group: part.config.metric for part in experiment.parts for group in part.groups}
    first_groups = [column[0] for column in columns]
    varying_keys = find_distinguishing_keys(first_groups)
    label_keys = [key for key in keys if key in varying_keys] or ["dataset"]
    conditions = [
        Condition(list_labels(group.versioned_settings, label_keys, config.labels), metrics[group])
        for group in first_groups
    ]

    # Values with equal labels share a row, such as two data sets' options of `augment`.
    method_keys = [key for key in config.methods if len(partition_groups(groups, [key])) > 1]
    cells: dict[tuple[str, ...], dict[int, list[RunGroup]]] = {}
    row_keys: dict[RunGroup, tuple[str, ...]] = {}
    for group in groups:
        reference_keys = ["supervision"] * (group in references) + [SIZE_MATCHED_KEY]
        own_keys = ["estimator", *reference_keys, *method_keys]
        row_keys[group] = tuple(list_labels(group.settings, own_keys, config.labels))
        cells.setdefault(row_keys[group], defaultdict(list))
    for index, column in enumerate(columns):
        for group in column:
            cells[row_keys[group]][index].append(group)

    methods = []
    unselected_keys: list[str] = []
    for labels, row in cells.items():
        split_keys = _find_unselectable_keys(list(row.values()))
        unselected_keys += filter(is_tunable_key, split_keys)
        methods += _build_methods(labels, row, split_keys, references, config)
    methods.sort(key=lambda method: method.is_reference)
    return Comparison(config, conditions, methods, list(dict.fromkeys(unselected_keys)))


def _list_condition_keys(groups: Sequence[RunGroup], config: ReportConfig) -> list[str]:
    """Return the varying keys that define the columns, the numeric ones last."""
    # A key that an earlier release's runs lack is no difference, if the others have its default.
    varying_keys = find_varying_keys([normalize_settings(group.settings) for group in groups])
    keys = [
        key
        for key in find_distinguishing_keys(groups)
        if (key == "data" or (key in varying_keys and is_condition_key(key)))
        and key not in (SIZE_MATCHED_KEY, *config.methods)
    ]
    keys = list(dict.fromkeys(config.conditions + keys))
    return sorted(keys, key=lambda key: any(is_number(g.settings.get(key)) for g in groups))


def _assign_columns(
    groups: Sequence[RunGroup], keys: Sequence[str]
) -> tuple[list[list[RunGroup]], set[RunGroup]]:
    """Return each column's run groups, and the fully supervised references among them.

    A reference comes last in every column that differs from it only in having weak supervision.
    """
    context_keys = [key for key in keys if get_config_group(key) != "supervision"]
    contexts = {group: build_sort_key(group.versioned_settings, context_keys) for group in groups}
    weak = {g for g in groups if g.settings.get("supervision") not in _LABELLED_SUPERVISIONS}
    weak_contexts = {contexts[group] for group in weak}
    references = [
        group
        for group in groups
        if group.settings.get("supervision") == "full" and contexts[group] in weak_contexts
    ]
    others = [group for group in groups if group not in references]
    columns = partition_groups(sort_groups(others, keys), keys)
    for column in columns:
        if weak.intersection(column):
            column += [group for group in references if contexts[group] == contexts[column[0]]]
    return columns, set(references)


def _find_unselectable_keys(cells: Sequence[list[RunGroup]]) -> list[str]:
    """Return the keys that vary within a cell, and whose value validation cannot select."""
    keys: list[str] = []
    for groups in cells:
        fixed_keys = [
            key
            for key in find_varying_keys([group.settings for group in groups])
            if not is_tunable_key(key)
        ]
        keys += fixed_keys
        for members in partition_groups(groups, fixed_keys):
            if members[0].settings.get("validation", "none") == "none":
                keys += find_varying_keys([group.settings for group in members])
    return list(dict.fromkeys(keys))


def _build_methods(
    labels: Sequence[str],
    cells: dict[int, list[RunGroup]],
    split_keys: Sequence[str],
    references: set[RunGroup],
    config: ReportConfig,
) -> list[Method]:
    """Return a row for each combination of `split_keys` in the cells of one method."""
    groups = list(dict.fromkeys(group for cell in cells.values() for group in cell))
    methods = []
    for members in partition_groups(sort_groups(groups, split_keys), split_keys):
        first, entries = members[0], {}
        for index, cell in cells.items():
            if candidates := [group for group in cell if group in members]:
                runs = [[*group.finished.values(), *group.unfinished] for group in candidates]
                entries[index] = Entry(candidates[select_candidate(runs)], candidates)
        label = join_labels([*labels, *list_labels(first.settings, split_keys, config.labels)])
        methods.append(Method(label, entries, first in references or first.is_size_matched))
    return methods
