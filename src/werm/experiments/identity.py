"""Derive each run's id from its settings, code and data, so that a stale result is never reused."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

from pydantic import NonNegativeInt

from werm.experiments.callbacks import describe_callbacks
from werm.experiments.pipeline import Pipeline
from werm.runs.provenance import compute_code_fingerprint, require_modules
from werm.runs.store import Settings
from werm.utils.config import Config, bind_target, get_option_values, is_built_in, validate_value
from werm.utils.io import compute_fingerprint

# The config groups that determine a run's result.
RESULT_GROUPS = (
    "dataset",
    "features",
    "bias",
    "supervision",
    "estimator",
    "loss",
    "model",
    "augment",
    "regulariser",
    "fit",
    "validation",
)
# These locate the data or control execution, and are not part of a run's id.
_EXECUTION_KEYS = {
    "dataset.path",
    "dataset.test_path",
    "dataset.positives_path",
    "dataset.target_path",
    "features.path",
    "fit.device",
    "fit.cuda_graph",
    "fit.compile",
    "fit.stack_size",
    "fit.checkpoint_seconds",
}
# Every run executes these modules, so they and their imports are part of its code fingerprint.
_CORE_MODULES = (
    "werm.experiments.final_model",
    "werm.experiments.pipeline",
    "werm.experiments.results",
    "werm.training.rademacher",
    "werm.training.snapshot",
    "werm.training.trainer",
)


@dataclass(frozen=True)
class Run:
    """A config and its identity.

    Attributes:
        config: the resolved config.
        settings: the config values that can change the result, by dotted key.
        code: the fingerprint of the code, as it is recorded.
        data: the fingerprint of the data set and the feature extractor.
        current_code: the fingerprint of the installed code. It equals `code` unless `release` is
            set.
        release: the earlier release whose settings and code fingerprint the run has adopted.
    """

    config: Config
    settings: Settings
    code: str
    data: str
    current_code: str
    release: str | None = None

    @cached_property
    def id(self) -> str:
        """The name of the run's directory."""
        return compute_fingerprint(self.settings, self.code, self.data)

    @property
    def is_built_in(self) -> bool:
        """Whether the run executes no custom code."""
        has_callbacks = bool(get_option_values(self.config["callbacks"]))
        return not has_callbacks and all(is_built_in(self.config[group]) for group in RESULT_GROUPS)


def identify_runs(configs: Iterable[Config], pipeline: Pipeline) -> list[Run]:
    """Return the distinct runs of `configs`, in order. Values are validated before data is read."""
    require_modules(_CORE_MODULES)
    descriptions = [(config, *_describe_config(config)) for config in configs]
    runs: dict[str, Run] = {}
    for config, settings, code in descriptions:
        data = compute_fingerprint(
            pipeline.load_dataset(config).fingerprint, pipeline.build_features(config).fingerprint
        )
        run = Run(config | {"seed": settings["seed"]}, settings, code, data, current_code=code)
        runs.setdefault(run.id, run)
    return list(runs.values())


def is_result_key(key: str) -> bool:
    """Return whether the dotted `key` of a group can change a run's result."""
    return key.partition(".")[0] in (*RESULT_GROUPS, "callbacks") and key not in _EXECUTION_KEYS


def _describe_config(config: Config) -> tuple[Settings, str]:
    """Return the validated settings and the code fingerprint."""
    settings: Settings = {}
    modules, file_fingerprints = set(_CORE_MODULES), []
    for group in RESULT_GROUPS:
        node = config[group]
        target = bind_target(group, node)
        # These differ if the named module got the function from a factory in another module.
        modules |= {target.func.__module__, node["_target_"].rpartition(".")[0]}
        if compute_file_fingerprints := getattr(target.func, "compute_file_fingerprints", None):
            file_fingerprints += compute_file_fingerprints(**target.keywords)
        settings[group] = node["name"]
        for key, raw_value in get_option_values(node).items():
            value = target.keywords[key]
            if callable(value):
                modules |= {value.__module__, raw_value.replace(":", ".").rpartition(".")[0]}
            if f"{group}.{key}" not in _EXECUTION_KEYS:
                settings[f"{group}.{key}"] = value if isinstance(value, int | float) else raw_value
    # A callback can change the weights.
    callback_settings, callback_modules = describe_callbacks(config["callbacks"])
    settings |= callback_settings
    validate_value("data_dir", config["data_dir"], str)
    settings["seed"] = validate_value("seed", config["seed"], NonNegativeInt)
    targets = [config[group]["_target_"] for group in RESULT_GROUPS]
    code = compute_code_fingerprint(frozenset(modules | callback_modules))
    return settings, compute_fingerprint(targets, code, *file_fingerprints)
