"""Search the keys that have an `interval(low, high)` with Optuna, on the validation criterion.

Optuna stores nothing. Its sampler is seeded, and a trial's value is read from the trial's runs. A
repeated command therefore proposes the same trials, and trains only the unfinished runs.
"""

import logging
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import TYPE_CHECKING, Annotated

from pydantic import Field, PositiveInt

from werm.errors import WermError
from werm.evaluation import CRITERION
from werm.experiments.execution import SweepExecution
from werm.experiments.identity import Run, is_result_key
from werm.experiments.overrides import MAX_RUN_COUNT
from werm.experiments.pipeline import is_enabled
from werm.experiments.sweep import GridPoint, Sweep
from werm.runs.selection import is_tunable_key
from werm.runs.store import RunRecord
from werm.utils.config import Config, bind_target

if TYPE_CHECKING:
    from optuna import Trial

logger = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class SearchConfig:
    """Settings of the `search` group. `configs/search/tpe.yaml` documents each."""

    trials: PositiveInt
    random_trials: PositiveInt | None
    batch_size: PositiveInt
    seed: Annotated[int, Field(ge=0, lt=2**32)]


class _Study:
    """The search for one combination of the keys that are not searched.

    Every study has the same sampler seed, so methods are compared on equal random trials.

    Args:
        points: the grid points, which differ only in `seed`.
        config: the search's settings.
    """

    def __init__(self, points: Sequence[GridPoint], config: SearchConfig) -> None:
        import optuna

        optuna.logging.set_verbosity(optuna.logging.WARNING)
        self._points, self._intervals = points, points[0].intervals
        startup_count = config.random_trials or config.trials
        sampler = optuna.samplers.TPESampler(seed=config.seed, n_startup_trials=startup_count)
        self._study = optuna.create_study(sampler=sampler, direction="minimize")

    def propose_trial(self) -> tuple["Trial", list[Config]]:
        """Return a new trial, and its config for each seed."""
        trial, values = self._study.ask(), {}
        # Sorted, so that the order of the overrides does not change the samples.
        for key, interval in sorted(self._intervals.items()):
            if interval.is_integer:
                bounds = int(interval.low), int(interval.high)
                value: float = trial.suggest_int(key, *bounds, log=interval.is_log)
            else:
                value = trial.suggest_float(key, interval.low, interval.high, log=interval.is_log)
            values[key] = interval.round_value(value)
        return trial, [point.build_config(values) for point in self._points]

    def complete_trial(self, trial: "Trial", records: Sequence[RunRecord]) -> None:
        """Report the mean criterion over the trial's seeds."""
        # The sampler would ignore a failed trial, and keep proposing values that diverge.
        criteria = [r.metrics[CRITERION] if r.status == "finished" else math.inf for r in records]
        self._study.tell(trial, fmean(criteria))


class SearchExecution(SweepExecution):
    """A validated search, which trains in rounds. Each round extends `manifest`.

    The constructor validates every grid point at both bounds of its intervals. Points without an
    interval train once, in the first round.
    """

    def __init__(self, sweep: Sweep, command: str) -> None:
        self._config: SearchConfig = bind_target("search", sweep.configs[0]["search"])()
        self._fixed_configs: list[Config] = []
        points_by_study: dict[str, list[GridPoint]] = {}
        bound_configs = list(sweep.configs)
        for point, config in zip(sweep.points, sweep.configs, strict=True):
            if not point.intervals:
                self._fixed_configs.append(config)
                continue
            _validate_point(point, config)
            upper_bounds = {key: i.round_value(i.high) for key, i in point.intervals.items()}
            bound_configs.append(point.build_config(upper_bounds))
            study_key = repr((point.base, sorted((point.values | {"seed": None}).items())))
            points_by_study.setdefault(study_key, []).append(point)
        self._study_points = list(points_by_study.values())
        if self._config.trials * sum(map(len, self._study_points)) > MAX_RUN_COUNT:
            raise WermError(f"The search has over {MAX_RUN_COUNT:,} runs. Lower search.trials.")
        try:
            super().__init__(replace(sweep, configs=bound_configs), command)
        except WermError as error:
            raise type(error)(
                f"{error}\nA search checks both ends of each interval. For an integer key, write "
                "int(interval(low,high))."
            ) from None
        self.manifest = replace(self.manifest, runs={})

    def run(self) -> None:
        """Propose, train and score `search.batch_size` trials of every study at a time."""
        studies = [_Study(points, self._config) for points in self._study_points]
        trial_count, batch_size = self._config.trials, self._config.batch_size
        for start in range(0, trial_count, batch_size):
            numbers = range(start + 1, min(start + batch_size, trial_count) + 1)
            trials = [(study, *study.propose_trial()) for study in studies for _ in numbers]
            # Trials can be equal, so each is planned alone to get the ids of its runs.
            plans = [self._plan_configs(configs) for _, _, configs in trials]
            if not start and self._fixed_configs:
                plans.append(self._plan_configs(self._fixed_configs))
            runs = {run.id: run for trial_runs, _ in plans for run in trial_runs}
            planned = {item.run.id: item for _, items in plans for item in items}
            previous = self.manifest
            settings = previous.runs | {run.id: run.settings for run in runs.values()}
            self.manifest = replace(previous, runs=settings)
            self.store.save_manifest(self.manifest, replaces=previous)
            if planned:
                label = f"s {numbers[0]} to {numbers[-1]}" if numbers[1:] else f" {numbers[0]}"
                logger.info("Trial%s of %d: %d runs to train", label, trial_count, len(planned))
                self._train_runs(list(runs.values()), list(planned.values()))
            for (study, trial, _), (trial_runs, _) in zip(trials, plans, strict=False):
                if not (records := self._read_final_records(trial_runs)):
                    return
                study.complete_trial(trial, records)

    def _read_final_records(self, runs: Sequence[Run]) -> list[RunRecord]:
        """Return the runs' records, or none if a callback has interrupted any of the runs."""
        records = [self.store.find_record(run.id) for run in runs]
        final = [record for record in records if record and record.status != "interrupted"]
        return final if len(final) == len(runs) else []


def _validate_point(point: GridPoint, config: Config) -> None:
    for key, interval in point.intervals.items():
        if not is_tunable_key(key) or not is_result_key(key):
            raise WermError(
                f"{key}={interval} cannot be searched: the validation criterion cannot choose "
                f"between its values. List them: {key}={interval.low},{interval.high}."
            )
        if key.startswith("fit.") and config["estimator"]["name"] == "lda":
            raise WermError(f"{key}={interval} cannot be searched: estimator=lda does not use it.")
        if not is_enabled(config, "validation"):
            raise WermError(
                f"{key}={interval} is a search, which minimises the validation criterion and never "
                "a test metric. Add validation=folds."
            )
