"""Model profiling, which decides how many runs train in one stack."""

import copy
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from werm.errors import WermError
from werm.training.stack import VmapStack

# In bf16 a CPU loops over the members, which slows down once they exceed the cache. In fp32 they
# share matrix products, which need several batches to keep all threads busy.
_CPU_BUDGET_BYTES = {torch.bfloat16: 2**26, torch.float32: 2**28}
_MAX_STACK_SIZE = 128
# A checkpoint must be written within a cluster's preemption notice, and needs three times its size
# in memory.
_MAX_CHECKPOINT_BYTES = 2**29


@dataclass(frozen=True)
class ModelProfile:
    """What one forward pass shows about how a model can be stacked.

    Attributes:
        parameter_count: The number of scalar parameters.
        values_per_row: One row's input values, plus the outputs of the layers with parameters.
        is_vectorisable: Whether several such models can, and should, share their kernel calls.
        is_stochastic: Whether a training step draws random numbers, as dropout does.
    """

    parameter_count: int
    values_per_row: int
    is_vectorisable: bool
    is_stochastic: bool

    @classmethod
    def from_model(
        cls, model: nn.Module, shape: tuple[int, ...], outputs: int, built_in: bool
    ) -> "ModelProfile":
        """Profile a copy of `model` on two rows of zeros.

        Args:
            model: A model on the CPU.
            shape: Shape of one row's features.
            outputs: The expected number of scores for each row.
            built_in: Whether the model is one of the package's, which are known to support `vmap`.

        Raises:
            WermError: If the scores have the wrong shape.
        """
        probe, rows = copy.deepcopy(model).train(), torch.zeros(2, *shape)
        sizes = [rows.numel()]

        def record_size(_layer: nn.Module, _inputs: object, output: object) -> None:
            # Attention and recurrent layers return tuples.
            parts = output if isinstance(output, tuple | list) else [output]
            sizes.extend(part.numel() for part in parts if isinstance(part, Tensor))

        for layer in probe.modules():
            if list(layer.parameters(recurse=False)):
                layer.register_forward_hook(record_size)
        with torch.random.fork_rng(devices=[]), torch.no_grad():
            rng_state = torch.get_rng_state()
            scores = probe(rows)
            is_stochastic = not torch.equal(rng_state, torch.get_rng_state())
        if scores.shape != (2, outputs):
            raise WermError(
                f"The model must return scores of shape (rows, {outputs}), but for 2 rows it "
                f"returned {tuple(scores.shape)}."
            )
        parameters = list(probe.parameters())
        # One convolutional network already saturates a device.
        is_convolutional = any(parameter.ndim > 2 for parameter in parameters)
        is_vectorisable = not is_convolutional and (built_in or _supports_vmap(model, rows))
        parameter_count = sum(parameter.numel() for parameter in parameters)
        return cls(parameter_count, sum(sizes) // 2, is_vectorisable, is_stochastic)

    @property
    def must_train_alone(self) -> bool:
        # A stochastic step uses PyTorch's global generator, which can follow only one run's seed.
        return self.is_stochastic or not self.is_vectorisable

    def compute_stack_size(self, batch_size: int, device: torch.device, dtype: torch.dtype) -> int:
        """Return the largest number of members that fits the memory and checkpoint budgets."""
        if self.must_train_alone:
            return 1
        # In fp32: weights, gradients and Adam's two moments; activations and their gradients.
        member_bytes = 16 * self.parameter_count + 8 * batch_size * self.values_per_row
        if device.type == "cuda":
            budget_bytes = torch.cuda.get_device_properties(device).total_memory // 2
        else:
            budget_bytes = _CPU_BUDGET_BYTES[dtype]
        checkpoint_bytes = 12 * self.parameter_count + 1
        limits = budget_bytes // member_bytes, _MAX_CHECKPOINT_BYTES // checkpoint_bytes
        return max(1, min(_MAX_STACK_SIZE, *limits))


def _supports_vmap(model: nn.Module, rows: Tensor) -> bool:
    """`vmap` rejects a model that is stochastic, branches on a value, or is recurrent."""
    try:
        VmapStack([model, model], rows.device)(torch.stack([rows, rows]))
    except Exception:  # The model has just run without vmap, so vmap caused any error.
        return False
    return True
