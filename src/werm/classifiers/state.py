"""Convert a classifier to the plain state that pickles and saved models hold, and back.

A state consists of built-in, NumPy and pandas values and the user's own learners. Its keys are
part of the stored format, and independent of the names of werm's classes and attributes.
"""

import inspect
from collections.abc import Callable
from dataclasses import astuple, fields
from typing import Any, NamedTuple

import pandas as pd

from werm import migrations
from werm.blend.learner import LearnerPredictor
from werm.blend.members import Network
from werm.blend.model import Blend
from werm.classifiers.inputs import SparseProjection
from werm.errors import WermError
from werm.evaluation.ranking import Ranking
from werm.evaluation.sets import PUEvaluationSet
from werm.explanation.reference import Reference
from werm.preprocessing.coding import InputCoding
from werm.preprocessing.encoder import TabularPreprocessor
from werm.stats.calibration import Calibration
from werm.stats.metrics import Interval
from werm.stats.prior import PriorEstimate

# Increase it when a key is added or changes its meaning, and convert older states in `migrations`.
MODEL_FORMAT = 1


def export_state(classifier: Any) -> dict[str, Any]:
    """Return the state of a fitted or unfitted classifier.

    Returns:
        `format`, `fitted` (the results of `fit`) and `parameters` (all other attributes). If the
        parameter `prior` is a `PriorEstimate`, `prior_estimate` holds its fields.
    """
    parameters = dict(vars(classifier))
    fitted = {
        key: field.export(parameters.pop(field.attribute))
        for key, field in _FITTED_FIELDS.items()
        if field.attribute in parameters
    }
    state = {"format": MODEL_FORMAT, "parameters": parameters, "fitted": fitted}
    if isinstance(prior := parameters.get("prior"), PriorEstimate):
        parameters["prior"], state["prior_estimate"] = float(prior), astuple(prior)
    return state


def restore_state(classifier: Any, state: dict[str, Any]) -> None:
    """Set a classifier's attributes from a state, or from the `__dict__` of an earlier release.

    Parameters that were added after the state was stored get their defaults.
    """
    if "format" not in state:
        state = migrations.upgrade_classifier_state(state)
    require_known_format(state["format"], "The pickled classifier")
    attributes = vars(classifier)
    for name, parameter in inspect.signature(type(classifier)).parameters.items():
        if parameter.default is not parameter.empty:
            attributes[name] = parameter.default
    attributes |= state["parameters"]
    if "prior_estimate" in state:
        attributes["prior"] = PriorEstimate(*state["prior_estimate"])
    for key, value in state["fitted"].items():
        field = _FITTED_FIELDS[key]
        attributes[field.attribute] = field.restore(value)


def require_known_format(model_format: int, source: str) -> None:
    """Raise `WermError`, naming `source`, if a later release wrote `model_format`."""
    if model_format > MODEL_FORMAT:
        raise WermError(
            f"{source} has model format {model_format}, and this release of werm reads up to "
            f"format {MODEL_FORMAT}. Upgrade werm."
        )


def _export_preprocessor(preprocessor: TabularPreprocessor | None) -> dict[str, Any] | None:
    if preprocessor is None:
        return None
    # The field names are also the keys of a run's preparation.json, so they are stable.
    state = {field.name: getattr(preprocessor, field.name) for field in fields(preprocessor)}
    return state | {"coding": tuple(preprocessor.coding)}


def _restore_preprocessor(state: dict[str, Any] | None) -> TabularPreprocessor | None:
    if state is None:
        return None
    values: dict[str, Any] = {**state, "coding": InputCoding(*state["coding"])}
    return TabularPreprocessor(**values)


def _export_predictor(predictor: Blend | LearnerPredictor) -> dict[str, Any]:
    if isinstance(predictor, Blend):
        return {"blend": predictor.to_arrays()}
    scale, shift = predictor.calibration
    calibration = {"scale": scale, "shift": shift}
    return {"learners": predictor.learners, "class_count": predictor.class_count} | calibration


def _restore_predictor(state: dict[str, Any]) -> Blend | LearnerPredictor:
    if "blend" in state:
        return Blend.from_arrays(state["blend"])
    if "learners" in state:
        calibration = Calibration(state["scale"], state["shift"])
        return LearnerPredictor(state["learners"], state["class_count"], calibration)
    # `migrations` merges the folds of an earlier release's network into these two layers.
    (hidden_weight, hidden_bias), (output_weight, output_bias) = state["layers"]
    arrays = hidden_weight, hidden_bias, output_weight.T, output_bias
    network = Network(*(array[None] for array in arrays))
    return Blend.from_network(network, state["scale"], state["shift"])


def _export_ranking(ranking: Ranking) -> dict[str, Any]:
    evaluation_set = ranking.evaluation_set
    return {
        "rows": ranking.rows,
        "probabilities": ranking.probabilities,
        "positive_ranks": ranking.positive_ranks,
        "evaluation_set": {
            "rows": evaluation_set.rows,
            "labels": evaluation_set.labels,
            "weights": evaluation_set.weights,
            "is_population_sample": evaluation_set.is_population_sample,
            "prior": evaluation_set.prior,
            "inflation": evaluation_set.inflation,
            "group_ids": evaluation_set.group_ids,
        },
    }


def _restore_ranking(state: dict[str, Any]) -> Ranking:
    stored = state["evaluation_set"]
    evaluation_set = PUEvaluationSet(
        rows=stored["rows"],
        labels=stored["labels"],
        weights=stored["weights"],
        is_population_sample=stored["is_population_sample"],
        prior=stored["prior"],
        inflation=stored["inflation"],
        group_ids=stored["group_ids"],
    )
    return Ranking(state["rows"], state["probabilities"], state["positive_ranks"], evaluation_set)


def _export_balance(balance: pd.DataFrame | None) -> dict[str, Any] | None:
    return None if balance is None else {"frame": balance, "attrs": balance.attrs}


def _restore_balance(state: dict[str, Any] | None) -> pd.DataFrame | None:
    if state is None:
        return None
    frame = state["frame"].copy()
    frame.attrs = state["attrs"]
    return frame


class _Field(NamedTuple):
    """A fitted attribute, with the conversions of its value to plain values and back."""

    attribute: str
    export: Callable[[Any], Any] = lambda value: value
    restore: Callable[[Any], Any] = lambda value: value


# By key in the state.
_FITTED_FIELDS = {
    "classes": _Field("classes_"),
    "class_indices": _Field("_class_indices", list),
    "feature_count": _Field("n_features_in_"),
    "feature_names": _Field("feature_names_in_"),
    "preprocessor": _Field("preprocessor_", _export_preprocessor, _restore_preprocessor),
    "sparse_scales": _Field("_sparse_scales"),
    "sparse_projection": _Field(
        "_sparse_projection",
        lambda projection: projection and tuple(projection),
        lambda arrays: arrays and SparseProjection(*arrays),
    ),
    "predictor": _Field("_predictor", _export_predictor, _restore_predictor),
    "estimates": _Field(
        "estimates_",
        lambda estimates: {name: tuple(interval) for name, interval in estimates.items()},
        lambda estimates: {name: Interval(*values) for name, values in estimates.items()},
    ),
    "member_weights": _Field("member_weights_"),
    "importance": _Field("importance_"),
    "reference": _Field("_reference", Reference._asdict, Reference.from_dict),
    "assumptions": _Field("assumptions_"),
    "prior": _Field("prior_"),
    "positive": _Field("positive_"),
    "ranking": _Field("ranking_"),
    "rankings": _Field(
        "_rankings",
        lambda rankings: list(map(_export_ranking, rankings)),
        lambda rankings: list(map(_restore_ranking, rankings)),
    ),
    "sensitivity": _Field("sensitivity_"),
    "scar_p_value": _Field("scar_p_value_"),
    "bias_sensitivity": _Field("bias_sensitivity_"),
    "weights": _Field("weights_"),
    "balance": _Field("balance_", _export_balance, _restore_balance),
    "has_strata": _Field("_has_strata"),
}
