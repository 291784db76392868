"""Save and load the training state of unfinished stacks."""

import json
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import torch
from torch import Tensor

from werm.errors import WermError
from werm.runs.store import RunStore
from werm.runs.tensor_files import open_tensors, write_tensors
from werm.training.snapshot import Snapshot
from werm.utils.io import compute_fingerprint

_DAMAGE_HINT = "Delete it, and train again."


@dataclass(frozen=True)
class Checkpoint:
    """The state of a stack. One file holds all members, so they are always at the same step.

    Attributes:
        path: the safetensors file.
        step: the number of completed optimiser steps.
        members: the run ids, in stack order.
    """

    path: Path
    step: int
    members: tuple[str, ...]

    def load(self, run_ids: list[str]) -> list[Snapshot]:
        """Verify the file, and return the snapshots of the members `run_ids`."""
        with open_tensors(self.path, _DAMAGE_HINT) as file:
            metadata = file.metadata()
            stored = {key: file.get_tensor(key) for key in list(file.keys())}
        # Checkpoints of formats 1 and 2 have no checksum.
        if "checksum" in metadata and metadata["checksum"] != _compute_checksum(stored, metadata):
            raise WermError(f"{self.path} is damaged: its checksum does not match. {_DAMAGE_HINT}")
        step, curves = int(metadata["step"]), json.loads(metadata["curves"])
        tensors: dict[str, dict[str, Tensor]] = {run_id: {} for run_id in run_ids}
        for key, tensor in stored.items():
            run_id, name = key.split("/", 1)
            if run_id in tensors:
                tensors[run_id][name] = tensor
        return [Snapshot(step, curves[run_id], tensors[run_id]) for run_id in run_ids]


def save_checkpoint(store: RunStore, snapshots: dict[str, Snapshot]) -> None:
    """Write a stack's {run id: snapshot}, replacing the checkpoint of the same members."""
    tensors = {
        f"{run_id}/{name}": tensor
        for run_id, snapshot in snapshots.items()
        for name, tensor in snapshot.tensors.items()
    }
    metadata = {
        "step": str(next(iter(snapshots.values())).step),
        "members": ",".join(snapshots),
        "curves": json.dumps({run_id: snapshot.curve for run_id, snapshot in snapshots.items()}),
    }
    path = store.root / "checkpoints" / f"{compute_fingerprint(sorted(snapshots))}.safetensors"
    write_tensors(path, tensors, metadata | {"checksum": _compute_checksum(tensors, metadata)})


def list_checkpoints(store: RunStore) -> list[Checkpoint]:
    """Return the store's checkpoints in descending order of step, without loading tensors."""
    checkpoints = []
    for path in sorted(store.root.glob("checkpoints/*.safetensors")):
        # A concurrent sweep may finish the stack and delete its checkpoint.
        with suppress(FileNotFoundError), open_tensors(path, _DAMAGE_HINT) as file:
            metadata = file.metadata()
            members = tuple(metadata["members"].split(","))
            checkpoints.append(Checkpoint(path, int(metadata["step"]), members))
    return sorted(checkpoints, key=lambda checkpoint: -checkpoint.step)


def remove_finished_checkpoints(store: RunStore) -> None:
    """Delete the checkpoints whose members have all finished. A failed run can still resume."""
    for checkpoint in list_checkpoints(store):
        if all(map(store.is_finished, checkpoint.members)):
            checkpoint.path.unlink(missing_ok=True)


def _compute_checksum(tensors: dict[str, Tensor], metadata: dict[str, str]) -> str:
    arrays = (tensors[key].cpu().flatten().view(torch.uint8).numpy() for key in sorted(tensors))
    return compute_fingerprint(metadata["step"], metadata["curves"], sorted(tensors), *arrays)
