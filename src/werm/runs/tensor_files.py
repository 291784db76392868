"""Read and write versioned safetensors files, which execute no code when they are loaded."""

__lazy_modules__ = ["safetensors.torch", "torch"]

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save as save_arrays
from safetensors.torch import save
from torch import Tensor

from werm.blend.model import Blend
from werm.errors import RESTORE_RUN_HINT, WermError
from werm.runs.store import BLEND_FILE, FORMAT_VERSION, require_file, validate_format_version
from werm.utils.io import write_atomic

_WEIGHTS_FILE = "weights.safetensors"


def save_weights(directory: Path, weights: dict[str, Tensor]) -> None:
    """Write a model's `state_dict` into a run directory."""
    write_tensors(directory / _WEIGHTS_FILE, weights, {})


def load_weights(directory: Path) -> dict[str, Tensor]:
    """Return the `state_dict` in a finished run's directory."""
    require_file(path := directory / _WEIGHTS_FILE)
    with open_tensors(path, RESTORE_RUN_HINT) as file:
        return {name: file.get_tensor(name) for name in list(file.keys())}


def save_blend(directory: Path, blend: Blend) -> None:
    """Write a blend into a run directory, atomically."""
    arrays = {name: np.asarray(array, order="C") for name, array in blend.to_arrays().items()}
    write_atomic(directory / BLEND_FILE, save_arrays(arrays, {"format": str(FORMAT_VERSION)}))


def load_blend(directory: Path) -> Blend:
    """Return the blend in a finished run's directory."""
    require_file(path := directory / BLEND_FILE)
    with open_tensors(path, RESTORE_RUN_HINT, "numpy") as file:
        arrays = {name: file.get_tensor(name) for name in list(file.keys())}
    try:
        return Blend.from_arrays(arrays)
    except (LookupError, TypeError, ValueError) as error:
        raise WermError(f"{path} is damaged ({error!r}). {RESTORE_RUN_HINT}") from None


def write_tensors(path: Path, tensors: dict[str, Tensor], metadata: dict[str, str]) -> None:
    """Write the tensors atomically, with `metadata` and the format version."""
    write_atomic(path, save(tensors, {"format": str(FORMAT_VERSION)} | metadata))


@contextmanager
def open_tensors(path: Path, hint: str, framework: str = "pt") -> Iterator[Any]:
    """Open a safetensors file. If it is damaged, raise a `WermError` that ends with `hint`."""
    try:
        with safe_open(path, framework) as file:
            validate_format_version(path, (file.metadata() or {}).get("format"))
            yield file
    except SafetensorError as error:
        raise WermError(f"{path} is damaged ({error}). {hint}") from None
