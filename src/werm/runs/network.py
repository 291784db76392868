"""Rebuild a finished run's PyTorch model from its directory, without Hydra or Lightning.

A run's directory is untrusted: nothing that it names is imported. Its model, loss and features are
looked up by option name in the packaged configs and in the user's `config_dir`.
"""

import inspect
import math
from functools import partial
from pathlib import Path
from typing import Any, get_args

import numpy as np
import torch
from pydantic import ImportString
from torch import nn

from werm.errors import WermError
from werm.migrations import resolve_name
from werm.models.ensemble import Ensemble
from werm.risk.losses import gives_log_odds
from werm.runs.store import RunRecord, Settings
from werm.runs.tensor_files import load_weights
from werm.utils.config import Config, bind_target, load_option
from werm.utils.device import resolve_device, use_deterministic_kernels

_MAX_BATCH_VALUE_COUNT = 200_000
_MAX_BATCH_SIZE = 8192


class StoredNetwork:
    """Maps inputs (rows, *record.input_shape) to float32 scores (rows, outputs).

    Args:
        directory: the run's directory.
        record: its record.
        config: its stored config, whose targets must be those of the trusted options.
        config_dir: the user's custom configs, if the run has a custom model or loss.
        device: "auto", or the name of a PyTorch device.

    Attributes:
        gives_logits: whether the scores of a classifier are log-odds or logits.
    """

    def __init__(
        self,
        directory: Path,
        record: RunRecord,
        config: Config,
        config_dir: Path | None,
        device: str,
    ) -> None:
        self._device, settings = resolve_device(device, "--device"), record.settings
        for group in ("features", "loss", "model"):
            target = resolve_name(config[group]["_target_"])
            option = load_option(group, settings[group], config_dir)
            if target != resolve_name(option.get("_target_", "")):
                raise _build_untrusted_code_error(group, "_target_", target)
        loss = _bind_trusted_target("loss", settings, config_dir)()
        is_ensemble = settings.get("validation") == "folds"
        self.gives_logits = is_ensemble or gives_log_odds(loss)
        output_count = loss.outputs(len(record.classes))
        model = _load_model(directory, record, output_count, is_ensemble, config_dir)
        self._model = model.to(self._device).eval()
        row_size = math.prod(record.input_shape)
        self._batch_size = min(_MAX_BATCH_SIZE, max(1, _MAX_BATCH_VALUE_COUNT // row_size))

    @torch.inference_mode()
    def __call__(self, inputs: np.ndarray) -> np.ndarray:
        with use_deterministic_kernels():
            batches = torch.from_numpy(inputs).split(self._batch_size)
            scores = [self._model(batch.to(self._device, torch.float32)) for batch in batches]
        return torch.cat(scores).cpu().numpy()


def _load_model(
    directory: Path,
    record: RunRecord,
    output_count: int,
    is_ensemble: bool,
    config_dir: Path | None,
) -> nn.Module:
    settings, input_shape = record.settings, tuple(record.input_shape)
    build_model = _bind_trusted_target("model", settings, config_dir)
    state = load_weights(directory)
    model: nn.Module
    if is_ensemble:
        members = {key.split(".")[1] for key in state if key.startswith("members.")}
        model = Ensemble([build_model(input_shape, output_count) for _ in members], output_count)
    else:
        model = build_model(input_shape, output_count)
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        raise WermError(
            f"The weights in {directory} do not fit model={settings['model']} "
            f"({' '.join(str(error).split())[:200]}). Use the model's code as it was in "
            "training, or train again."
        ) from None
    return model


def _bind_trusted_target(group: str, settings: Settings, config_dir: Path | None) -> partial[Any]:
    """Return the trusted option's target, with the run's values as arguments."""
    node = load_option(group, settings[group], config_dir)
    target = bind_target(
        group, {key: node[key] for key in ("name", "_target_") if key in node}
    ).func
    for key, parameter in inspect.signature(target, eval_str=True).parameters.items():
        if (setting := f"{group}.{key}") in settings:
            value = settings[setting]
            if not _imports_code(parameter.annotation):
                node[key] = value
            elif resolve_name(str(value)) != resolve_name(str(node.get(key))):
                raise _build_untrusted_code_error(group, key, value)
    return bind_target(group, node)


def _imports_code(annotation: object) -> bool:
    """Return whether validating a value against `annotation` can import a dotted name."""
    if ImportString in (annotation, type(annotation)):
        return True
    return any(map(_imports_code, get_args(annotation)))


def _build_untrusted_code_error(group: str, key: str, value: object) -> WermError:
    return WermError(
        f"The run has {group}.{key}={value}, and werm predict imports nothing that a run's "
        f"directory names. If you trust that code, name it in a copy of the {group}'s YAML file, "
        "and give that file's config directory as --config-dir."
    )
