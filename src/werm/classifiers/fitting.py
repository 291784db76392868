"""Cross-fit werm's network on rows in memory."""

from functools import cache, partial
from threading import Lock
from typing import Any

import numpy as np
import torch

from werm.errors import WermError
from werm.evaluation.folds import FoldPlan
from werm.evaluation.result import CrossValidationResult
from werm.models.ensemble import Ensemble
from werm.utils.config import bind_target, load_option
from werm.utils.device import resolve_device, resolve_dtype
from werm.utils.resources import use_single_thread

# The option of each config group, as in `werm train dataset=table model=gated`.
_OPTIONS = {"fit": "open_ended", "model": "gated", "loss": "cross_entropy", "validation": "folds"}
# Serialises training, which modifies the global RNG, log levels and cuDNN flags.
_TRAINING_LOCK = Lock()


@torch.inference_mode(False)
def fit_network(
    plan: FoldPlan, features: np.ndarray, overrides: dict[str, dict[str, Any]]
) -> tuple[Ensemble, CrossValidationResult]:
    """Train one network for each fold.

    Args:
        plan: The folds, and the problem that they split.
        features: The encoded rows, as float32 of shape (rows, width).
        overrides: {config group: {key: value}}, applied to the defaults.

    Returns:
        The calibrated ensemble, and the held-out scores.
    """
    # Imported lazily: Lightning is slow to load, and a user's learner does not need it.
    from werm.training.cross_validation import CrossValidationModule
    from werm.training.inputs import Inputs
    from werm.training.stack import build_seeded_model
    from werm.training.trainer import train_to_completion

    class_names = plan.problem.observed.class_names
    options = _OPTIONS | ({} if class_names else {"loss": "squared_error"})
    factories = {
        group: bind_target(group, _load_defaults(group, name) | overrides.get(group, {}))
        for group, name in options.items()
    }
    config, loss, validation = (factories[group]() for group in ("fit", "loss", "validation"))
    output_count = loss.outputs(len(class_names))
    model_factory = partial(factories["model"], features.shape[1:], output_count)
    device = resolve_device(config.device)
    dtype = resolve_dtype(device, config.precision)
    inputs = Inputs.from_arrays(features, features[:0], np.zeros(0), None, device, dtype)
    with _TRAINING_LOCK, use_single_thread("blas"):
        seeded_factory = partial(build_seeded_model, model_factory)
        module = CrossValidationModule(plan, seeded_factory, validation, inputs, loss, config)
        train_to_completion(module)
        if module.members[0].diverged:
            raise WermError(
                f"Training diverged with learning_rate={config.lr:g}. Give a lower one."
            )
        result = module.build_result()
    return module.build_ensemble(result), result


@cache
def _load_defaults(group: str, name: str) -> dict[str, Any]:
    return load_option(group, name, None)
