"""Checking the claims in `report.findings` against an experiment's runs."""

import math
from dataclasses import dataclass
from enum import StrEnum

import numpy as np

from werm.report.aggregation import (
    Experiment,
    ReferenceIndex,
    RunGroup,
    find_distinguishing_keys,
    partition_groups,
)
from werm.report.config import Finding, format_selector, matches_selector
from werm.report.formatting import format_metric_name, get_display_scale
from werm.report.settings import format_label, is_number
from werm.report.statistics import Estimate, compute_log_slopes, subtract_by_seed
from werm.runs.store import RunStore

MIN_SEED_COUNT = 3


class Verdict(StrEnum):
    """The outcome of a check. The values are shown to the user."""

    HOLDS = "holds"
    FAILS = "does not hold"
    INCONCLUSIVE = "too few runs"


@dataclass(frozen=True)
class Case:
    """A claim's result for one run group.

    Attributes:
        estimate: of the group's metric, or of its paired difference from a reference group's.
        reason: why the verdict is inconclusive, or an empty string.
    """

    label: str
    estimate: Estimate
    verdict: Verdict
    reason: str


@dataclass(frozen=True)
class FindingResult:
    """A claim with its result for each run group that it selects."""

    finding: Finding
    metric: str
    cases: list[Case]

    @property
    def verdict(self) -> Verdict:
        """The claim holds if every case holds, and fails if any case fails."""
        verdicts = {case.verdict for case in self.cases}
        if Verdict.FAILS in verdicts:
            return Verdict.FAILS
        return Verdict.HOLDS if verdicts == {Verdict.HOLDS} else Verdict.INCONCLUSIVE

    @property
    def display_metric(self) -> str:
        """The metric name that determines the unit and the format of the cases' estimates."""
        return "slope" if self.finding.slope else self.metric

    def format_case_count(self) -> str:
        """Return in how many cases the claim holds, or an empty string if there is one case."""
        if not self.cases:
            return "no matching runs"
        count = sum(case.verdict is Verdict.HOLDS for case in self.cases)
        return f"shown in {count} of {len(self.cases)} cases" if len(self.cases) > 1 else ""

    def format_hypothesis(self) -> str:
        """Return the tested hypothesis as a sentence."""
        finding, scale = self.finding, get_display_scale(self.display_metric)
        quantity = format_metric_name(self.metric)
        if finding.minus:
            quantity = f"{quantity} minus the {format_metric_name(finding.minus)}"
        if finding.slope:
            quantity = f"slope of the mean {quantity} against {finding.slope}, on logarithmic axes,"
        if finding.since:
            quantity = f"change in {quantity} from {finding.since:.0%} of training to the end"
        relation = f"within {finding.margin * scale:g} of" if finding.margin else finding.relation
        if isinstance(finding.reference, dict):
            reference = f"that of {format_selector(finding.reference)}, paired by seed"
        else:
            reference = f"{finding.reference * scale:g}"
        return f"With {format_selector(finding.of)}, the {quantity} is {relation} {reference}."


def check_findings(experiment: Experiment, store: RunStore) -> list[FindingResult]:
    """Check each claim of the experiment's config. `store` supplies the learning curves."""
    results = []
    for finding in experiment.config.findings:
        metric = finding.metric or experiment.config.metric
        if finding.slope:
            cases = _check_slopes(finding, finding.slope, metric, experiment)
        else:
            cases = _check_means(finding, metric, experiment, store)
        results.append(FindingResult(finding, metric, cases))
    return results


def _check_means(
    finding: Finding, metric: str, experiment: Experiment, store: RunStore
) -> list[Case]:
    comparisons, cases = _list_comparisons(finding, experiment), []
    for label, group, reference in comparisons:
        values = _compute_quantity(group, metric, finding, store)
        samples, data_reason = list(values.values()), ""
        if reference is not None:
            reference_values = _compute_quantity(reference, metric, finding, store)
            samples = list(subtract_by_seed(values, reference_values).values())
        elif isinstance(finding.reference, dict):
            samples, data_reason = [], "there are no comparable runs"
        if group.finished and not values:
            names = filter(None, [metric, finding.minus])
            data_reason = f"these runs have no {' or no '.join(names)}"
        failure_count = group.failure_count + (reference.failure_count if reference else 0)
        verdict, reason = _test_hypothesis(finding, samples, len(comparisons), failure_count)
        cases.append(Case(label, Estimate.from_samples(samples), verdict, data_reason or reason))
    return cases


def _check_slopes(finding: Finding, key: str, metric: str, experiment: Experiment) -> list[Case]:
    """Return a case for each line: a set of run groups that differ only in `key`."""
    groups = [
        each for each in _select_groups(finding, experiment) if is_number(each.settings.get(key))
    ]
    other_keys = [other for other in find_distinguishing_keys(groups) if other != key]
    lines, cases = partition_groups(groups, other_keys), []
    for line in lines:
        x = [group.settings[key] for group in line]
        samples = compute_log_slopes(x, [group.get_values_by_seed(metric) for group in line])
        failure_count = sum(group.failure_count for group in line)
        verdict, reason = _test_hypothesis(finding, samples, len(lines), failure_count)
        if not samples:
            reason = f"a slope needs means above 0 at two values of {key}"
        label = format_label(line[0].versioned_settings, [*other_keys, "estimator"])
        cases.append(Case(label, Estimate.from_samples(samples), verdict, reason))
    return cases


def _select_groups(finding: Finding, experiment: Experiment) -> list[RunGroup]:
    return [
        group
        for part in experiment.parts
        for group in part.groups
        if not (group.is_superseded or experiment.is_trial(group))
        and matches_selector(finding.of, group.settings)
    ]


def _list_comparisons(
    finding: Finding, experiment: Experiment
) -> list[tuple[str, RunGroup, RunGroup | None]]:
    """Return a label, a selected run group and its reference group, if any, for each case."""
    selector = finding.reference
    index = ReferenceIndex(experiment.groups, selector) if isinstance(selector, dict) else None
    comparisons: list[tuple[str, RunGroup, RunGroup | None]] = []
    for group in _select_groups(finding, experiment):
        label = experiment.get_label(group)
        references = index.find_references(group) if index else []
        if len(references) > 1:
            comparisons += [
                (f"{label} against {experiment.get_label(reference)}", group, reference)
                for reference in references
            ]
        else:
            comparisons.append((label, group, references[0] if references else None))
    return comparisons


def _compute_quantity(
    group: RunGroup, metric: str, finding: Finding, store: RunStore
) -> dict[int, float]:
    """Return the metric by seed, with the finding's `since` and `minus` applied."""

    def read_metric(name: str) -> dict[int, float]:
        if finding.since is None:
            return group.get_values_by_seed(name)
        return _compute_changes(group, name, finding.since, store)

    values = read_metric(metric)
    return values if finding.minus is None else subtract_by_seed(values, read_metric(finding.minus))


def _compute_changes(
    group: RunGroup, metric: str, since: float, store: RunStore
) -> dict[int, float]:
    """Return by seed the metric's change from the fraction `since` of training to the end."""
    changes = {}
    for seed, record in group.finished.items():
        curve = [point for point in store.read_curve(record.run) if metric in point]
        if len(curve) > 1:
            steps, values = ([point[key] for point in curve] for key in ("step", metric))
            changes[seed] = values[-1] - float(np.interp(since * steps[-1], steps, values))
    return changes


def _test_hypothesis(
    finding: Finding, samples: list[float], case_count: int, failure_count: int
) -> tuple[Verdict, str]:
    """Return a case's verdict, and the reason if it is inconclusive.

    A case holds if its interval lies inside the claimed range, and fails if it lies outside. Every
    case must hold, so that test needs no correction for multiple comparisons. One failing case
    refutes the claim, so that test uses the Bonferroni correction.
    """
    # Omitting failed runs would bias the mean: the seeds that diverged are likely the worst ones.
    if failure_count:
        return Verdict.INCONCLUSIVE, f"{failure_count} of the runs failed"
    if len(samples) < MIN_SEED_COUNT:
        return Verdict.INCONCLUSIVE, f"a verdict needs {MIN_SEED_COUNT} seeds"
    centre = 0.0 if isinstance(finding.reference, dict) else finding.reference
    margin = finding.margin or 0.0
    low = -math.inf if finding.relation == "below" else centre - margin
    high = math.inf if finding.relation == "above" else centre + margin
    estimate = Estimate.from_samples(samples)
    if low < estimate.low and estimate.high < high:
        return Verdict.HOLDS, ""
    corrected = Estimate.from_samples(samples, alpha=0.05 / case_count)
    if corrected.high <= low or high <= corrected.low:
        return Verdict.FAILS, ""
    agreement = "agrees" if low < estimate.mean < high else "disagrees"
    return Verdict.INCONCLUSIVE, f"the mean {agreement}, but the interval is too wide"
