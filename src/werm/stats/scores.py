"""Conversions between the two layouts of a model's scores, without importing PyTorch.

A model has one output for each class, or a single output that is high for class 1.
"""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor


def compute_binary_scores[Scores: (Tensor, np.ndarray)](scores: Scores) -> Scores:
    """Reduce scores of shape (..., 1 or 2) to one score, shape (...), that is high for class 1."""
    return scores[..., 0] if scores.shape[-1] == 1 else scores[..., 1] - scores[..., 0]


def convert_to_logits(scores: np.ndarray) -> np.ndarray:
    """Expand scores (rows, outputs) to (rows, classes). A single score g becomes (0, g)."""
    return np.hstack([np.zeros((len(scores), int(scores.shape[1] == 1))), scores])
