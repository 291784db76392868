"""The input files that a config names, without importing any loader."""

from collections.abc import Mapping
from pathlib import Path


def list_data_paths(config: Mapping[str, object]) -> list[Path]:
    """Return the files and directories that the `dataset` node of a config names."""
    values = map(config.get, ("path", "test_path", "positives_path", "target", "target_path"))
    return [Path(value).expanduser() for value in values if isinstance(value, str)]
