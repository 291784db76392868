"""The config group `callbacks`: a user's Lightning callbacks, by name."""

from typing import Any

from hydra.errors import InstantiationException
from hydra.utils import instantiate
from pytorch_lightning import Callback
from pytorch_lightning import callbacks as lightning_callbacks

from werm.errors import WermError
from werm.runs.store import Settings
from werm.utils.config import Config, get_option_values, import_target

_EARLY_STOPPING_HINT = (
    "Use validation=folds, which stops after validation.patience evaluations without improvement "
    "and keeps the best weights."
)
_CHECKPOINT_HINT = (
    "Every run is checkpointed each fit.checkpoint_seconds and stores weights.safetensors, and "
    "validation=folds keeps the best weights."
)
_LOGGER_HINT = "Use logger=tensorboard or logger=wandb for the learning curves."
# Lightning's classes that need its own checkpoints, loggers, validation loop or optimiser loop.
_HINTS_BY_CLASS = {
    "EarlyStopping": _EARLY_STOPPING_HINT,
    "Checkpoint": _CHECKPOINT_HINT,
    "StochasticWeightAveraging": "Use fit.teacher, which averages the weights.",
    "WeightAveraging": "Use fit.teacher, which averages the weights.",
    "GradientAccumulationScheduler": "Increase fit.batch_size.",
    "BatchSizeFinder": "Sweep fit.batch_size.",
    "LearningRateFinder": "Search fit.lr='tag(log,interval(1e-4,1e-1))' with validation=folds.",
    "LearningRateMonitor": "fit.lr, fit.schedule, fit.warm_up and fit.hold determine the rate.",
    "DeviceStatsMonitor": _LOGGER_HINT,
    "ThroughputMonitor": "The progress bar shows the steps per second.",
    "ProgressBar": "werm shows one progress bar for the whole sweep.",
    "ModelSummary": "Print pl_module.members[0].model in your own callback.",
    "Timer": "Send SIGTERM, as `timeout` does: the command saves a checkpoint, and can resume.",
    "BaseFinetuning": "Use features=resnet50 for a frozen backbone, or model=timm to train one.",
    "ModelPruning": "Prune in a custom model.",
}
# The prefixes of hooks that `Trainer.fit` calls for other modules, but never for a stack.
_HINTS_BY_HOOK = {
    ("on_validation_", "on_sanity_check_"): (
        "Use on_train_batch_end, in which pl_module.members[i].curve has the evaluations."
    ),
    ("on_before_", "on_after_backward"): (
        "Use fit.gradient_clip_val, or register a step hook on pl_module.optimizer in on_fit_start."
    ),
    ("on_save_checkpoint", "on_load_checkpoint"): _CHECKPOINT_HINT,
}


def describe_callbacks(node: Config) -> tuple[Settings, set[str]]:
    """Validate the callbacks' classes, and return their settings and the modules that they name.

    Raises:
        WermError: if a callback cannot be imported, or would not work. No callback is built.
    """
    settings: Settings = {}
    modules = set()
    for name, entry in _get_entries(node).items():
        callback_class = import_target(entry["_target_"])
        _validate_class(f"callbacks.{name}", entry["_target_"], callback_class)
        settings |= {f"callbacks.{name}.{key}": value for key, value in entry.items()}
        modules |= {callback_class.__module__, entry["_target_"].rpartition(".")[0]}
    return settings, modules


def build_callbacks(node: Config) -> list[Callback]:
    """Return a new instance of each callback, built by `hydra.utils.instantiate`."""
    callbacks = []
    for name, entry in _get_entries(node).items():
        try:
            callbacks.append(instantiate(entry, _convert_="all"))
        except InstantiationException as error:
            raise WermError(f"Cannot build callbacks.{name}: {error}") from error
    return callbacks


def _get_entries(node: Config) -> dict[str, Config]:
    """Return {name: config}, without the callbacks that are disabled by null."""
    if "_target_" in node:
        raise WermError(
            f"callbacks={node['name']} has a _target_ at its top level. Put it under a name, as in "
            "{monitor: {_target_: mine.Monitor}}."
        )
    entries = {name: entry for name, entry in get_option_values(node).items() if entry is not None}
    for name, entry in entries.items():
        if not (isinstance(entry, dict) and isinstance(entry.get("_target_"), str)):
            raise WermError(
                f"callbacks.{name} is {entry!r}, which has no _target_: the dotted name of a class."
            )
    return entries


def _validate_class(key: str, target: str, callback_class: Any) -> None:
    if not (isinstance(callback_class, type) and issubclass(callback_class, Callback)):
        raise WermError(
            f"{key} is {target}, which is not a subclass of pytorch_lightning.Callback. werm does "
            "not use the separate package lightning.pytorch."
        )
    for class_name, hint in _HINTS_BY_CLASS.items():
        if issubclass(callback_class, getattr(lightning_callbacks, class_name)):
            raise WermError(f"{key} is {target}, which cannot work on a stack of runs. {hint}")
    for prefixes, hint in _HINTS_BY_HOOK.items():
        for hook, default in vars(Callback).items():
            if hook.startswith(prefixes) and getattr(callback_class, hook) is not default:
                raise WermError(f"{key} defines {hook}, which werm never calls. {hint}")
