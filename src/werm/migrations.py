"""Read what earlier releases stored: configs, runs, column encoders and pickled classifiers.

Every package may import this module, so it imports libraries only inside its functions.
"""

import io
import json
import warnings
import zipfile
from os import PathLike
from pathlib import Path
from typing import Any, Self

from werm.errors import RESTORE_RUN_HINT, WermError

# {name in 0.5.0 or earlier: current name}, both relative to `werm`.
RENAMES = {
    # The `_target_` of a config.
    "data.bias.geometric": "data.simulation.bias.apply_geometric_bias",
    "data.bias.none": "data.simulation.bias.keep_all_rows",
    "data.bias.power_law": "data.simulation.bias.apply_power_law_bias",
    "data.cifar10.load": "data.datasets.cifar10.load_cifar10",
    "data.digits.load": "data.datasets.digits.load_digit_images",
    "data.imagenet.load": "data.datasets.imagenet.load_imagenet",
    "data.imagenet.load_tiny": "data.datasets.imagenet.load_tiny_imagenet",
    "data.mnist.load": "data.datasets.mnist.load_mnist",
    "data.own_folder.load": "data.datasets.image_folder.load_image_folder",
    "data.own_table.load": "data.datasets.table.load_table",
    "data.supervision.full": "data.simulation.labelling.simulate_full_labels",
    "data.supervision.given": "data.supervision.observe_given_labels",
    "data.supervision.positive_unlabelled": "data.simulation.labelling.simulate_pu_labels",
    "data.supervision.semi": "data.simulation.labelling.simulate_semi_supervised",
    "data.supervision.target_sample": "data.simulation.labelling.simulate_target_sample",
    "data.survival.flchain": "data.datasets.survival.load_flchain",
    "data.survival.simulated": "data.datasets.survival.simulate_survival",
    "data.toy.load": "data.datasets.toy.generate_toy",
    "data.weak_labels.complementary_labels": (
        "data.simulation.labelling.simulate_complementary_labels"
    ),
    "data.weak_labels.similar_pairs": "data.simulation.labelling.simulate_similar_pairs",
    "data.weak_labels.two_mixtures": "data.simulation.labelling.simulate_two_mixtures",
    "experiments.launchers.Local": "experiments.launchers.local.LocalLauncher",
    "experiments.launchers.Slurm": "experiments.launchers.slurm.SlurmLauncher",
    "experiments.loggers.Silent": "experiments.loggers.NullLogger",
    "experiments.slurm.Slurm": "experiments.launchers.slurm.SlurmLauncher",
    "experiments.wandb_log.WandbLog": "experiments.loggers.WandbLogger",
    "models.bottleneck.bottleneck": "models.dense.bottleneck",
    "models.kernel.gaussian": "models.kernel.gaussian_kernel",
    "risk.estimators.auc.pu_auc": "risk.estimators.pu.build_pu_auc_rewrite",
    "risk.estimators.auto.auto": "risk.estimators.auto.build_auto_rewrite",
    "risk.estimators.censored.conditional": (
        "risk.estimators.censoring.build_conditional_ipcw_rewrite"
    ),
    "risk.estimators.censored.drop_censored": (
        "risk.estimators.censoring.build_complete_case_rewrite"
    ),
    "risk.estimators.censored.marginal": "risk.estimators.censoring.build_ipcw_rewrite",
    "risk.estimators.plug_in.plug_in": "risk.estimators.pu.build_plug_in_rewrite",
    "risk.estimators.pu.naive_pu": "risk.estimators.pu.build_naive_pu_rewrite",
    "risk.estimators.pu.nonnegative_pu": "risk.estimators.pu.build_nnpu_rewrite",
    "risk.estimators.pu.positive_negative": "risk.estimators.pu.build_pn_rewrite",
    "risk.estimators.pu.unbiased_pu": "risk.estimators.pu.build_upu_rewrite",
    "risk.estimators.self_training.self_training": (
        "risk.estimators.self_training.build_self_training_rewrite"
    ),
    "risk.estimators.shift.adjusted": "risk.estimators.shift.build_logit_adjusted_rewrite",
    "risk.estimators.shift.class_shift": "risk.estimators.shift.build_class_shift_rewrite",
    "risk.estimators.shift.strata_shift": "risk.estimators.shift.build_strata_shift_rewrite",
    "risk.estimators.shift.uniform": "risk.estimators.shift.build_uniform_rewrite",
    "risk.estimators.smi.maximal_smi": "risk.estimators.pu.build_pu_smi_rewrite",
    "risk.estimators.target_sample.density_ratio": (
        "risk.estimators.target_sample.build_density_ratio_rewrite"
    ),
    "risk.estimators.target_sample.estimated_class_shift": (
        "risk.estimators.target_sample.build_estimated_class_shift_rewrite"
    ),
    "risk.estimators.target_sample.kliep": "risk.estimators.target_sample.build_kliep_rewrite",
    "risk.estimators.weak.balanced_unlabelled": "risk.estimators.weak.build_balanced_uu_rewrite",
    "risk.estimators.weak.complementary": "risk.estimators.weak.build_complementary_rewrite",
    "risk.estimators.weak.pnu": "risk.estimators.weak.build_pnu_rewrite",
    "risk.estimators.weak.similar_unlabelled": "risk.estimators.weak.build_su_rewrite",
    "risk.estimators.weak.unlabelled_unlabelled": "risk.estimators.weak.build_uu_rewrite",
    "training.augment.Jitter": "training.augmentation.Jitter",
    "training.extras.none": "training.protocols.disable_component",
    "training.folded.Folds": "training.cross_validation.CrossValidationConfig",
    "training.settings.Fit": "training.config.TrainingConfig",
    "training.solved.Solver": "training.solvers.module.SolverConfig",
    # Classes in pickles.
    "classifiers.scoring._Scorer": "classifiers.scoring.PUScorer",
    "data.input_coding.InputCoding": "preprocessing.coding.InputCoding",
    "data.preparation.Preparation": "preprocessing.encoder.TabularPreprocessor",
    "models.dense._Gate": "models.dense.Gate",
    "preprocessing.input_coding.InputCoding": "preprocessing.coding.InputCoding",
    "preprocessing.preparation.Preparation": "preprocessing.encoder.TabularPreprocessor",
    "risk.prior_estimation.PriorEstimate": "stats.prior.PriorEstimate",
    "risk.smi.IndependenceTest": "stats.smi.IndependenceTest",
    "training.solvers.Solution": "training.solvers.linear.Solution",
    "validation.shares.Interval": "stats.metrics.Interval",
}
# Pickled parts of a classifier, which `upgrade_classifier_state` converts to plain values.
_CLASSIFIER_OBJECTS = {
    "werm.classifiers.fitting._Learners",
    "werm.classifiers.fitting._Network",
    "werm.validation.flagged.Flagged",
}
_CLASSIFIER_TUPLES = {
    "werm.validation.evidence.Calibration",
    "werm.validation.finds.Ranking",
    "werm.validation.shares.Share",
}
# Encoders of format 1 refer to this function. It is never called.
_SQUASH_FUNCTION = "werm.data.preparation.squash"
SKOPS_FILE = "preparation.skops"

# `environment["source"]` of a run that an unmodified release trained without custom code.
_RELEASES_BY_SOURCE = {"25bc5334ca1214a9": "0.4.0", "27ebba5f2870547d": "0.5.0"}
# The defaults of the settings that 0.4.0 lacks.
_ADDED_DEFAULTS = {
    "dataset.include": None,
    "dataset.group": None,
    "dataset.time": None,
    "dataset.test_labels": None,
    "dataset.missing_values": None,
    "dataset.case_sensitive": None,
    "dataset.task": "classification",
    "dataset.weight": None,
    "dataset.target_columns": None,
    "dataset.bounds": None,
    "dataset.event": None,
    "dataset.horizon": None,
    "dataset.text": None,
    "supervision.label_frequency": None,
    "supervision.mechanism": "scar",
    "fit.logistic_steps": "auto",
    "fit.momentum": None,
    "fit.gradient_clip_val": None,
    "fit.gradient_clip_algorithm": "norm",
}
# Their defaults changed in 0.5.0. A run's data fingerprint covers their effective values.
_BACKBONE_INPUT_SETTINGS = ("features.size", "features.transform")


def resolve_name(dotted_name: str) -> str:
    """Return the current name of a renamed function or class, and any other name unchanged."""
    package, _, relative_name = str(dotted_name).partition(".")
    if package == "werm" and relative_name in RENAMES:
        return f"werm.{RENAMES[relative_name]}"
    return dotted_name


def find_release(environment: dict[str, str]) -> str | None:
    """Return the earlier release that started a run, if its runs can be reused."""
    return environment.get("started_by") or _RELEASES_BY_SOURCE.get(environment.get("source", ""))


def normalize_settings(settings: dict[str, Any]) -> dict[str, Any]:
    """Return a run's settings in a form that is equal for one command under every release."""
    is_backbone = "features.model" in settings
    return {
        key: resolve_name(value) if key == "loss.function" else value
        for key, value in settings.items()
        if (key, value) not in _ADDED_DEFAULTS.items()
        and not (is_backbone and key in _BACKBONE_INPUT_SETTINGS)
    }


def get_backbone_transform(settings: dict[str, Any]) -> Any:
    """Return a run's `features.transform`. Runs of 0.4.0 lack the key, and resized images."""
    return settings.get("features.transform", "resize")


def build_resume_config(config: dict[str, Any], release: str) -> dict[str, Any] | None:
    """Return the config that continues a checkpoint of `release`, or None if none can."""
    if release != "0.4.0":
        return config
    if config["dataset"]["name"] == "table" or config["validation"]["name"] != "none":
        # 0.5.0 changed the column encoder and the assignment of rows to folds.
        return None
    if "logistic_steps" not in config["fit"]:
        return config
    return config | {"fit": config["fit"] | {"logistic_steps": 0}}


def find_missing_config_key(config: dict[str, Any], settings: dict[str, Any]) -> str | None:
    """Return a key of `settings` that `config` lacks. Formats 1 and 2 have no checksums."""
    for key in settings:
        group, _, leaf = key.partition(".")
        node = config.get(group)
        if node is None or (leaf and not (isinstance(node, dict) and leaf in node)):
            return key
    return None


def read_skops_preparation(directory: Path) -> dict[str, Any]:
    """Return the fields of the `TabularPreprocessor` of a run of format 1 or 2."""
    from sklearn.exceptions import InconsistentVersionWarning
    from skops.io import loads

    from werm.preprocessing.coding import InputCoding

    path = directory / SKOPS_FILE
    try:
        # The stored estimators are never called: only their fitted arrays are read.
        with warnings.catch_warnings(action="ignore", category=InconsistentVersionWarning):
            names, mappings, marks, *arrays = loads(
                _remove_squash_function(path), trusted=["numpy.dtype", "numpy.positive"]
            )
        columns, dropped, levels = map(dict, mappings)
        if len(arrays) == 1:  # format 1
            marks, coding = "", _convert_transformer(*arrays)
        else:
            coding = InputCoding(*arrays)
    except Exception as error:  # a damaged archive can raise any exception
        raise WermError(
            f"{path} is damaged or not werm's ({str(error)[:200]}). {RESTORE_RUN_HINT}"
        ) from error
    state = {"names": names, "columns": columns, "dropped": dropped, "levels": levels}
    return state | {"coding": coding, "marks": marks}


def upgrade_preparation_state(state: dict[str, Any]) -> dict[str, Any]:
    """Return the attributes of a `TabularPreprocessor` that any release pickled."""
    if "transformer" in state:  # format 1
        state |= {"coding": _convert_transformer(state.pop("transformer")), "marks": ""}
    # Up to format 2, a data frame had no missing-value markers: NA was an ordinary level.
    return {"missing_values": (), "notations": {}, "suspects": {}} | state


def load_pickle(path: str | PathLike[str]) -> Any:
    """Open a pickle or joblib file that werm 0.5.0 or earlier wrote.

    Such a file names classes by module paths that have changed, so `pickle.load` and `joblib.load`
    fail on it. Like them, this function executes code from the file: open only files you trust.

    Args:
        path: A file from `pickle.dump` or `joblib.dump`, compressed or not.

    Returns:
        The stored object, such as a classifier or a pipeline that contains one.
    """
    # joblib has no public way to rename classes. Its unpickler also reads plain pickles.
    from joblib.numpy_pickle import NumpyUnpickler, _validate_fileobject_and_memmap

    class RenamingUnpickler(NumpyUnpickler):
        def find_class(self, module: str, name: str) -> Any:
            dotted_name = f"{module}.{name}"
            if dotted_name in _CLASSIFIER_OBJECTS:
                return _PickledObject
            if dotted_name in _CLASSIFIER_TUPLES:
                return _PickledTuple
            if dotted_name == _SQUASH_FUNCTION:
                return None
            if (current_name := resolve_name(dotted_name)) != dotted_name:
                module, _, name = current_name.rpartition(".")
            return super().find_class(module, name)

    with (
        Path(path).expanduser().open("rb") as file,
        _validate_fileobject_and_memmap(file, str(path)) as (stream, _),
    ):
        try:
            return RenamingUnpickler(str(path), stream, ensure_native_byte_order=True).load()
        except (WermError, ImportError):
            raise
        except Exception as error:  # a damaged pickle can raise any exception
            raise WermError(
                f"{path} is damaged, or not a pickle or joblib file ({error!r})."
            ) from error


def upgrade_classifier_state(attributes: dict[str, Any]) -> dict[str, Any]:
    """Convert the `__dict__` of a classifier of 0.5.0 or earlier to a state of model format 1."""
    conversions: dict[str, tuple[str, Any]] = {
        "classes_": ("classes", None),
        "n_features_in_": ("feature_count", None),
        "feature_names_in_": ("feature_names", None),
        "assumptions_": ("assumptions", None),
        "prior_": ("prior", None),
        "positive_": ("positive", None),
        "ranking_": ("ranking", None),
        "sensitivity_": ("sensitivity", None),
        "weights_": ("weights", None),
        "estimates_": ("estimates", None),
        "_by_strata": ("has_strata", None),
        "_sparse_scales": ("sparse_scales", None),
        "_places": ("class_indices", list),
        "preparation_": ("preprocessor", lambda encoder: encoder and encoder.__getstate__()),
        "_scorer": ("predictor", _convert_predictor),
        "_rankings": ("rankings", lambda rankings: list(map(_convert_ranking, rankings))),
    }
    parameters, fitted = dict(attributes), {}
    for attribute, (key, convert) in conversions.items():
        if attribute in parameters:
            value = parameters.pop(attribute)
            fitted[key] = convert(value) if convert else value
    return {"format": 1, "parameters": parameters, "fitted": fitted}


class _PickledObject:
    """Holds the attributes of a pickled object."""


class _PickledTuple(tuple[Any, ...]):
    """Holds the values of a pickled named tuple."""

    def __new__(cls, *values: Any) -> Self:
        return super().__new__(cls, values)


def _convert_predictor(predictor: Any) -> dict[str, Any]:
    if hasattr(predictor, "fitted"):
        scale, shift = predictor.calibration
        calibration = {"scale": scale, "shift": shift}
        return {"learners": predictor.fitted, "class_count": predictor.classes} | calibration

    from werm.models.dense import Dense, merge_gated_models

    ensemble = predictor.ensemble
    members = ensemble.members
    # Up to 0.3.0, the folds' networks were not merged into one.
    network: Any = merge_gated_models(members) if isinstance(members[0], Dense) else members[0]
    hidden, _, output = network
    return {
        "layers": [(layer.weight.numpy(), layer.bias.numpy()) for layer in (hidden, output)],
        "scale": ensemble.scale.numpy(),
        "shift": ensemble.shift.numpy(),
    }


def _convert_ranking(ranking: Any) -> dict[str, Any]:
    rows, probabilities, positive_ranks, evaluation_set = ranking
    attributes = {"inflation": 1.0, "group_ids": None} | vars(evaluation_set)
    keys = ("rows", "labels", "weights", "prior", "inflation", "group_ids")
    return {
        "rows": rows,
        "probabilities": probabilities,
        "positive_ranks": positive_ranks,
        "evaluation_set": {key: attributes[key] for key in keys}
        | {"is_population_sample": attributes["sampled"]},
    }


def _remove_squash_function(path: Path) -> bytes:
    """Return a skops archive in which `numpy.positive` replaces `_SQUASH_FUNCTION`."""
    module, _, name = _SQUASH_FUNCTION.rpartition(".")

    def replace_node(node: dict[str, Any]) -> dict[str, Any]:
        if (node.get("__module__"), node.get("__class__")) == (module, name):
            return node | {"__module__": "numpy", "__class__": "positive"}
        return node

    buffer = io.BytesIO()
    with zipfile.ZipFile(path) as source, zipfile.ZipFile(buffer, "w") as target:
        for member in source.namelist():
            content = source.read(member)
            if member == "schema.json":
                content = json.dumps(json.loads(content, object_hook=replace_node)).encode()
            target.writestr(member, content)
    return buffer.getvalue()


def _convert_transformer(transformer: Any) -> Any:
    """Convert the fitted `ColumnTransformer` of format 1 to an `InputCoding`."""
    import numpy as np

    from werm.preprocessing.coding import InputCoding, assign_inputs

    numbers, categories = transformer["numbers"], transformer["categories"]
    level_inputs = []
    for index, levels in enumerate(getattr(categories, "categories_", ())):
        rare = categories.infrequent_categories_[index]
        level_inputs.append(assign_inputs(~np.isin(levels, [] if rare is None else rare)))
    scaler, imputer = numbers[0], numbers[-1]
    if not hasattr(scaler, "center_"):
        return InputCoding(np.zeros(0), np.zeros(0), np.arange(0), level_inputs)
    return InputCoding(scaler.center_, scaler.scale_, imputer.indicator_.features_, level_inputs)
