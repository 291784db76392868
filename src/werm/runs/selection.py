"""Select among a sweep's runs by their cross-validation criterion, never by test metrics."""

from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from werm.errors import WermError
from werm.evaluation import CRITERION
from werm.runs.store import RunRecord, RunStore
from werm.utils.messages import format_items

CRITERION_DESCRIPTIONS = {
    "auc": "the highest held-out AUC",
    "error": "the lowest held-out error",
    "log_loss": "the lowest held-out log loss",
    "rmse": "the lowest held-out RMSE",
}
# These config groups define the problem that a method has to solve.
_CONDITION_GROUPS = ("dataset", "bias", "supervision")
# These only change the features, so the criteria remain comparable.
_FEATURE_KEYS = ("dataset.ignore", "dataset.include", "dataset.categories", "dataset.text")
# These change the sample or the definition of the criterion.
_CRITERION_KEYS = ("seed", "estimator.prior", "validation", "validation.rule")


@dataclass(frozen=True)
class Selection:
    """The best of several comparable settings.

    Attributes:
        record: the run with the lowest seed, of the setting with the lowest mean criterion.
        candidate_count: the number of settings that were compared.
    """

    record: RunRecord
    candidate_count: int


def is_condition_key(key: str) -> bool:
    """Return whether `key` changes the problem, and not the method that solves it."""
    return key.partition(".")[0] in _CONDITION_GROUPS and key not in _FEATURE_KEYS


def is_tunable_key(key: str) -> bool:
    """Return whether runs that differ in `key` have comparable criteria."""
    return not is_condition_key(key) and key not in _CRITERION_KEYS


def get_rule(record: RunRecord) -> str:
    """Return the metric of a run's criterion, as a key of `CRITERION_DESCRIPTIONS`."""
    if "validation_rmse" in record.metrics:
        return "rmse"
    rule = record.settings["validation.rule"]
    if rule in ("auto", "last"):
        return "auc" if record.has_ranking else "log_loss"
    return rule


def select_candidate(candidates: Sequence[Sequence[RunRecord]]) -> int:
    """Return the index of the candidate setting with the lowest mean criterion.

    A candidate with a failed run is selected only if all have one, since its mean omits its worst
    seeds. The seed determines the sample, so means are over the common seeds, if there are any.

    Args:
        candidates: each setting's runs. Ties, and the absence of any criterion, give the first.
    """
    criteria = {
        index: by_seed
        for index, runs in enumerate(candidates)
        if (by_seed := {r.settings["seed"]: r.metrics[CRITERION] for r in runs if _is_scored(r)})
    }
    criteria = {
        index: by_seed
        for index, by_seed in criteria.items()
        if all(record.status != "failed" for record in candidates[index])
    } or criteria
    if not criteria:
        return 0
    seeds = set.intersection(*map(set, criteria.values()))
    return min(criteria, key=lambda i: fmean(criteria[i][seed] for seed in seeds or criteria[i]))


def select_best_runs(records: Iterable[RunRecord]) -> list[Selection]:
    """Return one selection for each set of comparable, finished, cross-validated runs."""
    settings_runs: dict[str, list[RunRecord]] = defaultdict(list)
    for record in records:
        settings_runs[repr(record.settings | {"seed": None})].append(record)
    problems: dict[Hashable, list[list[RunRecord]]] = defaultdict(list)
    for runs in settings_runs.values():
        if scored := next(filter(_is_scored, runs), None):
            problems[_get_problem_key(scored)].append(runs)
    selections = []
    for candidates in problems.values():
        best = filter(_is_scored, candidates[select_candidate(candidates)])
        first = min(best, key=lambda record: record.settings["seed"])
        selections.append(Selection(first, len(candidates)))
    return selections


def select_final_run(store: RunStore) -> str:
    """Return the id of the latest sweep's only run, or of the run that validation selects.

    Raises:
        WermError: if the sweep is unfinished, or does not determine a single run.
    """
    run_ids = [run_id for manifest in store.read_manifests()[-1:] for run_id in manifest.runs]
    records = [record for run_id in run_ids if (record := store.find_record(run_id))]
    if len(records) < len(run_ids) or any(record.status == "interrupted" for record in records):
        raise WermError(
            f"The latest sweep in {store.root} is unfinished. Run its command again, or give a "
            "run's directory."
        )
    candidates = [selection.record for selection in select_best_runs(records)] or records
    if len(candidates) != 1:
        directories = (store.get_run_directory(record.run) for record in candidates)
        raise WermError(
            f"No rule chooses among the runs of the latest sweep in {store.root}. Give one run's "
            f"directory: {format_items(directories, 4)}."
        )
    return candidates[0].run


def _is_scored(record: RunRecord) -> bool:
    return record.status == "finished" and CRITERION in record.metrics


def _get_problem_key(record: RunRecord) -> Hashable:
    items = [
        (key, repr(value))
        for key, value in record.settings.items()
        if key != "seed" and not is_tunable_key(key) and value not in (None, "auto")
    ]
    return record.has_ranking, *items
