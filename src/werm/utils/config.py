"""Resolving an option of a config group to its `_target_`, with validated arguments.

A config has a *node* for each group, such as
`{"name": "power_law", "_target_": "werm.data.simulation.bias.apply_power_law_bias", "gamma": 0.5}`.
This module does not import Hydra.
"""

import inspect
from collections.abc import Callable
from functools import cache, partial
from importlib import import_module
from importlib.resources import files
from pathlib import Path
from typing import Any, get_type_hints

import yaml
from pydantic import ConfigDict, TypeAdapter, ValidationError

from werm.errors import WermError
from werm.migrations import resolve_name
from werm.utils.messages import format_suggestion

Config = dict[str, Any]

_VALIDATION_RULES = ConfigDict(arbitrary_types_allowed=True, allow_inf_nan=False)


def get_option_values(node: Config) -> Config:
    """Return a node's values, without the keys `name` and `_target_` that identify the option."""
    return {key: value for key, value in node.items() if key not in ("name", "_target_")}


def is_built_in(node: Config) -> bool:
    """Return whether a node refers only to code within werm."""
    return all(str(node.get(key, "werm.")).startswith("werm.") for key in ("_target_", "function"))


def load_option(group: str, name: str, config_dir: Path | None) -> Config:
    """Read an option's YAML file, merged over the options of its group that `defaults` lists.

    Args:
        group: a config group, such as `model`.
        name: an option of that group, such as `mlp`.
        config_dir: a user's config directory, which takes precedence over the built-in one.

    Returns:
        The option's node.
    """
    directories = [Path(str(files("werm.configs"))), *([config_dir] if config_dir else [])]
    paths = {path.stem: path for each in directories for path in each.glob(f"{group}/*.yaml")}
    if name not in paths:
        raise WermError(
            f"The run has {group}={name}, which is not built in. Give the directory with "
            f"{group}/{name}.yaml as --config-dir, as in training, if you trust its code."
        )
    values = read_yaml(paths[name])
    node: Config = {}
    for base in values.pop("defaults", []):
        if isinstance(base, str) and base not in ("_self_", name):
            node |= load_option(group, base, config_dir)
    return node | values | {"name": name}


def read_yaml(path: Path) -> Config:
    """Read a YAML mapping, and raise `WermError` if the file holds none."""
    try:
        return dict(yaml.safe_load(path.read_bytes()))
    except (yaml.YAMLError, TypeError, ValueError) as error:
        raise WermError(f"{path} is damaged ({error}). Copy it again.") from None


def bind_target(group: str, node: Config) -> partial[Any]:
    """Import a node's `_target_`, and bind the node's values to it as keyword arguments.

    Args:
        group: the config group's name, for error messages.
        node: each value is validated against the annotation of the parameter of its name.
    """
    if "_target_" not in node:
        raise WermError(f"{group}={node['name']} has no _target_: the dotted name of its function.")
    target, arguments = import_target(node["_target_"]), {}
    for key, value in get_option_values(node).items():
        if key not in (parameter_types := _get_parameter_types(target)):
            raise WermError(
                f"{group}.{key} does not apply to {group}={node['name']}. "
                + format_suggestion(key, parameter_types)
            )
        arguments[key] = validate_value(f"{group}.{key}", value, parameter_types[key])
    return partial(target, **arguments)


def validate_value(key: str, value: object, annotation: Any) -> Any:
    """Convert `value` to the type `annotation`, so that γ = 1 and γ = 1.0 identify one run.

    Raises:
        WermError: if the value is invalid. The message names `key`.
    """
    try:
        converted = _get_type_adapter(annotation).validate_python(value)
    except ValidationError as error:
        # A union has one message for each of its members.
        messages = dict.fromkeys(detail["msg"] for detail in error.errors())
        reasons = ", or ".join(message[0].lower() + message[1:] for message in messages)
        raise WermError(f"{key} is {value!r}: {reasons}.") from None
    if isinstance(value, bool) and not isinstance(converted, bool):
        raise WermError(f"{key} is {value!r}: input should be a number.")
    return converted


@cache
def import_target(dotted_name: str) -> Callable[..., Any]:
    """Return the function or class that a `_target_` names."""
    module, _, name = resolve_name(dotted_name).rpartition(".")
    try:
        return getattr(import_module(module), name)
    except (ImportError, AttributeError, ValueError) as error:
        raise WermError(
            f"Cannot import {dotted_name}: {error}. Check the config's _target_, and that its "
            "module is installed or in a directory on PYTHONPATH."
        ) from None


@cache
def _get_parameter_types(target: Callable[..., Any]) -> dict[str, Any]:
    function = target.__init__ if inspect.isclass(target) else target
    hints = get_type_hints(function, include_extras=True)
    return {name: hints.get(name, Any) for name in inspect.signature(target).parameters}


@cache
def _get_type_adapter(annotation: Any) -> TypeAdapter[Any]:
    return TypeAdapter(annotation, config=_VALIDATION_RULES)
