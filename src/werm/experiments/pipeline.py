"""Build a run's objects from its config.

The stages are dataset → features → bias → supervision → estimator → training module.
"""

import logging
import warnings
from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from werm.data.cache import CACHE_DIRECTORY
from werm.data.dataset import Dataset
from werm.data.features import Features, ShardExecutor
from werm.errors import PriorWarning
from werm.evaluation.folds import FoldPlan, build_fold_plan, find_duplicates
from werm.evaluation.problem import Problem
from werm.experiments.cache import StageCache, compute_config_key
from werm.risk.estimators.discriminant import build_lda_rewrite
from werm.risk.losses import Loss
from werm.risk.observed import Observed
from werm.risk.rewrite import Rewrite
from werm.training.acceleration import Acceleration
from werm.training.config import BaseTrainingConfig, TrainingConfig
from werm.training.cross_validation import (
    CrossValidationConfig,
    CrossValidationModule,
    CrossValidationSolverModule,
)
from werm.training.inputs import Inputs
from werm.training.module import BaseStackModule, Member, StackModule
from werm.training.profile import ModelProfile
from werm.training.protocols import Augment, disable_component
from werm.training.solvers.module import DISCRIMINANT_CONFIG, SolverConfig, SolverModule
from werm.training.stack import build_seeded_model
from werm.utils.config import Config, bind_target, is_built_in
from werm.utils.device import resolve_device, resolve_dtype
from werm.utils.io import compute_fingerprint
from werm.utils.random import create_generator

logger = logging.getLogger(__name__)

# The config groups that determine each object.
_FEATURE_GROUPS = ("dataset", "features")
_SAMPLE_GROUPS = (*_FEATURE_GROUPS, "bias", "supervision", "seed")
_MODEL_GROUPS = (*_FEATURE_GROUPS, "loss", "model")
_STOCHASTIC_GROUPS = ("augment", "regulariser")
_STEP_GROUPS = ("loss", "model", *_STOCHASTIC_GROUPS)


class Pipeline:
    """A factory for the objects of runs. Each method takes a config from `expand_sweep`.

    Objects that runs share are cached, so a data set is read once and copied to the device once.

    Args:
        execute_shards: runs the shards of feature extraction; by default one, in this process.
    """

    def __init__(self, execute_shards: ShardExecutor = lambda task: task(0, 1)) -> None:
        self._execute_shards = execute_shards
        self._cache = StageCache()

    def load_dataset(self, config: Config) -> Dataset:
        """Return the data set."""
        return self._cache.get_or_build(
            "dataset",
            compute_config_key(config, ["dataset"]),
            lambda: bind_target("dataset", config["dataset"])(_get_data_directory(config)),
        )

    def build_features(self, config: Config) -> Features:
        """Return the feature source, without extracting any features."""

        def build() -> Features:
            directory = _get_data_directory(config) / CACHE_DIRECTORY
            return bind_target("features", config["features"])(self.load_dataset(config), directory)

        return self._cache.get_or_build("features", _compute_feature_key(config), build)

    def prepare_features(self, config: Config) -> None:
        """Extract the features that are missing from the disk cache, on `fit.device`."""
        device = config["fit"].get("device", "auto")  # fit=solver has no such key
        self._cache.get_or_build(
            "extraction",
            _compute_feature_key(config),
            lambda: self.build_features(config).prepare(self._execute_shards, device),
        )

    def load_features(self, config: Config) -> tuple[np.ndarray, np.ndarray]:
        """Return the features of the training and the test split, each (rows, *shape)."""

        def load() -> tuple[np.ndarray, np.ndarray]:
            self.prepare_features(config)
            return self.build_features(config).load()

        return self._cache.get_or_replace("arrays", _compute_feature_key(config), load)

    def draw_sample(self, config: Config) -> Observed:
        """Apply the bias and the supervision to the training split."""

        def draw() -> Observed:
            dataset, seed = self.load_dataset(config), config["seed"]
            rows = bind_target("bias", config["bias"])(dataset, seed)
            observed = bind_target("supervision", config["supervision"])(dataset, rows, seed)
            return replace(observed, seed=seed)

        return self._cache.get_or_replace("sample", compute_sample_key(config), draw)

    def build_problem(self, config: Config) -> Problem:
        """Apply the estimator to the sample, and log its `PriorWarning`s."""
        key = compute_config_key(config, [*_SAMPLE_GROUPS, "estimator"])
        if problem := self._cache.find("problem", key):
            return problem
        uses_features = False

        def read_features(rows: np.ndarray) -> np.ndarray:
            nonlocal uses_features
            uses_features = True
            return self._read_feature_rows(config, rows)

        observed = replace(self.draw_sample(config), features=read_features)
        estimator = bind_target("estimator", config["estimator"])
        with warnings.catch_warnings(record=True, action="always", category=PriorWarning) as caught:
            problem = Problem.from_estimator(observed, estimator)
        for warning in caught:
            logger.warning("seed %s: %s", config["seed"], warning.message)
        # Any other problem is cheap to rebuild silently, and a large sweep's would fill the memory.
        if uses_features or caught:
            self._cache.get_or_build("problem", key, lambda: problem)
        return problem

    def build_rewrite(self, config: Config) -> Rewrite:
        """Return the estimator's rewritten risk."""
        return self.build_problem(config).rewrite

    def build_loss(self, config: Config) -> Loss:
        """Return the loss."""
        return self._instantiate(config, "loss")

    def build_training_config(self, config: Config) -> BaseTrainingConfig:
        """Return the validated `fit` group, or the solver's settings for estimator=lda."""
        fit, estimator = (
            self._instantiate(config, "fit"),
            bind_target("estimator", config["estimator"]),
        )
        return DISCRIMINANT_CONFIG if estimator.func is build_lda_rewrite else fit

    def build_validation_config(self, config: Config) -> CrossValidationConfig | None:
        """Return the validated `validation` group, or None for validation=none."""
        return self._instantiate(config, "validation") if is_enabled(config, "validation") else None

    def resolve_device(self, config: Config) -> torch.device:
        """Return the device that `fit.device` selects in this process."""
        return resolve_device(self.build_training_config(config).device)

    def resolve_dtype(self, config: Config) -> torch.dtype:
        """Return the dtype that `fit.precision` selects on that device."""
        precision = self.build_training_config(config).precision
        return resolve_dtype(self.resolve_device(config), precision)

    def plan_folds(self, config: Config, fold_count: int) -> FoldPlan:
        """Assign rows to folds. This reads all training features, to search for duplicates."""
        problem = self.build_problem(config)
        labelled = problem.evaluation_set
        duplicates = self._cache.get_or_replace(
            "duplicates",
            (
                _compute_feature_key(config),
                compute_fingerprint(labelled.rows, labelled.fold_labels),
            ),
            lambda: find_duplicates(problem, self.load_features(config)[0]),
        )
        return build_fold_plan(problem, fold_count, duplicates)

    def build_model(self, config: Config, seed: int | None = None) -> nn.Module:
        """Return a new model, initialised from `seed`, which defaults to the config's."""
        shape, output_count = self.build_features(config).shape, self._count_outputs(config)
        build = partial(bind_target("model", config["model"]), shape, output_count)
        return build_seeded_model(build, config["seed"] if seed is None else seed)

    def get_prototype_model(self, config: Config) -> nn.Module:
        """Return a model for inspection. It is shared between seeds, so it must not be trained."""
        key = compute_config_key(config, _MODEL_GROUPS)
        return self._cache.get_or_build("prototype", key, partial(self.build_model, config))

    def adapt_model(self, model: nn.Module, config: Config) -> nn.Module:
        """Run the data-dependent initialisation of `model` in place, and return it.

        Each layer with a method `adapt` receives a function that samples the features of `count`
        observed rows, with shape (count, features).
        """

        def sample_features(count: int) -> Tensor:
            rows = self.draw_sample(config).get_all_rows()
            rows = create_generator(config["seed"], "adapt").permutation(rows)
            return torch.from_numpy(self._read_feature_rows(config, rows[:count]))

        for layer in model.modules():
            if adapt := getattr(layer, "adapt", None):
                adapt(sample_features)
        return model

    def profile_model(self, config: Config) -> ModelProfile:
        """Return the model's profile. Augmentation or a regulariser makes it stochastic."""

        def measure() -> ModelProfile:
            profile = ModelProfile.from_model(
                self.get_prototype_model(config),
                self.build_features(config).shape,
                self._count_outputs(config),
                is_built_in(config["model"]),
            )
            adds_noise = any(is_enabled(config, group) for group in _STOCHASTIC_GROUPS)
            return replace(profile, is_stochastic=profile.is_stochastic or adds_noise)

        key = compute_config_key(config, [*_MODEL_GROUPS, *_STOCHASTIC_GROUPS])
        return self._cache.get_or_build("profile", key, measure)

    def build_augmentation(self, config: Config) -> Augment | None:
        """Return the augmentation, or None for augment=none."""
        return bind_target("augment", config["augment"])(self.build_features(config).shape)

    def build_module(
        self, configs: Sequence[Config], rewrites: Sequence[Rewrite] | None = None
    ) -> BaseStackModule:
        """Return the untrained module of a stack.

        Args:
            configs: the members, which must be compatible. A cross-validated stack has one config.
            rewrites: one per config, to use in place of the estimators' rewrites.
        """
        first, fit = configs[0], self.build_training_config(configs[0])
        uses_solver = isinstance(fit, SolverConfig)
        arguments: dict[str, Any] = {
            "inputs": self._load_inputs(first),
            "loss": self.build_loss(first),
            "fit": fit,
            "noisy": self.profile_model(first).is_stochastic,
            "augment": self.build_augmentation(first),
            "acceleration": None if uses_solver else self.build_acceleration(configs),
        }
        if validation := self.build_validation_config(first):
            plan = self.plan_folds(first, validation.folds)
            module_type = CrossValidationSolverModule if uses_solver else CrossValidationModule
            build_model = partial(self._build_adapted_model, first)
            return module_type(plan, build_model, validation, **arguments)

        members = []
        for config, rewrite in zip(
            configs, rewrites or map(self.build_rewrite, configs), strict=True
        ):
            seed = config["seed"]
            model = self._build_adapted_model(config, seed)
            members.append(Member(seed, model, fit.create_sampler(rewrite, seed)))
        if uses_solver:
            return SolverModule(members, **arguments)
        module = StackModule(members, **arguments)
        if is_enabled(first, "regulariser"):
            regulariser = bind_target("regulariser", first["regulariser"])
            module.attach_regulariser(regulariser, self.draw_sample(first))
        return module

    def build_acceleration(self, configs: Sequence[Config]) -> Acceleration:
        """Return the CUDA graph and compilation settings of a stack without a solver."""
        first, fit = configs[0], self.build_training_config(configs[0])
        assert isinstance(fit, TrainingConfig)
        # The only part of an estimator that executes within a step is its extra objective term.
        runs_user_code = not all(is_built_in(first[group]) for group in _STEP_GROUPS) or any(
            self.build_rewrite(config).term
            for config in configs
            if not is_built_in(config["estimator"])
        )
        profile = self.profile_model(first)
        return Acceleration(
            fit,
            self.resolve_device(first),
            runs_user_code,
            profile.values_per_row,
            profile.is_vectorisable,
        )

    def _instantiate(self, config: Config, group: str) -> Any:
        key = compute_config_key(config, [group])
        return self._cache.get_or_build(group, key, lambda: bind_target(group, config[group])())

    def _build_adapted_model(self, config: Config, seed: int) -> nn.Module:
        return self.adapt_model(self.build_model(config, seed), config)

    def _count_outputs(self, config: Config) -> int:
        return self.build_loss(config).outputs(len(self.load_dataset(config).classes))

    def _read_feature_rows(self, config: Config, rows: np.ndarray) -> np.ndarray:
        features = self.load_features(config)[0][rows]
        return features.reshape(len(rows), -1).astype(np.float32, copy=False)

    def _load_inputs(self, config: Config) -> Inputs:
        device, dtype = self.resolve_device(config), self.resolve_dtype(config)

        def load() -> Inputs:
            arrays, test = self.build_features(config).load(), self.load_dataset(config).test
            return Inputs.from_arrays(*arrays, test.labels, test.weights, device, dtype)

        key = _compute_feature_key(config), device, dtype
        return self._cache.get_or_replace("inputs", key, load)


def compute_sample_key(config: Config) -> str:
    """Return a key that is equal for runs that observe the same sample."""
    return compute_config_key(config, _SAMPLE_GROUPS)


def is_enabled(config: Config, group: str) -> bool:
    """Return whether `augment`, `regulariser` or `validation` has an option other than none."""
    return bind_target(group, config[group]).func is not disable_component


def _compute_feature_key(config: Config) -> str:
    return compute_config_key(config, _FEATURE_GROUPS)


def _get_data_directory(config: Config) -> Path:
    return Path(config["data_dir"]).expanduser()
