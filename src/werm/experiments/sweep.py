"""Expand a command line and an experiment's grids into one config per run.

werm uses Hydra's override grammar and its config composition, but not its sweeper or launcher.
Composition takes 0.1 s, so it runs once for each combination of group options, and leaf values are
set on copies of the result.
"""

import copy
import difflib
import itertools
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hydra import compose, initialize_config_module
from hydra.core.config_loader import ConfigLoader
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from yaml import YAMLError

from werm.errors import WermError
from werm.experiments import hydra_node
from werm.experiments.overrides import MAX_RUN_COUNT, Axis, Grid, SearchInterval, parse_axis
from werm.utils.config import Config
from werm.utils.messages import format_items, format_suggestion

# A command that sets none of these groups and no experiment runs the demo.
_PROBLEM_GROUPS = ("dataset", "features", "bias", "supervision", "estimator")
# These have one value for the whole sweep.
_SHARED_KEYS = ("experiment", "output_dir", "data_dir", "search", "logger", "launcher", "report")
# The defaults for dataset.task=regression. A defaults list cannot depend on a leaf value.
_REGRESSION_OPTIONS = {"loss": "squared_error", "report": "regression"}
# Setting a key clears the `fit` key that it maps to.
_EXCLUSIVE_PAIRS = [
    ("fit.epochs", "fit.steps"),
    ("supervision.positives", "supervision.label_frequency"),
]
_EXCLUSIVE_KEYS = dict(_EXCLUSIVE_PAIRS) | {second: first for first, second in _EXCLUSIVE_PAIRS}


@dataclass(frozen=True)
class GridPoint:
    """One combination of a grid's values.

    Attributes:
        base: the unresolved config of its group options.
        values: its leaf values by dotted key. A key that is searched has a `SearchInterval`.
    """

    base: Config
    values: dict[str, Any]

    @property
    def intervals(self) -> dict[str, SearchInterval]:
        """The keys that are searched."""
        return {k: value for k, value in self.values.items() if isinstance(value, SearchInterval)}

    @property
    def lower_bounds(self) -> dict[str, float]:
        """The lowest value of each key that is searched."""
        return {key: interval.low for key, interval in self.intervals.items()}

    def build_config(self, searched_values: dict[str, float]) -> Config:
        """Return the resolved config, given a value for each key of `intervals`."""
        with hydra_node.resolve_hydra_keys():
            return _set_values(self.base, self.values | searched_values)


@dataclass(frozen=True)
class Sweep:
    """An expanded sweep.

    Attributes:
        configs: one resolved config per grid point, possibly with duplicates. Each group holds
            the name of its option under `name`. A key that is searched has its lowest value.
        grids: the experiment's grids, with the command line's axes applied.
        points: the grid point of each config.
        output_dir: the directory of the results.
    """

    configs: list[Config]
    grids: list[Grid]
    points: list[GridPoint]
    output_dir: Path

    @property
    def is_search(self) -> bool:
        """Whether any key has an interval, so that the runs are not known in advance."""
        return any(point.intervals for point in self.points)

    @property
    def axes(self) -> list[str]:
        """The keys that any grid sets, except those shared by the whole sweep."""
        keys = (key for grid in self.grids for key in grid)
        return list(dict.fromkeys(key for key in keys if key.split(".")[0] not in _SHARED_KEYS))


def expand_sweep(
    overrides: Sequence[str], config_dir: Path | None = None, is_multirun: bool = False
) -> Sweep:
    """Expand a command line into configs.

    Args:
        overrides: `key=value` strings in Hydra's grammar. Each replaces that axis in every grid of
            the experiment.
        config_dir: a directory of custom configs, which take precedence over werm's.
        is_multirun: whether `hydra.sweep.dir` takes precedence even if there is only one run.

    Raises:
        WermError: if an override or a config file is invalid, or no run has an override's key.
    """
    with open_config_loader(config_dir) as loader:
        return _SweepExpander(loader, config_dir is not None).expand(overrides, is_multirun)


@contextmanager
def open_config_loader(config_dir: Path | None) -> Iterator[ConfigLoader]:
    """Initialise Hydra with werm's configs and `config_dir`. Its errors become `WermError`."""
    try:
        with (
            initialize_config_module("werm.configs", version_base="1.3"),
            hydra_node.resolve_hydra_keys(),
        ):
            loader = GlobalHydra.instance().config_loader()
            if config_dir is not None:
                # A private API: the public `hydra.searchpath` can only append a directory.
                loader.get_search_path().prepend("user", f"file://{config_dir.resolve()}")
                loader.repository.initialize_sources(loader.get_search_path())  # type: ignore[attr-defined]
            yield loader
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        missing_file = error.missing_cfg_file if isinstance(error, MissingConfigException) else None
        # A file selects a plugin's config, or sets a key that only a plugin defines.
        if hydra_node.is_hydra_key(key := missing_file or _find_error_key(error)):
            raise hydra_node.build_unsupported_error(key) from None
        raise WermError(f"Cannot compose the config: {error}") from None


def list_config_groups(loader: ConfigLoader) -> set[str]:
    """Return the names of werm's config groups and of the user's."""
    return set(loader.list_groups("")) - {"hydra", "__pycache__"}


def iterate_keys(config: Config) -> Iterator[str]:
    """Yield the dotted keys that an override can set."""
    for key, value in config.items():
        if isinstance(value, dict):
            yield from (f"{key}.{leaf}" for leaf in value if leaf != "name")
        else:
            yield key
    for name, arguments in config["callbacks"].items():
        if isinstance(arguments, dict):
            yield from (f"callbacks.{name}.{argument}" for argument in arguments)


class _SweepExpander:
    """Composes configs, and caches them by their group options. Hydra must be initialised."""

    def __init__(self, loader: ConfigLoader, has_custom_configs: bool) -> None:
        self._loader = loader
        self._parser = OverridesParser.create(loader)
        self._groups = list_config_groups(loader)
        self._composed: dict[tuple[tuple[str, Any], ...], Config] = {}
        # No packaged config has a `hydra` node, so only custom configs need the comparison.
        self._hydra_defaults = (
            has_custom_configs and compose("train", return_hydra_config=True).hydra
        )
        self._hydra_settings: dict[str, Any] = {}

    def expand(self, overrides: Sequence[str], is_multirun: bool) -> Sweep:
        command_axes, command_settings = self._parse_command(overrides)
        experiment = command_axes.get("experiment")
        options = {"experiment": experiment.values[0]} if experiment else {}
        self._sweep_node = self._compose(options)["sweep"]
        grids = [
            _override_grid(self._parse_grid(node), command_axes)
            for node in self._sweep_node or [{}]
        ]
        applied_keys: set[str] = set()
        all_points = (point for grid in grids for point in self._expand_grid(grid, applied_keys))
        points = list(itertools.islice(all_points, MAX_RUN_COUNT + 1))
        if len(points) > MAX_RUN_COUNT:
            raise WermError(f"The sweep has over {MAX_RUN_COUNT:,} runs. Split it into several.")
        configs = [_set_values(point.base, point.values | point.lower_bounds) for point in points]

        for key in dict.fromkeys(key for grid in grids for key in grid):
            # An experiment's key may be unused if the command line replaced its group's option.
            is_required = key in command_axes or key.split(".")[0] not in command_axes
            if is_required and key not in applied_keys:
                raise self._build_unknown_key_error(key, configs)
        if not any(point.intervals for point in points):
            for key in command_axes:
                if key.split(".")[0] == "search":
                    raise WermError(
                        f"{key} has no effect, since no key has an interval, such as "
                        "fit.lr='tag(log,interval(1e-4,1e-1))'."
                    )

        is_multirun = is_multirun or len(points) > 1 or bool(points[0].intervals)
        output_dir = self._select_output_directory(
            configs[0], command_axes, command_settings, is_multirun
        )
        return Sweep(configs, grids, points, Path(output_dir).expanduser())

    def _parse_command(self, overrides: Sequence[str]) -> tuple[Grid, dict[str, Any]]:
        """Return the command line's axes, and its values for the `hydra` node."""
        axes = self._parse_axes(map(hydra_node.strip_params_prefix, overrides))
        if params := axes.pop("hydra.sweeper.params", None):
            axes = self._parse_grid(params.values[0]) | axes
        for key, axis in axes.items():
            is_shared = key.split(".")[0] in _SHARED_KEYS or hydra_node.is_hydra_key(key)
            if is_shared and len(axis.values) > 1:
                raise WermError(f"{key} applies to the whole sweep. Give it one value.")
        settings = {k: axes.pop(k).values[0] for k in list(axes) if hydra_node.is_hydra_key(k)}
        hydra_node.validate_hydra_settings(settings)
        if not axes.keys() & {"experiment", *_PROBLEM_GROUPS}:
            axes["experiment"] = Axis("experiment", ("demo",))
        return axes, settings

    def _select_output_directory(
        self, config: Config, axes: Grid, command_settings: dict[str, Any], is_multirun: bool
    ) -> str:
        """Choose between `output_dir` and Hydra's keys. The command line takes precedence."""
        default = config["output_dir"] or f"outputs/{config['experiment'] or 'train'}"
        directory_keys = {hydra_node.RUN_DIRECTORY_KEY, hydra_node.SWEEP_DIRECTORY_KEY}
        is_on_command_line = bool(directory_keys & command_settings.keys())
        settings = {
            key: value
            for key, value in self._hydra_settings.items()
            if key not in directory_keys or not (is_on_command_line or "output_dir" in axes)
        } | command_settings
        overrides = [f"{key}={','.join(map(str, axis.values))}" for key, axis in axes.items()]
        directory = hydra_node.resolve_output_directory(
            settings, config | {"output_dir": default}, is_multirun, overrides
        )
        has_rival = "output_dir" in axes if is_on_command_line else config["output_dir"]
        if directory and has_rival and Path(directory) != Path(default):
            raise WermError(
                f"output_dir is {default}, but hydra.run.dir or hydra.sweep.dir is {directory}. "
                "They are the same setting, so remove one."
            )
        return directory or default

    def _parse_axes(self, overrides: Iterable[str]) -> Grid:
        """As in Hydra, the last override of a key takes precedence."""
        axes = [parse_axis(self._parser, override) for override in overrides]
        return {axis.key: axis for axis in axes}

    def _parse_grid(self, node: object) -> Grid:
        """Parse an item of `sweep`. Strings use Hydra's grammar, and other values are literal."""
        if not isinstance(node, dict):
            raise WermError(
                f"The experiment's sweep holds {node!r}. Each of its grids maps keys to values, "
                "such as {estimator: 'upu,nnpu', seed: range(10)}."
            )
        overrides = [f"{key}={value}" for key, value in node.items() if isinstance(value, str)]
        literal_axes = {
            key.lstrip("+"): Axis(key.lstrip("+"), (value,), key.startswith("+"))
            for key, value in node.items()
        }
        return literal_axes | self._parse_axes(overrides)

    def _expand_grid(self, grid: Grid, applied_keys: set[str]) -> Iterator[GridPoint]:
        """Yield each point, and add the keys that apply to any to `applied_keys`."""
        group_axes = [axis for axis in grid.values() if axis.key in self._groups]
        for options in _iterate_points(group_axes):
            base = self._compose(options)
            if base["sweep"] and base["sweep"] != self._sweep_node:
                selected = " ".join(f"{group}={option}" for group, option in options.items())
                raise WermError(
                    f"The config of {selected} sets sweep or hydra.sweeper.params. Move that to "
                    "the experiment's config."
                )
            base = {key: value for key, value in base.items() if key != "sweep"}
            keys = set(iterate_keys(base))
            leaf_axes = [
                axis
                for axis in grid.values()
                if axis not in group_axes
                and (axis.key in keys or (axis.is_addition and _can_add_key(axis.key, base)))
            ]
            applied_keys.update(axis.key for axis in group_axes + leaf_axes)
            for values in _iterate_points(leaf_axes):
                yield GridPoint(base, values)

    def _compose(self, options: dict[str, Any]) -> Config:
        """Return the unresolved config for {group: option}."""
        key = tuple(sorted((group, str(option)) for group, option in options.items()))
        if key not in self._composed:
            overrides = []
            for group, option in options.items():
                available = self._loader.get_group_options(group)
                if option in available:
                    overrides.append(f"{group}={option}")
                elif (group, option) != ("experiment", None):
                    raise WermError(
                        f"There is no {group}={option}. {format_suggestion(str(option), available)}"
                    )
            composed = compose("train", overrides, return_hydra_config=True)
            names = composed.hydra.runtime.choices
            has_default_blend = names["model"] == "blend" and "model" not in options
            if has_default_blend and names["validation"] == "none":
                # A blend needs held-out scores, so without them the default is its network.
                self._composed[key] = self._compose(options | {"model": "gated"})
                return self._composed[key]
            job_config = OmegaConf.masked_copy(composed, [str(k) for k in composed if k != "hydra"])
            config: Any = OmegaConf.to_container(job_config)
            if self._hydra_defaults:
                settings = hydra_node.extract_hydra_settings(composed.hydra, self._hydra_defaults)
                hydra_node.validate_hydra_settings(settings)
                self._hydra_settings = settings | self._hydra_settings
                config["sweep"] = hydra_node.merge_sweeper_params(config["sweep"], composed.hydra)
            for group in self._groups & config.keys():
                config[group] = {"name": names[group]} | config[group]
            self._composed[key] = {"experiment": names["experiment"]} | config
        return self._composed[key]

    def _build_unknown_key_error(self, key: str, configs: list[Config]) -> WermError:
        keys = {key for config in configs[:2000] for key in iterate_keys(config)}
        group, _, leaf = key.partition(".")
        if group not in self._groups or not isinstance(configs[0][group], dict):
            if matches := sorted(name for name in keys if name.endswith(f".{key}")):
                return WermError(f"No run has the key {key}. Did you mean {' or '.join(matches)}?")
            candidates = {name.partition(".")[0] for name in keys}
            candidates.update(difflib.get_close_matches(key, keys, cutoff=0.7))
            return WermError(f"No run has the key {key}. {format_suggestion(key, candidates)}")
        selected = " or ".join(dict.fromkeys(config[group]["name"] for config in configs))
        options_with_key = [
            option
            for option in self._loader.get_group_options(group)
            if leaf in self._compose({group: option})[group]
        ]
        group_keys = [name for name in keys if name.startswith(f"{group}.")]
        group_keys = [name for name in group_keys if "_target_" not in name]
        if options_with_key:
            hint = f"Choose an option that has it: {group}={format_items(options_with_key)}."
        else:
            hint = format_suggestion(key, group_keys) if group_keys else "It has no settings."
        if matches := sorted(name for name in keys if name.endswith(f".{leaf}")):
            hint += f" Or did you mean {' or '.join(matches)}?"
        return WermError(
            f"No run has the key {key}: {group}={selected} has no such setting. {hint}"
        )


def _override_grid(grid: Grid, command_axes: Grid) -> Grid:
    cleared = {other for key, other in _EXCLUSIVE_KEYS.items() if key in command_axes}
    grid = {key: axis for key, axis in grid.items() if key not in cleared} | command_axes
    if (task := grid.get("dataset.task")) and task.values == ("regression",):
        return {key: Axis(key, (option,)) for key, option in _REGRESSION_OPTIONS.items()} | grid
    return grid


def _iterate_points(axes: Sequence[Axis]) -> Iterator[dict[str, Any]]:
    """Yield {key: value} for each point of the axes' Cartesian product."""
    for values in itertools.product(*(axis.values for axis in axes)):
        yield {axis.key: value for axis, value in zip(axes, values, strict=True)}


def _can_add_key(key: str, config: Config) -> bool:
    """A key can be added to any group, and to any callback."""
    return key.rpartition(".")[0] in config or (
        key.startswith("callbacks.") and key.count(".") == 2
    )


def _find_error_key(error: BaseException) -> str:
    """Return the dotted key that OmegaConf rejected, or an empty string."""
    return str(getattr(error.__context__ or error, "full_key", None) or "")


def _set_values(base: Config, values: dict[str, Any]) -> Config:
    """Return a resolved copy of `base` with {dotted key: value} applied."""
    config = {key: copy.copy(value) for key, value in base.items()}
    cleared = {other: None for key, other in _EXCLUSIVE_KEYS.items() if values.get(key) is not None}
    for key, value in (cleared | values).items():
        match key.split("."):
            case [group, name, argument]:
                config[group][name] = (config[group].get(name) or {}) | {argument: value}
            case [group, leaf]:
                config[group][leaf] = value
            case _:
                config[key] = value
    # OmegaConf takes milliseconds per config, and most configs have nothing to resolve.
    if not _needs_resolution(config):
        return config
    node = OmegaConf.create(config)
    resolved: Any = OmegaConf.to_container(node, resolve=True, throw_on_missing=True)
    return resolved


def _needs_resolution(value: Any) -> bool:
    """Return whether `value` contains an interpolation or OmegaConf's missing-value marker."""
    if isinstance(value, str):
        return "${" in value or value == "???"
    if isinstance(value, dict):
        return any(map(_needs_resolution, value.values()))
    return isinstance(value, list) and any(map(_needs_resolution, value))
