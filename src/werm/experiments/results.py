"""Build the record of a run from its training module."""

from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from werm.data.dataset import Dataset
from werm.evaluation import CRITERION
from werm.evaluation.balance import save_balance
from werm.evaluation.diagnostics import (
    describe_assumptions,
    describe_leaking_columns,
    describe_selection_bias,
)
from werm.evaluation.ranking import Ranking, estimate_positives_across_priors
from werm.evaluation.result import CrossValidationResult
from werm.evaluation.sets import LabelledEvaluationSet
from werm.evaluation.test_split import build_test_set
from werm.experiments.final_model import FinalModel
from werm.experiments.identity import Run
from werm.explanation.run import explain_run
from werm.risk.bounds import excess_risk_bound
from werm.risk.rewrite import Rewrite
from werm.runs.provenance import compute_package_fingerprint, get_versions
from werm.runs.store import RANKING_FILE, RunRecord
from werm.stats.metrics import Interval
from werm.stats.scores import convert_to_logits
from werm.stats.weights import effective_sample_size
from werm.training.cross_validation import BaseCrossValidationModule
from werm.training.module import BaseStackModule
from werm.utils.device import describe_device


def build_pending_record(run: Run) -> RunRecord:
    """Return the record of a run whose module has not been built."""
    environment = {"started_by": run.release} if run.release else {}
    return RunRecord(
        run.id, "interrupted", run.settings, run.code, run.data, environment=environment
    )


def build_initial_record(
    run: Run, module: BaseStackModule, member_index: int, dataset: Dataset, stack_ids: list[str]
) -> RunRecord:
    """Return the record of a started run: its sample, its weights and its environment."""
    rewrite = module.members[member_index].sampler.rewrite
    rows = np.flatnonzero(np.bincount(rewrite.rows))
    metrics: dict[str, float] = {"rows": len(rows), **rewrite.metrics}
    stratum_count = len(dataset.strata)
    sample_counts = np.bincount(dataset.train.strata[rows], minlength=stratum_count)
    strata: dict[str, list[Any]] = {
        "name": list(dataset.strata),
        "target_share": [None if np.isnan(s) else s for s in dataset.strata_shares.tolist()],
        "sample_share": (sample_counts / len(rows)).tolist(),
        "weight": [None] * stratum_count,
        "test_error": [None] * stratum_count,
    }
    if rewrite.is_diagonal:
        weights = rewrite.compute_importance_weights()
        metrics["effective_sample_size"] = effective_sample_size(weights)
        metrics["largest_weight"] = float(weights.max())
        row_strata = dataset.train.strata[rewrite.rows]
        strata["weight"] = _average_by_stratum(weights, row_strata, stratum_count)
    else:
        metrics |= _compute_worst_group_metrics(rewrite)
    environment = get_versions() | {
        "hardware": describe_device(module.inputs.device),
        "precision": str(module.inputs.dtype).removeprefix("torch."),
    }
    if run.is_built_in:
        environment["source"] = compute_package_fingerprint()
    record = build_pending_record(run)
    return replace(
        record,
        metrics=metrics,
        strata=strata,
        classes=list(dataset.classes),
        input_shape=list(module.inputs.train.shape[1:]),
        environment=environment | record.environment,
        stack=stack_ids,
    )


def build_diverged_record(
    record: RunRecord, module: BaseStackModule, member_index: int
) -> RunRecord:
    """Return `record`, marked as failed at the step where the member diverged."""
    step = module.members[member_index].curve[-1]["step"]
    reason = f"Training diverged: the scores or the risk were not finite at step {step}."
    return replace(record, status="failed", error=f"{reason} Try a lower fit.lr.")


def build_final_record(
    record: RunRecord, module: BaseStackModule, member_index: int, dataset: Dataset
) -> RunRecord:
    """Return `record`, finished with the metrics of the last step: test labels select nothing."""
    member = module.members[member_index]
    rewrite, last_point = member.sampler.rewrite, member.curve[-1]
    metrics, strata = last_point | record.metrics, dict(record.strata)
    if (stack_errors := module.get_evaluation().errors) is not None:
        test, errors = dataset.test, stack_errors[member_index].cpu().numpy()
        strata["test_error"] = _average_by_stratum(
            errors, test.strata, len(dataset.strata), test.weights
        )
        metrics |= _find_worst_stratum_error(strata["test_error"])
        if len(dataset.classes) == 2 and test.labels.any():
            metrics["test_f1"] = compute_f1_score(errors, test.labels, test.weights)
        if len(np.unique(test.labels)) > 1:
            metrics["is_constant"] = float(is_constant_classifier(errors, test.labels))
    if dataset.bayes_error is not None:
        metrics["excess_risk"] = last_point["test_error"] - dataset.bayes_error
    if len(suprema := module.suprema[member_index]) and (suprema >= 0).all():
        weights = rewrite.compute_importance_weights()
        metrics["rademacher_average"] = average = float(suprema.mean())
        metrics["excess_risk_bound"] = excess_risk_bound(weights, average)
    if rewrite.derived:
        metrics |= rewrite.derived(metrics)
    return replace(record, status="finished", metrics=metrics, strata=strata)


def build_cross_validated_record(
    record: RunRecord,
    module: BaseCrossValidationModule,
    model: FinalModel,
    dataset: Dataset,
    directory: Path,
) -> RunRecord:
    """Return `record` of a run with validation=folds, finished with the metrics of `model`.

    This also writes into `directory` the balance of a weighted run, the explanations of a user's
    table, and the ranking for PU learning on a user's data.
    """
    result, user_data = model.result, dataset.user_data
    metrics = module.best_point | record.metrics
    if model.member_weights:
        # The curve's criterion is the network's, and a sweep must compare the stored models.
        metrics[CRITERION] = result.compute_criterion(module.rule)
        metrics |= {f"member_weight_{name}": value for name, value in model.member_weights.items()}
        record = replace(record, environment=record.environment | {"lightgbm": version("lightgbm")})
    metrics |= _flatten_intervals("validation", result.estimate_metrics())
    metrics |= _flatten_selection_bias(result)
    if dataset.classes and not result.problem.is_prior_unknown:
        # A model that ranks rare positives well may never reach a probability of 1/2.
        predictions = convert_to_logits(result.calibration(result.scores)).argmax(1)
        ranks_above_chance = metrics.get("validation_auc_low", 0) > 0.5
        metrics["is_constant"] = float(not predictions.std() and not ranks_above_chance)
    notes = [*(user_data.notes if user_data else ()), *describe_assumptions(result.problem)]
    notes += describe_selection_bias(result)
    notes += describe_leaking_columns(user_data.leaking_columns if user_data else ())
    notes += model.describe_members(record.settings["estimator"])
    save_balance(result.problem, directory)

    if test := build_test_set(dataset, result.problem):
        test_set, note = test
        test_set = replace(test_set, group_ids=dataset.test.grouping.get_group_ids(test_set.rows))
        scores = model.test_scores[test_set.rows]
        metrics |= _flatten_intervals("test", result.estimate_metrics_on(test_set, scores))
        notes += [note, *dataset.test.grouping.notes]
        if isinstance(test_set, LabelledEvaluationSet) and not result.problem.is_prior_unknown:
            errors = convert_to_logits(scores).argmax(1) != test_set.labels
            stratum_errors = _average_by_stratum(
                errors, dataset.test.strata[test_set.rows], len(dataset.strata), test_set.weights
            )
            metrics |= _find_worst_stratum_error(stratum_errors)
            record = replace(record, strata=record.strata | {"test_error": stratum_errors})
    reasons: dict[str, Any] = {}
    if (features := model.column_features) is not None:
        reasons, reason_notes = explain_run(
            model.compute_scores, module.plan, result, module.rule, dataset, features, directory
        )
        notes += reason_notes
    record = replace(record, status="finished", metrics=metrics, notes=notes)
    if not result.rankings or not len((ranking := result.rankings[0]).rows):
        return record

    if user_data:
        columns = ranking.get_output_columns() | reasons
        user_data.write_rows(ranking.rows, columns, directory / RANKING_FILE)
    if not ranking.has_probabilities:
        return record
    record = replace(record, finds=_tabulate_positives_at_k(result.rankings))
    sensitivity = result.compute_prior_sensitivity(record.sensitivity_k)
    return replace(record, sensitivity=sensitivity)


def is_constant_classifier(errors: np.ndarray, labels: np.ndarray) -> bool:
    """Return whether the rows' 0-1 `errors` are those of one predicted class, or of tied scores."""
    return bool(np.array_equal(errors, labels != labels[errors.argmin()]) or (errors == 0.5).all())


def compute_f1_score(errors: np.ndarray, labels: np.ndarray, weights: np.ndarray | None) -> float:
    """Return the F1 score of class 1 from the rows' 0-1 `errors` and binary `labels`, (rows,)."""
    true_positives = np.average((1 - errors.astype(float)) * labels, weights=weights)
    return float(2 * true_positives / (2 * true_positives + np.average(errors, weights=weights)))


def _find_worst_stratum_error(errors: list[float | None]) -> dict[str, float]:
    """Return the highest of the strata's errors as a metric, if at least two have test rows."""
    known = [error for error in errors if error is not None]
    return {"test_worst_stratum_error": max(known)} if len(known) > 1 else {}


def _compute_worst_group_metrics(rewrite: Rewrite) -> dict[str, float]:
    """Return the worst weight diagnostics over the groups that have unequal row weights."""
    groups = [rewrite.row_weights[rewrite.groups == j] for j in np.flatnonzero(rewrite.sizes)]
    if not (weighted := [weights for weights in groups if np.ptp(weights)]):
        return {}
    return {
        "effective_sample_size": min(map(effective_sample_size, weighted)),
        "largest_weight": max(float(weights.max()) for weights in weighted),
    }


def _average_by_stratum(
    values: np.ndarray, strata: np.ndarray, stratum_count: int, weights: np.ndarray | None = None
) -> list[float | None]:
    """Return each stratum's weighted mean of `values`, or None for an empty stratum."""
    totals = np.bincount(strata, values if weights is None else values * weights, stratum_count)
    counts = np.bincount(strata, weights, stratum_count)
    pairs = zip(totals, counts, strict=True)
    return [float(total / count) if count else None for total, count in pairs]


def _flatten_intervals(prefix: str, estimates: dict[str, Interval]) -> dict[str, float]:
    return {
        f"{prefix}_{name}{suffix}": value
        for name, interval in estimates.items()
        for suffix, value in zip(("", "_low", "_high"), interval, strict=True)
    }


def _flatten_selection_bias(result: CrossValidationResult) -> dict[str, float]:
    if (test := result.scar_test) is None:
        return {}
    metrics = {"scar_p_value": test.p_value, "scar_rejected": float(test.is_rejected)}
    for ratio, low, high in zip(*result.bias_sensitivity.values(), strict=True):
        prefix = f"validation_error_ratio{ratio}"
        metrics |= {f"{prefix}_low": low, f"{prefix}_high": high}
    return metrics


def _tabulate_positives_at_k(rankings: list[Ranking]) -> dict[str, list[float]]:
    """Estimate the positives in the top k, for round k near their total and for all rows."""
    row_count, positive_count = len(rankings[0].rows), rankings[0].probabilities.sum()
    round_numbers = [digit * 10**power for power in range(1, 9) for digit in (1, 2, 5)]
    cutoffs = [k for k in round_numbers if k < row_count and k <= max(100, 5 * positive_count)]
    rows = [(k, *estimate_positives_across_priors(rankings, k)) for k in [*cutoffs[-6:], row_count]]
    columns = map(list, zip(*rows, strict=True))
    return dict(zip(("top", "expected", "low", "high"), columns, strict=True))
