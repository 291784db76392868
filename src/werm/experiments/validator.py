"""Validate runs before training, so that a sweep with an invalid run does not start."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from torch import nn

from werm.data.dataset import Dataset
from werm.data.paths import list_data_paths
from werm.data.simulation.bias import keep_all_rows
from werm.data.simulation.labelling import simulate_target_sample
from werm.errors import WermError
from werm.evaluation.folds import build_fold_plan
from werm.evaluation.label_type import are_test_labels_flags
from werm.evaluation.problem import Problem
from werm.evaluation.test_split import build_test_set
from werm.experiments.final_model import is_blend
from werm.experiments.pipeline import Pipeline, is_enabled
from werm.risk.estimators.target_sample import USER_DATA_HINT
from werm.risk.rewrite import Rewrite
from werm.training.cross_validation import CrossValidationConfig
from werm.training.protocols import validate_regulariser
from werm.utils.config import Config, bind_target
from werm.utils.messages import format_items


@dataclass(frozen=True)
class StackSignature:
    """The sample-dependent values that all members of a stack must share.

    Attributes:
        refresh_schedule: if the rewrite is refreshed, its row count followed by the refresh times.
    """

    step_count: int
    batch_size: int
    is_diagonal: bool
    weight_decay: float
    refresh_schedule: tuple[float, ...] = ()


def validate_run(pipeline: Pipeline, config: Config) -> StackSignature:
    """Build everything that the run needs except its training module, and return its signature.

    Raises:
        WermError: if the run could not be trained or evaluated.
    """
    dataset = pipeline.load_dataset(config)
    _validate_target_sample(dataset, config)
    problem = pipeline.build_problem(config)
    _validate_rewrite(problem)
    fit, loss = pipeline.build_training_config(config), pipeline.build_loss(config)
    rewrite, profile = problem.rewrite, pipeline.profile_model(config)
    pipeline.build_augmentation(config)
    _reject_leaking_columns(dataset, problem)
    if validation := pipeline.build_validation_config(config):
        _validate_cross_validation(pipeline, config, problem, validation)
    elif is_blend(config):
        raise WermError(
            f"model={config['model']['name']} weights its members by held-out scores, so it needs "
            "validation=folds. With validation=none, use model=gated."
        )
    else:
        _require_prior(problem)
        _require_true_test_labels(dataset, problem)

    model = pipeline.get_prototype_model(config)
    fit.validate_run(model, rewrite, loss, profile.is_stochastic)
    regulariser = bind_target("regulariser", config["regulariser"]).func
    validate_regulariser(regulariser, fit.teacher, problem.observed)
    rewrite.validate_loss(loss)
    pipeline.adapt_model(model, config)
    row_count = len(rewrite.rows)
    batch_size = fit.create_sampler(rewrite, config["seed"]).batch_size
    if batch_size == 1 and any(isinstance(layer, nn.BatchNorm1d) for layer in model.modules()):
        raise WermError("BatchNorm needs at least two rows per batch. Increase fit.batch_size.")
    return StackSignature(
        step_count=fit.count_steps(row_count, batch_size),
        batch_size=batch_size,
        is_diagonal=rewrite.is_diagonal,
        weight_decay=fit.compute_weight_decay(rewrite),
        refresh_schedule=(row_count, *rewrite.refresh.times) if rewrite.refresh else (),
    )


def validate_device(pipeline: Pipeline, config: Config) -> None:
    """Raise `WermError` unless this process can use `fit.device` and `fit.cuda_graph`."""
    device = pipeline.resolve_device(config)
    if pipeline.build_training_config(config).cuda_graph is True and device.type != "cuda":
        raise WermError(f"fit.cuda_graph=true needs a GPU with CUDA, but the device is {device}.")


def validate_output_directory(pipeline: Pipeline, config: Config, directory: Path) -> None:
    """Raise `WermError` if results would overwrite a user's table, or land among their images."""
    if not pipeline.load_dataset(config).user_data:
        return
    for path in list_data_paths(config["dataset"]):
        if (directory / "results.csv").resolve().is_relative_to(path.resolve()):
            raise WermError(
                f"output_dir={directory} would write over or into your data, {path}. Use another "
                "output_dir."
            )


def _validate_target_sample(dataset: Dataset, config: Config) -> None:
    """Refuse to draw the target sample from a user's rows, unless their bias is simulated."""
    draws_target = bind_target("supervision", config["supervision"]).func is simulate_target_sample
    simulates_bias = bind_target("bias", config["bias"]).func is not keep_all_rows
    if dataset.user_data and draws_target and not simulates_bias:
        raise WermError(
            "supervision=target_sample would draw the target sample from dataset.path, which is "
            "the biased sample itself, so the weights would correct nothing. " + USER_DATA_HINT
        )


def _validate_rewrite(problem: Problem) -> None:
    column_count, rewrite = max(1, len(problem.observed.class_names)), problem.rewrite
    if not isinstance(rewrite, Rewrite):
        raise WermError(f"The estimator returned {type(rewrite).__name__}. Expected a Rewrite.")
    if rewrite.mixing.shape[-1] != column_count:
        raise WermError(
            f"Rewrite.mixing has shape {rewrite.mixing.shape}. Expected {column_count} columns, "
            "one for each class."
        )


def _reject_leaking_columns(dataset: Dataset, problem: Problem) -> None:
    if dataset.user_data and dataset.user_data.leaking_columns and problem.prior is not None:
        names = format_items(map(repr, dataset.user_data.leaking_columns))
        raise WermError(
            f"The column {names} leaks the label: it alone separates most labelled positives from "
            "the other rows, so a model would only learn which rows are labelled. Exclude it with "
            "dataset.ignore. If every positive is labelled, label the other rows 0 and omit "
            "estimator.prior."
        )


def _require_prior(problem: Problem) -> None:
    if problem.is_prior_unknown and not problem.rewrite.metrics["prior_low"]:
        raise WermError(
            "validation=none measures the test error, which needs the prior, and that could not "
            "be estimated. Give estimator.prior, or use validation=folds to only rank the rows."
        )


def _require_true_test_labels(dataset: Dataset, problem: Problem) -> None:
    labels, observed = dataset.test.labels, problem.observed
    if dataset.user_data and (observed.follow_up or observed.population or not dataset.classes):
        raise WermError(
            "validation=none does not support dataset.task=regression, dataset.event, margins or "
            "dataset.target_path. Use validation=folds, which also evaluates dataset.test_path."
        )
    if not len(labels) or not dataset.test.is_labelled.all():
        raise WermError(
            "validation=none needs test rows that all have a label. Give them as "
            "dataset.test_path, or use validation=folds."
        )
    if dataset.user_data and are_test_labels_flags(
        labels, observed, problem.prior, dataset.test.weights
    ):
        raise WermError(
            "validation=none needs true test labels. For PU labels, use validation=folds."
        )


def _validate_cross_validation(
    pipeline: Pipeline, config: Config, problem: Problem, validation: CrossValidationConfig
) -> None:
    dataset = pipeline.load_dataset(config)
    if dataset.user_data and np.isnan(dataset.strata_shares).any():
        raise WermError(
            "dataset.strata corrects nothing without the target's stratum proportions. Give them "
            "as dataset.target=census.csv, or give a sample of the target as dataset.test_path."
        )
    if not dataset.classes and validation.rule in ("auc", "error"):
        raise WermError(
            f"validation.rule={validation.rule} is for classes. For regression, use auto, which "
            "minimises the RMSE, or last."
        )
    validation.resolve_rule(problem)
    build_test_set(dataset, problem)
    if is_enabled(config, "regulariser"):
        raise WermError(
            f"regulariser={config['regulariser']['name']} supports only a single model, so it "
            "cannot be combined with validation=folds. Use regulariser=none or validation=none."
        )
    # Searching images for duplicates would extract their features, which may take hours.
    plan = (
        pipeline.plan_folds(config, validation.folds)
        if dataset.is_table
        else build_fold_plan(problem, validation.folds, None)
    )
    fit = pipeline.build_training_config(config)
    for fold in plan.folds:
        fit.create_sampler(problem.rewrite, 0, problem.evaluation_set.rows[fold.excluded])
