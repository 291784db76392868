"""The content of the report's tables."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from werm.report.aggregation import Experiment, ExperimentPart, ReferenceIndex, RunGroup
from werm.report.config import format_selector, matches_selector
from werm.report.findings import FindingResult
from werm.report.formatting import Table, format_estimate, format_metric_name
from werm.report.settings import format_value, list_keys
from werm.report.statistics import Estimate, subtract_by_seed
from werm.utils.messages import format_items

CONSTANT_CLASSIFIER_HINT = (
    "Either the features carry no signal or training collapsed. Try a lower fit.lr or "
    "fit.weight_decay, or loss=logistic in place of sigmoid or ramp."
)


def build_results_table(part: ExperimentPart, extra_metrics: Sequence[str]) -> Table:
    """Build the table with a row for each run group.

    Its columns are the distinguishing settings, the number of seeds, the main metric, its paired
    difference from the baseline estimator, and those of `extra_metrics` that any run has.
    """
    keys = part.keys if "estimator" in part.keys else [*part.keys, "estimator"]
    groups, metric = part.groups, part.config.metric
    heading = format_metric_name(metric)
    setting_columns = {
        key: [format_value(group.versioned_settings.get(key, "")) for group in groups]
        for key in keys
    }
    number_columns = {
        "seeds": [format_seed_count(group) for group in groups],
        heading: [_format_mean(group, metric) for group in groups],
    }
    is_validated = any(group.settings.get("validation") == "folds" for group in groups)
    step = "the step that validation selected" if is_validated else "the last step"
    caption = f"Mean ± 95% t-interval over seeds, at {step}."
    if any(group.finished for group in groups) and not any(number_columns[heading]):
        caption += f" No run has the metric {metric}."

    estimators = {group.settings.get("estimator") for group in groups}
    if baseline := next((name for name in part.config.baseline if name in estimators), None):
        index = ReferenceIndex(groups, {"estimator": baseline})
        if any(differences := [_format_difference(group, index, metric) for group in groups]):
            number_columns[f"Δ from {baseline}"] = differences
            caption += f" Δ is the difference in {heading}, paired by seed."
    for name in extra_metrics:
        if name != metric and any(column := [_format_mean(group, name) for group in groups]):
            number_columns[format_metric_name(name)] = column
    if {"code", "data"} & set(keys):
        caption += " Runs are not pooled where the code or the data changed between sweeps."

    columns = [*setting_columns.values(), *number_columns.values()]
    rows = [list(row) for row in zip(*columns, strict=True)]
    numeric_columns = range(len(setting_columns), len(columns))
    return Table([*setting_columns, *number_columns], rows, numeric_columns, caption)


def build_cases_table(result: FindingResult) -> Table:
    """Build the table with a row for each case of a finding."""
    finding = result.finding
    is_difference = isinstance(finding.reference, dict) or bool(finding.since or finding.minus)
    rows = [
        [
            case.label,
            str(case.estimate.count),
            format_estimate(case.estimate, result.display_metric, signed=is_difference),
            f"{case.verdict}: {case.reason}" if case.reason else str(case.verdict),
        ]
        for case in result.cases
    ]
    heading = ("Δ " if is_difference else "") + format_metric_name(result.display_metric)
    return Table(["case", "seeds", heading, "verdict"], rows, range(1, 3))


def build_published_table(experiment: Experiment) -> Table:
    """Build the table that compares `report.published` with the measured results."""
    groups = [group for part in experiment.parts for group in part.plotted_groups]
    rows = []
    for published in experiment.config.published:
        metric = published.metric or experiment.config.metric
        measured = [
            (experiment.get_label(group), _format_mean(group, metric))
            for group in groups
            if matches_selector(published.of, group.settings)
        ]
        for label, mean in measured or [(format_selector(published.of), "not run")]:
            heading = format_metric_name(metric)
            rows.append([label, heading, mean, published.value, published.source])
    return Table(["runs", "metric", "measured here", "published", "source"], rows, range(2, 4))


def build_unfinished_table(experiment: Experiment) -> Table:
    """Build the table of failed, interrupted and missing runs, in that order."""
    rows = []
    for group in experiment.groups:
        label = experiment.get_label(group)
        for record in group.unfinished:
            seed = str(record.settings["seed"])
            rows.append([record.status, label, seed, record.run, record.error or ""])
        rows += [["missing", label, str(seed), run, ""] for run, seed in group.missing.items()]
    rows.sort(key=lambda row: row[0])
    return Table(["status", "settings", "seed", "run", "reason"], rows, range(2, 3))


def build_settings_table(part: ExperimentPart) -> Table:
    """Build the table of every key with the values that it takes."""
    all_settings, rows = [group.settings for group in part.groups], []
    for key in list_keys(all_settings):
        values = (format_value(settings[key]) for settings in all_settings if key in settings)
        rows.append([key, format_items(dict.fromkeys(values), 12)])
    return Table(["key", "values"], rows)


def build_environment_table(experiment: Experiment) -> Table:
    """Build the table of hardware and versions, with run counts where the values differ."""
    run_counts: dict[str, Counter[str]] = defaultdict(Counter)
    for group in experiment.groups:
        for record in (*group.finished.values(), *group.unfinished):
            for key, value in record.environment.items():
                run_counts[key][value] += 1
    rows = []
    for key, counts in sorted(run_counts.items(), key=lambda item: item[0] != "hardware"):
        counted = [f"{value} ({count} runs)" for value, count in counts.items()]
        rows.append([key, "; ".join(counted if len(counts) > 1 else counts)])
    return Table(["environment", "value"], rows)


def describe_constant_runs(experiment: Experiment) -> list[str]:
    """Return a sentence for each run group that has a constant classifier."""
    sentences = []
    for group in experiment.groups:
        if seeds := [
            seed for seed, flag in group.get_values_by_seed("is_constant").items() if flag
        ]:
            sentences.append(
                f"{experiment.get_label(group)}, seed={format_items(seeds)}: the classifier is "
                "constant, and predicts one class for every evaluated row."
            )
    return sentences


def format_seed_count(group: RunGroup) -> str:
    """Return the number of finished runs, such as `5`, or `3 of 5` if some are unfinished."""
    count = len(group.finished)
    return str(count) if count == group.run_count else f"{count} of {group.run_count}"


def _format_mean(group: RunGroup, metric: str) -> str:
    return format_estimate(group.estimate_mean(metric), metric)


def _format_difference(group: RunGroup, baselines: ReferenceIndex, metric: str) -> str:
    """Return an empty string unless the group has exactly one baseline."""
    if len(references := baselines.find_references(group)) != 1:
        return ""
    values = group.get_values_by_seed(metric)
    differences = subtract_by_seed(values, references[0].get_values_by_seed(metric))
    text = format_estimate(Estimate.from_samples(differences.values()), metric, signed=True)
    return f"{text} (n={len(differences)})" if 0 < len(differences) < len(values) else text
