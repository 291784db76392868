"""The `hydra` node of a config: the settings that werm implements, and errors for the others."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from hydra.core.utils import setup_globals
from hydra.types import RunMode
from omegaconf import DictConfig, OmegaConf

from werm.errors import WermError
from werm.utils.config import Config

RUN_DIRECTORY_KEY, SWEEP_DIRECTORY_KEY = "hydra.run.dir", "hydra.sweep.dir"
_PARAMS_PREFIX = "hydra.sweeper.params."
# Hydra sets these during composition.
_DERIVED_KEYS = ("hydra.runtime", "hydra.overrides", "hydra.job.override_dirname")
_IMPLEMENTED_KEYS = (RUN_DIRECTORY_KEY, SWEEP_DIRECTORY_KEY, "hydra.mode", "hydra.job.name")
# werm always behaves as with these values.
_FIXED_VALUES = {"hydra.job.chdir": False, "hydra.output_subdir": None}
_LOGGING_HINT = "werm logs to standard error. For metrics, use logger=tensorboard or logger=wandb."
# The first matching prefix applies.
_HINTS_BY_PREFIX = {
    "hydra.sweep.subdir": "Each run is stored in runs/<run> within output_dir.",
    "hydra.output_subdir": "Each run's config is stored as runs/<run>/config.yaml.",
    "hydra.launcher": "Use launcher=local or launcher=slurm, with launcher.workers.",
    "hydra.sweeper.n_trials": "Use search.trials.",
    "hydra.sweeper.n_jobs": "Use search.batch_size and launcher.workers.",
    "hydra.sweeper.max_batch_size": "Use launcher.workers or fit.stack_size.",
    "hydra.sweeper.direction": "A search minimises the criterion that validation.rule selects.",
    "hydra.sweeper.storage": "A search resumes from the runs in output_dir.",
    "hydra.sweeper.study_name": "A search resumes from the runs in output_dir.",
    "hydra.sweeper.sampler": "Use search=tpe or search=random, with search.seed.",
    "hydra.sweeper": (
        "No sweeper is needed: key=a,b is a grid, and key='interval(low,high)' is an Optuna search "
        "of search.trials trials. Both can be listed in hydra.sweeper.params."
    ),
    "hydra.searchpath": "Use --config-dir.",
    "hydra.callbacks": "Use Lightning callbacks, in the group callbacks.",
    "hydra.job.chdir": "The working directory never changes. Results are stored in output_dir.",
    "hydra.job.env_": "Set the variables in the shell. Workers and Slurm jobs inherit them.",
    "hydra.job_logging": _LOGGING_HINT,
    "hydra.hydra_logging": _LOGGING_HINT,
    "hydra.verbose": "Use --info to see how the config is composed.",
    "hydra.help": "Use --help.",
}


def build_unsupported_error(key: str) -> WermError:
    """Return the error for a key such as `hydra.job.chdir`, or a group such as `hydra/launcher`."""
    hints = (hint for p, hint in _HINTS_BY_PREFIX.items() if key.replace("/", ".").startswith(p))
    return WermError(f"{key} has no effect in werm. {next(hints, 'Remove it.')}")


def is_hydra_key(key: str) -> bool:
    """Return whether `key` is in the `hydra` node, or is one of its groups."""
    return key.startswith(("hydra.", "hydra/"))


def strip_params_prefix(override: str) -> str:
    """Convert `+hydra.sweeper.params.KEY=VALUE` to `KEY=VALUE`, and keep any other override."""
    name = override.lstrip("+")
    return name.removeprefix(_PARAMS_PREFIX) if name.startswith(_PARAMS_PREFIX) else override


def validate_hydra_settings(settings: dict[str, Any]) -> None:
    """Raise `WermError` for an item of {dotted key: value} that would have no effect."""
    for key, value in settings.items():
        if key not in _IMPLEMENTED_KEYS and (key, value) not in _FIXED_VALUES.items():
            raise build_unsupported_error(key)
    if str(mode := settings.get("hydra.mode", "RUN")) not in RunMode.__members__:
        raise WermError(f"hydra.mode is {mode!r}. Use RUN or MULTIRUN.")


def extract_hydra_settings(node: DictConfig, defaults: DictConfig) -> dict[str, Any]:
    """Return the values of a `hydra` node that differ from Hydra's, except `sweeper.params`."""
    values, default_values = (
        OmegaConf.to_container(each, enum_to_str=True) for each in (node, defaults)
    )
    return dict(_iterate_changed_items(values, default_values, "hydra"))


def resolve_output_directory(
    settings: dict[str, Any], config: Config, is_multirun: bool, overrides: Sequence[str]
) -> str | None:
    """Return the directory that the `hydra` node gives for the results, if it gives one.

    Args:
        settings: the node's values, by dotted key.
        config: the first run's config, to which interpolations refer.
        is_multirun: whether `hydra.sweep.dir` takes precedence over `hydra.run.dir`.
        overrides: the command line's overrides, for `${hydra.job.override_dirname}`.
    """
    is_multirun = is_multirun or settings.get("hydra.mode") == "MULTIRUN"
    run_directory, sweep_directory = map(settings.get, (RUN_DIRECTORY_KEY, SWEEP_DIRECTORY_KEY))
    if not (run_directory or sweep_directory):
        return None
    job = {
        "name": settings.get("hydra.job.name", "train"),
        "override_dirname": ",".join(sorted(overrides)),
    }
    run = {"dir": run_directory or sweep_directory}
    sweep = {"dir": sweep_directory or run_directory}
    root = OmegaConf.create(config | {"hydra": {"job": job, "run": run, "sweep": sweep}})
    directory = (root.hydra.sweep if is_multirun else root.hydra.run).dir
    return None if directory is None else str(directory)


def _iterate_changed_items(value: Any, default: Any, key: str) -> Iterator[tuple[str, Any]]:
    if key in _DERIVED_KEYS or f"{key}." == _PARAMS_PREFIX or value == default:
        return
    if isinstance(value, dict) and isinstance(default, dict):
        for name in value:
            yield from _iterate_changed_items(value[name], default.get(name), f"{key}.{name}")
    else:
        yield key, value


def merge_sweeper_params(grids: Any, node: DictConfig) -> Any:
    """Return the grids, each extended with the axes in `hydra.sweeper.params`."""
    if not node.sweeper.get("params"):
        return grids
    params: Any = OmegaConf.to_container(node.sweeper.params)
    for grid in grids or []:
        if isinstance(grid, dict) and (duplicates := grid.keys() & params.keys()):
            raise WermError(
                f"Both sweep and hydra.sweeper.params set {min(duplicates)}. Remove one of them."
            )
    return [params | grid if isinstance(grid, dict) else grid for grid in grids or [{}]]


@contextmanager
def resolve_hydra_keys() -> Iterator[None]:
    """Replace the `${hydra:KEY}` resolver, which requires a running Hydra job."""
    OmegaConf.register_new_resolver("hydra", _resolve_hydra_key, replace=True)
    try:
        yield
    finally:
        setup_globals()


def _resolve_hydra_key(key: str, *, _root_: DictConfig) -> Any:
    if key == "runtime.cwd":
        return str(Path.cwd())
    prefix, _, group = key.rpartition(".")
    if prefix == "runtime.choices" and group in _root_:
        return _root_[group] if group == "experiment" else _root_[group].name
    raise WermError(
        f"${{hydra:{key}}} is not available. werm resolves ${{hydra:runtime.cwd}} and "
        "${hydra:runtime.choices.GROUP}. For the directory of the results, set output_dir."
    )
