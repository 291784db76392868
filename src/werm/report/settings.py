"""Comparing, sorting and labelling the flat settings of runs."""

import json
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeGuard

from werm.runs.store import Settings

# True for the control that drops as many rows as a biased sample, but uniformly at random.
SIZE_MATCHED_KEY = "bias.size_matched"
# A label names these keys, since their values alone would be ambiguous.
_NAMED_KEYS = ("seed", "code", "data", "augment")


def is_number(value: object) -> TypeGuard[float]:
    """Return whether `value` is an int or a float, and not a bool."""
    return isinstance(value, int | float) and not isinstance(value, bool)


def get_config_group(key: str) -> str:
    """Return the config group of a key: `bias` for both `bias` and `bias.gamma`."""
    return key.partition(".")[0]


def build_value_key(value: Any) -> tuple[Any, ...]:
    """Return a hashable sort key: None first, then numbers, then all other values as text."""
    if value is None:
        return (1,)
    return (2, value) if is_number(value) else (3, format_value(value))


def build_sort_key(settings: Settings, keys: Iterable[str]) -> tuple[tuple[Any, ...], ...]:
    """Return a hashable sort key of the values of `keys`. An absent key sorts first."""
    return tuple(build_value_key(settings[key]) if key in settings else (0,) for key in keys)


def build_run_group_key(settings: Settings) -> Hashable:
    """Return a key that is equal for runs whose settings differ at most in the seed."""
    keys = tuple(sorted(settings.keys() - {"seed"}))
    return keys, build_sort_key(settings, keys)


def list_keys(runs: Iterable[Settings]) -> list[str]:
    """Return every key of the runs except `seed`, with each config group's keys together."""
    keys = dict.fromkeys(key for settings in runs for key in settings if key != "seed")
    config_groups = list(dict.fromkeys(map(get_config_group, keys)))
    return sorted(keys, key=lambda key: config_groups.index(get_config_group(key)))


def find_varying_keys(runs: Sequence[Settings]) -> list[str]:
    """Return the keys that differ between runs, except those that their group's option determines.

    For example, `estimator.beta` is omitted if it differs only between estimators.
    """
    varying_keys = []
    for key in list_keys(runs):
        config_group, values_by_option = get_config_group(key), defaultdict(set)
        for settings in runs:
            option = settings.get(config_group) if key != config_group else None
            values_by_option[option].add(build_sort_key(settings, [key]))
        if any(len(values) > 1 for values in values_by_option.values()):
            varying_keys.append(key)
    return varying_keys


def shorten_keys(keys: Sequence[str]) -> list[str]:
    """Remove the config group from each key, unless that makes it ambiguous."""
    leaves = [key.rpartition(".")[2] for key in keys]
    pairs = zip(keys, leaves, strict=True)
    return [leaf if leaves.count(leaf) == 1 else key for key, leaf in pairs]


def format_value(value: Any) -> str:
    """Format a value as it is typed on the command line."""
    if isinstance(value, str):
        return value
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).removesuffix(".0")


def format_label(settings: Settings, keys: Iterable[str]) -> str:
    """Format the values of the distinct `keys`, such as `power_law, gamma=0.5, size_matched`."""
    keys, words = list(dict.fromkeys(keys)), []
    for key, name in zip(keys, shorten_keys(keys), strict=True):
        if key == SIZE_MATCHED_KEY:
            words += [name] if settings.get(key) else []
        elif key in settings:
            value = format_value(settings[key])
            is_option = "." not in key and key not in _NAMED_KEYS and value != "none"
            words.append(value if is_option else f"{name}={value}")
    return ", ".join(words)
