"""Snapshots: one run's training state, copied out of a stack and restored into another."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from werm.training.module import BaseStackModule, StackModule
from werm.training.stack import TensorSlices


@dataclass(frozen=True)
class Snapshot:
    """Everything that one run needs to resume in any stack. Its random state follows from `step`.

    Attributes:
        step: The number of completed steps.
        curve: The run's evaluations so far.
        tensors: CPU copies, under the keys of a checkpoint: `value/NAME` for a weight or buffer,
            `MOMENT/NAME` for its optimiser state, and `refresh_scores`.
    """

    step: int
    curve: list[dict[str, float]]
    tensors: dict[str, Tensor]


def get_member_weights(module: BaseStackModule, member: int) -> dict[str, Tensor]:
    """Return a CPU copy of a member's result, as a `state_dict` for its model."""
    slices = module.result_stack.get_tensor_slices(member)
    return {name: _copy_to_cpu(tensor[index]) for name, (tensor, index) in slices.items()}


def take_snapshot(module: BaseStackModule, run_index: int) -> Snapshot:
    """Copy the state of the stack's run at `run_index`. A finished run has no optimiser state."""
    slices = _get_run_slices(module, run_index)
    tensors = {f"value/{name}": tensor[index] for name, (tensor, index) in slices.items()}
    if isinstance(module, StackModule) and not module.done:
        for name, (tensor, index) in slices.items():
            for moment, value in module.optimizer.state.get(tensor, {}).items():
                if moment != "step":
                    tensors[f"{moment}/{name}"] = value[index]
    if isinstance(module, StackModule) and module.refresh_scores is not None:
        run_scores = module.refresh_scores.unflatten(0, (-1, module.fold_count))
        tensors["refresh_scores"] = run_scores[run_index].squeeze(0)
    copies = {key: _copy_to_cpu(tensor) for key, tensor in tensors.items()}
    return Snapshot(module.step, list(module.members[run_index].curve), copies)


@torch.no_grad()
def restore_snapshots(module: BaseStackModule, snapshots: Sequence[Snapshot]) -> None:
    """Load one snapshot for each run of an untrained `module`. All must have the same step."""
    module.step = snapshots[0].step
    refresh_scores = []
    for run_index, snapshot in enumerate(snapshots):
        for member in _list_run_members(module, run_index):
            module.members[member].curve = list(snapshot.curve)
        slices = _get_run_slices(module, run_index)
        for key, value in snapshot.tensors.items():
            if key == "refresh_scores":
                refresh_scores.append(value)
                continue
            prefix, name = key.split("/", 1)
            tensor, index = slices[name]
            if prefix != "value" and isinstance(module, StackModule):
                tensor = _get_optimizer_moment(module, tensor, prefix)
            tensor[index].copy_(value)
    if refresh_scores and isinstance(module, StackModule):
        module.refresh_rewrites(torch.stack(refresh_scores).flatten(0, -3))


def _get_optimizer_moment(module: StackModule, parameter: Tensor, moment: str) -> Tensor:
    """Create the moment if it is missing, as it is before the optimiser's first step."""
    state = module.optimizer.state[parameter]
    if moment not in state:
        state["step"] = torch.tensor(float(module.step), device=parameter.device)
        state[moment] = torch.zeros_like(parameter)
    return state[moment]


def _list_run_members(module: BaseStackModule, run_index: int) -> range:
    return range(run_index * module.fold_count, (run_index + 1) * module.fold_count)


def _get_run_slices(module: BaseStackModule, run_index: int) -> TensorSlices:
    """The names of the folds after the first have the prefix `foldN.`."""
    return {
        f"fold{fold}.{name}" if fold else name: location
        for fold, member in enumerate(_list_run_members(module, run_index))
        for name, location in _get_member_slices(module, member).items()
    }


def _get_member_slices(module: BaseStackModule, member: int) -> TensorSlices:
    slices: TensorSlices = {
        "window_sums": (module.window_sums, member),
        "suprema": (module.suprema, member),
    }
    for prefix, stack in module.get_named_stacks().items():
        for name, location in stack.get_tensor_slices(member).items():
            slices[f"{prefix}.{name}"] = location
    if isinstance(module, StackModule) and module.regulariser is not None:
        for name, tensor in module.regulariser.state_dict(keep_vars=True).items():
            slices[f"regulariser.{name}"] = tensor, ...
    return slices


def _copy_to_cpu(tensor: Tensor) -> Tensor:
    return tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
