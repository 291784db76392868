"""`werm train --cfg job` and `werm train --info`, which describe a sweep without training it."""

import argparse
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml
from hydra.core.default_element import DefaultsTreeNode, GroupDefault, InputDefault
from hydra.types import RunMode

from werm.errors import WermError
from werm.experiments.overrides import SearchInterval
from werm.experiments.sweep import Sweep, expand_sweep, list_config_groups, open_config_loader
from werm.utils.config import Config
from werm.utils.messages import format_suggestion

_INFO_SECTIONS = ("searchpath", "defaults-tree", "defaults", "config")


def run_config_info(options: argparse.Namespace) -> int:
    """Print what `options.cfg` or `options.info` selects, and return the exit status."""
    if options.cfg not in (None, "job"):
        raise WermError(
            f"--cfg {options.cfg} is not supported, since werm runs no Hydra job. Use --cfg job "
            "for the config, or --info for its composition."
        )
    if options.info not in (None, "all", *_INFO_SECTIONS):
        raise WermError(
            f"--info {options.info} is not a section. Choose from all, {', '.join(_INFO_SECTIONS)}."
            + " The groups launcher and search replace Hydra's plugins."
            * (options.info == "plugins")
        )
    sweep = expand_sweep(options.overrides, options.config_dir, options.multirun)
    if options.cfg:
        print(_format_config(sweep, options.package), end="")
        return 0
    sections = _describe_composition(sweep, options.config_dir) | {"config": _format_config(sweep)}
    if options.info == "all":
        print("\n".join(f"# {name}\n{sections[name]}" for name in _INFO_SECTIONS), end="")
    else:
        print(sections[options.info], end="")
    return 0


def _format_config(sweep: Sweep, package: str | None = None) -> str:
    """Return the first run's config, followed by the sweep's grids under the key `sweep`."""
    intervals = {key: str(interval) for key, interval in sweep.points[0].intervals.items()}
    config: Config = sweep.configs[0] | {"output_dir": str(sweep.output_dir)}
    for key, text in intervals.items():
        group, _, leaf = key.partition(".")
        if isinstance(config[group], dict) and leaf in config[group]:
            config[group] = config[group] | {leaf: text}
    grids = [
        {
            key: [str(v) if isinstance(v, SearchInterval) else v for v in axis.values]
            for key, axis in grid.items()
        }
        for grid in sweep.grids
    ]
    if package is None:
        grids_text = yaml.safe_dump({"sweep": grids}, sort_keys=False, default_flow_style=None)
        return _dump_yaml(config) + grids_text
    node: Any = config | {"sweep": grids}
    for name in package.split("."):
        if not (isinstance(node, dict) and name in node):
            hint = format_suggestion(name, node) if isinstance(node, dict) else ""
            raise WermError(f"--package {package}: the config has no key {name}. {hint}")
        node = node[name]
    return _dump_yaml(node).removesuffix("...\n")


def _dump_yaml(node: object) -> str:
    return yaml.safe_dump(node, sort_keys=False, allow_unicode=True)


def _describe_composition(sweep: Sweep, config_dir: Path | None) -> dict[str, str]:
    """Return the sections about the files that make up the first run's config."""
    config = sweep.configs[0]
    with open_config_loader(config_dir) as loader:
        groups = list_config_groups(loader)
        overrides = [
            f"{key}={axis.values[0]}"
            for key, axis in sweep.grids[0].items()
            if key in groups - {"model"} and config[key] is not None
        ]
        # With validation=none, the sweep replaces the default model.
        overrides.append(f"model={config['model']['name']}")
        defaults = loader.compute_defaults_list("train", overrides, RunMode.RUN)
        sources = [each for each in loader.get_sources() if each.provider in ("main", "user")]
    # The root's children are Hydra's own config and train.yaml.
    *_, tree = defaults.defaults_tree.children or []
    lines = {
        "searchpath": [source.full_path() for source in sources],
        "defaults-tree": list(_iterate_tree_lines(tree)),
        "defaults": [
            f"{entry.config_path}  (package: {entry.package or '_global_'})"
            for entry in defaults.defaults
            if not str(entry.config_path).startswith("hydra/")
        ],
    }
    return {name: "\n".join(section) + "\n" for name, section in lines.items()}


def _iterate_tree_lines(tree: DefaultsTreeNode | InputDefault, depth: int = 0) -> Iterator[str]:
    node = tree.node if isinstance(tree, DefaultsTreeNode) else tree
    if isinstance(node, GroupDefault):
        yield f"{'  ' * depth}{node.get_override_key()}: {node.get_name() or 'null'}"
    else:
        yield "  " * depth + ("_self_" if node.is_self() else node.get_config_path())
    for child in getattr(tree, "children", None) or []:
        yield from _iterate_tree_lines(child, depth + 1)
