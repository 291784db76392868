"""Stacks: several models of one architecture behind one forward pass."""

import copy
from collections.abc import Callable, Sequence
from functools import cache
from types import EllipsisType
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.func import functional_call, stack_module_state, vmap

from werm.models.dense import Gate
from werm.utils.random import derive_torch_seed

# Maps each key of a member's `state_dict` to (tensor, index). The value is `tensor[index]`.
TensorSlices = dict[str, tuple[Tensor, int | EllipsisType | tuple[int | slice, ...]]]

# Below this many multiplications, switching between two thread pools costs more than it gains.
_MIN_NUMPY_MULTIPLICATIONS = 2**28


def build_seeded_model(build: Callable[[], nn.Module], seed: int) -> nn.Module:
    """Call `build` on the CPU, so that the initial weights depend on `seed` alone."""
    with torch.random.fork_rng(devices=[]), torch.device("cpu"):
        torch.default_generator.manual_seed(derive_torch_seed(seed, "initial weights"))
        return build()


class Stack(nn.Module):
    """Maps inputs (batches, rows, *shape) to scores (members, rows, outputs).

    `batches` divides `members`, and consecutive members share a batch.

    Attributes:
        size: The number of members.
    """

    def __init__(self, size: int) -> None:
        super().__init__()
        self.size = size

    def get_tensor_slices(self, member: int) -> TensorSlices:
        """Locate the parameters and buffers of the member with index `member`."""
        raise NotImplementedError

    def list_tensors(self) -> list[Tensor]:
        """Return all parameters and buffers, in the same order for stacks of the same layout."""
        slices = (self.get_tensor_slices(member).values() for member in range(self.size))
        return list(dict.fromkeys(tensor for pairs in slices for tensor, _ in pairs))


class LoopStack(Stack):
    """Calls the members one after another. It holds the models themselves, not copies."""

    def __init__(self, models: Sequence[nn.Module], device: torch.device) -> None:
        super().__init__(len(models))
        self.members = nn.ModuleList(models).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, inputs: Tensor) -> Tensor:
        repeats = self.size // len(inputs)
        return torch.stack([model(inputs[i // repeats]) for i, model in enumerate(self.members)])

    def get_tensor_slices(self, member: int) -> TensorSlices:
        state = self.members[member].state_dict(keep_vars=True)
        return {name: (tensor, ...) for name, tensor in state.items()}


class _BatchedStack(Stack):
    """Copies each weight of all members into one tensor, so that a layer is one kernel call."""

    def __init__(
        self,
        models: Sequence[nn.Module],
        device: torch.device,
        pad: Callable[[str, Tensor], Tensor] = lambda name, tensor: tensor,
    ) -> None:
        super().__init__(len(models))
        parameters, buffers = stack_module_state(list(models))
        self._shapes = {name: tensor.shape[1:] for name, tensor in (parameters | buffers).items()}
        self._state: dict[str, Tensor] = {}
        for name, tensor in (parameters | buffers).items():
            padded, is_parameter = pad(name, tensor.detach().to(device)), name in parameters
            self._state[name] = (
                nn.Parameter(padded, tensor.requires_grad) if is_parameter else padded
            )
        self.weights = nn.ParameterList(self._state[name] for name in parameters)

    def get_tensor_slices(self, member: int) -> TensorSlices:
        return {
            name: (tensor, (member, *map(slice, self._shapes[name])))
            for name, tensor in self._state.items()
        }


class VmapStack(_BatchedStack):
    """Calls all members at once through `torch.func.vmap`."""

    def __init__(self, models: Sequence[nn.Module], device: torch.device) -> None:
        super().__init__(models, device)
        template = copy.deepcopy(models[0]).to("meta")
        self._call = vmap(lambda state, x: functional_call(template.train(self.training), state, x))

    def forward(self, inputs: Tensor) -> Tensor:
        shared = inputs.unsqueeze(1).expand(-1, self.size // len(inputs), *inputs.shape[1:])
        return self._call(self._state, shared.flatten(0, 1))


class DenseStack(_BatchedStack):
    """Calls `Dense` models at once, in a faster memory layout than `vmap` produces.

    Activations are (members, units, rows). BatchNorm then takes all members' units as its channels
    without a copy, and members that share a batch share the first layer's matrix product.

    Args:
        models: The members.
        device: Where the stack computes.
        alignment: Layer widths are zero-padded to a multiple of it. Tensor cores need 8. The added
            units have zero input and output weights, and so never get a gradient.
    """

    def __init__(
        self, models: Sequence[nn.Module], device: torch.device, alignment: int = 8
    ) -> None:
        layers = list(copy.deepcopy(models[0]).to("meta").named_children())[1:]
        # The features are not padded, so neither is the last axis of these.
        input_weights = ["1.weight", "2.weight"] if isinstance(layers[0][1], Gate) else ["1.weight"]

        def pad_tensor(name: str, tensor: Tensor) -> Tensor:
            padding = [n for size in reversed(tensor.shape[1:]) for n in (0, -size % alignment)]
            if name in input_weights:
                padding[1] = 0
            return F.pad(tensor, padding)

        super().__init__(models, device, pad_tensor)
        self._layers = layers

    def forward(self, inputs: Tensor) -> Tensor:
        x, state = inputs.flatten(2).mT, dict(self._state)
        for name, layer in self._layers:
            if isinstance(layer, nn.Linear):
                x = _apply_affine(x, state[f"{name}.weight"], state.get(f"{name}.bias"))
                output_count = layer.out_features
            elif isinstance(layer, nn.BatchNorm1d):
                x = self._apply_batch_norm(x, name, layer)
            elif isinstance(layer, Gate):
                # Scaling the next layer's weights avoids a gradient for each row's features.
                state["2.weight"] = state["2.weight"] * state["1.weight"][:, :1]
            else:
                x = x.relu()
        return x[:, :output_count].mT

    def _apply_batch_norm(self, x: Tensor, name: str, layer: nn.BatchNorm1d) -> Tensor:
        self._state[f"{name}.num_batches_tracked"].add_(int(self.training))
        keys = "running_mean", "running_var", "weight", "bias"
        mean, variance, weight, bias = (self._state[f"{name}.{key}"].flatten() for key in keys)
        channels, momentum = x.flatten(0, 1)[None], layer.momentum or 0
        return F.batch_norm(
            channels, mean, variance, weight, bias, self.training, momentum, layer.eps
        ).view_as(x)


def _apply_affine(inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """Apply every member's layer, with one product for all members that share a batch.

    Args:
        inputs: (batches, fan_in, rows). Consecutive members share a batch.
        weight: (members, fan_out, fan_in).
        bias: (members, fan_out), or None.

    Returns:
        (members, fan_out, rows).
    """
    stacked_weight = weight.view(len(inputs), -1, weight.shape[-1])
    stacked_bias = None if bias is None else bias.view(len(inputs), -1, 1)
    if _is_numpy_faster(stacked_weight, inputs):
        outputs = NumpyBmm.apply(stacked_weight, inputs)
        outputs = outputs if stacked_bias is None else outputs.add_(stacked_bias)
    elif stacked_bias is None:
        outputs = stacked_weight.bmm(inputs)
    else:
        outputs = stacked_bias.baddbmm(stacked_weight, inputs)
    return outputs.view(*weight.shape[:2], -1)


def _is_numpy_faster(weight: Tensor, inputs: Tensor) -> bool:
    return (
        inputs.is_cpu
        and inputs.dtype == torch.float32
        and not torch.compiler.is_compiling()
        and weight.numel() * inputs.shape[-1] >= _MIN_NUMPY_MULTIPLICATIONS * len(weight)
        and _is_mkl_on_amd()
    )


@cache
def _is_mkl_on_amd() -> bool:
    """PyTorch's MKL reaches about 70% of the speed of NumPy's OpenBLAS on AMD processors."""
    return torch.backends.mkl.is_available() and "AMD" in torch.cpu.get_capabilities()["cpu_name"]


class NumpyBmm(torch.autograd.Function):
    """`torch.bmm` on the CPU, computed by NumPy's BLAS on the same memory."""

    @staticmethod
    def forward(context: Any, left: Tensor, right: Tensor) -> Tensor:
        context.save_for_backward(left, right)
        return _multiply_matrices(left, right)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor | None]:
        left, right = context.saved_tensors
        needs_left, needs_right = context.needs_input_grad
        return (
            _multiply_matrices(gradient, right.mT) if needs_left else None,
            _multiply_matrices(left.mT, gradient) if needs_right else None,
        )


def _multiply_matrices(left: Tensor, right: Tensor) -> Tensor:
    product = left.new_empty(*left.shape[:-1], right.shape[-1])
    # Divergence is detected from the metrics, as with PyTorch's products.
    with np.errstate(all="ignore"):
        np.matmul(left.detach().numpy(), right.detach().numpy(), out=product.numpy())
    return product
