"""Build the model that a cross-validated run stores, from the networks of its folds."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from pydantic import PositiveInt
from torch import nn

from werm.blend.fitting import convert_network, fit_blend
from werm.blend.model import Blend
from werm.blend.targets import can_blend
from werm.data.features import Columns
from werm.data.sentences import SentenceFeatures
from werm.evaluation.result import CrossValidationResult
from werm.experiments.pipeline import Pipeline
from werm.models.dense import gated
from werm.models.ensemble import Ensemble
from werm.runs.predictor import flatten_rows
from werm.training.cross_validation import BaseCrossValidationModule
from werm.training.scoring import compute_test_scores
from werm.utils.config import Config, bind_target


def build_blend_network(
    shape: tuple[int, ...], outputs: int, *, width: PositiveInt = 64
) -> nn.Module:
    """Build the network of model=blend, which is `gated`. `build_final_model` adds the others."""
    return gated(shape, outputs, width=width)


def is_blend(config: Config) -> bool:
    """Return whether the config has model=blend, or a custom option derived from it."""
    return bind_target("model", config["model"]).func is build_blend_network


@dataclass(frozen=True)
class FinalModel:
    """The model of a run with validation=folds.

    Attributes:
        ensemble: the calibrated mean of the folds' networks.
        blend: the model as plain data, for model=blend and for model=gated on a table. If it is
            None, the model is `ensemble`.
        result: the model's held-out scores.
        test_scores: its calibrated scores of the test split, shape (rows, outputs).
        member_weights: the weight of each member, by name. Empty unless the run has model=blend.
        column_features: the training split's inputs, if they encode a table's columns one by one.
    """

    ensemble: Ensemble
    blend: Blend | None
    result: CrossValidationResult
    test_scores: np.ndarray
    member_weights: dict[str, float]
    column_features: np.ndarray | None

    @torch.inference_mode()
    def compute_scores(
        self, features: np.ndarray, sparse: Any = None, /, fold: int | None = None
    ) -> np.ndarray:
        """Return calibrated scores (rows, outputs) from the models of one fold, or of all."""
        if self.blend:
            return self.blend(features, sparse, fold)
        members = self.ensemble.members if fold is None else [self.ensemble.members[fold]]
        scores = torch.stack([member(torch.from_numpy(features)) for member in members]).mean(0)
        return self.result.calibration(scores.double().numpy())

    def describe_members(self, estimator_name: str) -> list[str]:
        """Return a sentence on the members of a blend, or no sentence for another model."""
        if not self.member_weights:
            return []
        if not can_blend(self.result.problem.rewrite):
            return [
                f"Trees cannot minimise the risk of estimator={estimator_name}, so the model is "
                "the network alone, as with model=gated."
            ]
        weights = sorted(self.member_weights.items(), key=lambda item: -item[1])
        members = ", ".join(f"{name} {weight:.0%}" for name, weight in weights)
        return [f"The model is a blend, weighted by held-out scores: {members}."]


def build_final_model(
    module: BaseCrossValidationModule, pipeline: Pipeline, config: Config
) -> FinalModel:
    """Calibrate the trained `module`'s best weights, and for model=blend fit the other members."""
    dataset, result = pipeline.load_dataset(config), module.build_result()
    ensemble, blend = module.build_ensemble(result), None
    if is_blend(config):
        features = flatten_rows(pipeline.load_features(config)[0])
        blend, result = fit_blend(module.plan, features, dataset.train.sparse, ensemble, result)
    elif dataset.is_table and bind_target("model", config["model"]).func is gated:
        blend = convert_network(ensemble, result)

    if not len(dataset.test.labels):
        test_scores = result.scores[:0]
    elif blend:
        test_scores = blend(flatten_rows(pipeline.load_features(config)[1]), dataset.test.sparse)
    else:
        test_scores = compute_test_scores(ensemble, module.inputs).double().numpy()
        ensemble.cpu()
    member_weights = dict(blend.weights) if blend and is_blend(config) else {}
    has_columns = isinstance(pipeline.build_features(config), Columns | SentenceFeatures)
    column_features = pipeline.load_features(config)[0] if has_columns else None
    return FinalModel(ensemble, blend, result, test_scores, member_weights, column_features)
