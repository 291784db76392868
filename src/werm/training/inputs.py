"""A data set's features on the device, shared by all the runs that use them."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor


@dataclass(frozen=True)
class Inputs:
    """The training features and the test split. Training labels come only from a `Rewrite`.

    Attributes:
        train: (training rows, *shape) features.
        test: (test rows, *shape) features.
        test_labels: (test rows,) class indices or real targets.
        test_weights: (test rows,) weights that sum to 1.
        dtype: The precision in which the models compute.
    """

    train: Tensor
    test: Tensor
    test_labels: Tensor
    test_weights: Tensor
    dtype: torch.dtype

    @classmethod
    def from_arrays(
        cls,
        train: np.ndarray,
        test: np.ndarray,
        test_labels: np.ndarray,
        test_weights: np.ndarray | None,
        device: torch.device,
        dtype: torch.dtype,
    ) -> "Inputs":
        """Move the arrays to `device`. `test_weights` are normalised, and None means equal ones."""

        def move_features(array: np.ndarray) -> Tensor:
            tensor = torch.from_numpy(array)
            # fp16 features are memory-mapped, and converting them would need a full copy.
            if tensor.dtype == torch.float16 and (device.type == "cpu" or dtype == torch.float32):
                return tensor.to(device)
            return tensor.to(device).to(dtype)

        weights = np.ones(len(test)) if test_weights is None else test_weights
        # Metrics are summed in float64, which Apple's GPUs lack.
        metric_device = torch.device("cpu") if device.type == "mps" else device
        return cls(
            move_features(train),
            move_features(test),
            torch.tensor(test_labels, device=metric_device),
            torch.tensor(weights / weights.sum(), device=metric_device),
            dtype,
        )

    @property
    def device(self) -> torch.device:
        return self.train.device

    def take(self, rows: Tensor) -> Tensor:
        """Return the training features of `rows`, as (*rows.shape, *shape) in `dtype`."""
        return self.cast_features(gather_rows(self.train, rows))

    def cast_features(self, features: Tensor) -> Tensor:
        """Convert `features` to `dtype`."""
        if features.is_cpu and features.dtype == torch.float16:
            # Converting to bf16 through fp32 is three times as fast as converting directly.
            features = features.float()
        return features.to(self.dtype)

    def autocast(self) -> torch.autocast:
        """Return the context in which to call a model."""
        # A CUDA graph cannot capture autocast's cache of converted weights.
        enabled = self.dtype != torch.float32
        return torch.autocast(self.device.type, torch.bfloat16, enabled, cache_enabled=False)


def gather_rows(table: Tensor, indices: Tensor) -> Tensor:
    """Return `table[indices]`, several times as fast as indexing on a CPU."""
    rows = table.squeeze(tuple(range(1, table.ndim))).index_select(0, indices.flatten())
    return rows.view(*indices.shape, *table.shape[1:])
