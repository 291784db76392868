"""Inference with a stack: scores in evaluation mode, and metrics on the test split."""

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from werm.evaluation.auc import compute_auc
from werm.risk.losses import Loss, compute_zero_one_loss
from werm.stats.scores import compute_binary_scores
from werm.training.inputs import Inputs
from werm.training.protocols import Augment, apply_augmentation
from werm.training.stack import LoopStack, Stack
from werm.utils.device import use_deterministic_kernels

_CHUNK_ROWS = 1024


class Evaluation(NamedTuple):
    """A stack's results on the test split.

    Attributes:
        means: Each metric by name, as (members,).
        errors: (members, test rows) 0-1 losses, or None for a real target.
    """

    means: dict[str, Tensor]
    errors: Tensor | None


def evaluate_stack(stack: Stack, inputs: Inputs, loss: Loss) -> Evaluation:
    """Compute every member's test metrics, weighted by `inputs.test_weights`."""
    label_chunks = inputs.test_labels.expand(stack.size, -1).unsqueeze(-1).split(_CHUNK_ROWS, dim=1)
    chunks = [
        _compute_row_metrics(scores.to(labels.device), labels, loss)
        for scores, labels in zip(_score_test_chunks(stack, inputs), label_chunks, strict=True)
    ]
    rows = {name: torch.cat([chunk[name] for chunk in chunks], dim=1) for name in chunks[0]}
    binary_scores = rows.pop("binary_score", None)
    means = {name: (values.double() * inputs.test_weights).sum(-1) for name, values in rows.items()}
    if binary_scores is not None:
        means["test_auc"] = compute_auc(binary_scores, inputs.test_labels == 1, inputs.test_weights)
    # Rounding removes the summation error (0.030000000000000002), which varies on a GPU.
    means = {name: mean.round(decimals=12) for name, mean in means.items()}
    return Evaluation(means, rows.get("test_error"))


def compute_training_scores(
    stack: Stack, inputs: Inputs, rows: Sequence[np.ndarray], augment: Augment | None = None
) -> Tensor:
    """Score each member's own rows of the training split.

    Args:
        stack: The models.
        inputs: The features.
        rows: For each member, indices into the training split.
        augment: Applied to the features first.

    Returns:
        (members, longest length in `rows`, outputs). Shorter sequences are padded by repetition.
    """
    length = max(map(len, rows))
    padded = np.stack([np.resize(indices, length) for indices in rows])
    index_chunks = torch.tensor(padded, device=inputs.device).split(_CHUNK_ROWS, dim=1)
    chunks = (apply_augmentation(inputs.take(indices), augment) for indices in index_chunks)
    return torch.cat(list(_score_chunks(stack, inputs, chunks)), dim=1)


def compute_test_scores(model: nn.Module, inputs: Inputs) -> Tensor:
    """Return (test rows, outputs) scores on the CPU. `model` is moved to `inputs.device`."""
    stack = LoopStack([model], inputs.device)
    return torch.cat(list(_score_test_chunks(stack, inputs)), dim=1)[0].cpu()


def _score_test_chunks(stack: Stack, inputs: Inputs) -> Iterator[Tensor]:
    chunks = (inputs.cast_features(chunk)[None] for chunk in inputs.test.split(_CHUNK_ROWS))
    return _score_chunks(stack, inputs, chunks)


def _score_chunks(stack: Stack, inputs: Inputs, chunks: Iterable[Tensor]) -> Iterator[Tensor]:
    was_training = stack.training
    stack.eval()
    for chunk in chunks:
        with torch.no_grad(), use_deterministic_kernels(), inputs.autocast():
            scores = stack(chunk).float()
        yield scores
    stack.train(was_training)


def _compute_row_metrics(scores: Tensor, labels: Tensor, loss: Loss) -> dict[str, Tensor]:
    metrics, output_count = {}, scores.shape[-1]
    if not labels.is_floating_point():
        metrics["test_error"] = compute_zero_one_loss(scores, labels).squeeze(-1)
        if output_count > 5:
            metrics["test_top5_error"] = (scores.topk(5).indices != labels).all(-1).float()
        if output_count <= 2:
            metrics["binary_score"] = compute_binary_scores(scores)
    # A bounded loss would hide infinite scores, which mean that the run has diverged.
    is_finite = scores.sum(-1).isfinite()
    metrics["test_loss"] = loss(scores, labels).squeeze(-1).where(is_finite, torch.nan)
    return metrics
