"""Batch sampling: each step's rows, and the factors that make their losses an unbiased risk."""

import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from werm.errors import WermError
from werm.risk.rewrite import Rewrite
from werm.training.inputs import gather_rows
from werm.utils.io import compute_fingerprint
from werm.utils.random import create_generator

_CHUNK_LENGTH = 2**15
_SAMPLING_THREAD_COUNT = 4


class Sampler:
    """One member's batches, each of which depends only on the seed and the step number.

    If the mixing matrix is not diagonal, or there is a correction, or there are two groups, each
    group gets a fixed quota of every batch, and small groups are cycled. Otherwise rows are drawn
    from all groups together.

    Args:
        rewrite: The rows to sample, and their groups.
        seed: The member's seed.
        batch_size: The requested rows in a batch.
        replacement: Whether to draw with replacement, or else to shuffle for each epoch.
        min_quota: The smallest quota of a group that has rows.
        held_out: Indices into the training split that are never drawn. A group's mean is then
            estimated from its other rows.

    Attributes:
        batch_size: The actual rows in a batch. Without replacement it is at most the rewrite's
            row count, unless the minimum quotas need more.
        training_mask: Which of the rewrite's rows are not held out, or None if `held_out` is.
        quotas: Each group's rows in a batch, in the batch's order. Empty if there are no quotas.
        batch_key: Equal for samplers that draw the same rows at every step.
    """

    def __init__(
        self,
        rewrite: Rewrite,
        seed: int,
        batch_size: int,
        replacement: bool,
        min_quota: int = 4,
        held_out: np.ndarray | None = None,
    ) -> None:
        self.rewrite = rewrite
        self.training_mask = None if held_out is None else ~np.isin(rewrite.rows, held_out)
        sizes, row_count = rewrite.sizes, len(rewrite.rows)
        self.batch_size = batch_size if replacement else min(batch_size, row_count)
        self.quotas: list[int] = []
        if rewrite.is_diagonal and len(sizes) != 2 and not rewrite.correction:
            pools, counts = [np.arange(row_count)], [self.batch_size]
        else:
            min_quotas = np.minimum(sizes, 1) * min_quota
            if batch_size < (min_size := int(min_quotas.sum())):
                raise WermError(
                    f"fit.batch_size is {batch_size}, but every batch needs {min_quota} rows "
                    f"(fit.least_quota) of each of the estimator's groups. Set it to at least "
                    f"{min_size}."
                )
            self.batch_size = max(self.batch_size, min_size)
            self.quotas = _allocate_quotas(sizes, min_quotas, self.batch_size).tolist()
            pools = [np.flatnonzero(rewrite.groups == group) for group in np.flatnonzero(sizes)]
            counts = [self.quotas[group] for group in np.flatnonzero(sizes)]
        if self.training_mask is not None:
            pools = [_exclude_held_out(pool, self.training_mask, rewrite) for pool in pools]
        self.batch_key = compute_fingerprint(int(seed), replacement, counts, rewrite.rows, *pools)
        self._counts = counts
        self._streams = [_IndexStream(pool, seed, i, replacement) for i, pool in enumerate(pools)]

    def compute_expected_counts(self) -> np.ndarray:
        """Return the expected number of times that each of the rewrite's rows is in a batch.

        Dividing by it gives an unbiased risk. Averaging over a group's rows in the batch does not.
        """
        rewrite = self.rewrite
        if not self.quotas:
            return np.full(len(rewrite.rows), self.batch_size / len(rewrite.rows))
        return (self.quotas / np.maximum(rewrite.sizes, 1))[rewrite.groups]

    @property
    def retained_weight(self) -> float:
        return self.rewrite.refresh.retained_weight if self.rewrite.refresh else 0.0

    def compute_retained_factors(self, current: Rewrite) -> np.ndarray:
        """Return each row's `Batch.retained_factors`, which are 0 until `current` is a refresh."""
        weight = 0 if current is self.rewrite else self.retained_weight
        return (
            weight * self.rewrite.compute_row_terms()[1] / self.compute_expected_counts()[:, None]
        )

    def sample_indices(self, steps: range) -> np.ndarray:
        """Return (len(steps), batch_size) indices into `rewrite.rows`."""
        parts = [
            stream.read(steps.start * count, steps.stop * count).reshape(len(steps), count)
            for stream, count in zip(self._streams, self._counts, strict=True)
        ]
        return np.concatenate(parts, axis=1)


def _allocate_quotas(sizes: np.ndarray, min_quotas: np.ndarray, batch_size: int) -> np.ndarray:
    """Split `batch_size` in proportion to `sizes`, into integers of at least `min_quotas`."""
    remainder = batch_size - min_quotas.sum()
    if not remainder:
        return min_quotas
    deficits = np.maximum(batch_size * sizes / sizes.sum() - min_quotas, 0)
    boundaries = np.round(np.cumsum(deficits) * remainder / deficits.sum()).astype(int)
    return min_quotas + np.diff(boundaries, prepend=0)


def _exclude_held_out(pool: np.ndarray, training_mask: np.ndarray, rewrite: Rewrite) -> np.ndarray:
    if not len(remaining := pool[training_mask[pool]]):
        raise WermError(
            f"The estimator's group {rewrite.groups[pool[0]]} has too few rows to hold some out: "
            f"a fold leaves 0 of {len(pool):,} for training. Add rows with that label, or use "
            "another estimator."
        )
    return remaining


class _IndexStream:
    """An infinite random sequence of the indices in `pool`, with random access.

    Each chunk has its own generator, so reading it does not need the earlier chunks.
    """

    def __init__(self, pool: np.ndarray, seed: int, stream_id: int, replacement: bool) -> None:
        self._pool, self._seed, self._stream_id = pool.astype(np.int32), seed, stream_id
        self._replacement = replacement
        self._epochs_per_chunk = max(1, _CHUNK_LENGTH // len(pool))
        self._chunk_length = _CHUNK_LENGTH if replacement else self._epochs_per_chunk * len(pool)
        self._cached_index, self._cached_chunk = -1, self._pool

    def read(self, start: int, stop: int) -> np.ndarray:
        length = self._chunk_length
        chunks = range(start // length, (stop - 1) // length + 1)
        return np.concatenate(
            [self._get_chunk(i)[max(start - i * length, 0) : stop - i * length] for i in chunks]
        )

    def _get_chunk(self, index: int) -> np.ndarray:
        if self._cached_index != index:
            generator = create_generator(self._seed, "batches", self._stream_id, index)
            if self._replacement:
                chunk = generator.choice(self._pool, _CHUNK_LENGTH)
            else:
                epochs = np.tile(self._pool, (self._epochs_per_chunk, 1))
                chunk = generator.permuted(epochs, axis=1).ravel()
            self._cached_index, self._cached_chunk = index, chunk
        return self._cached_chunk


class Batch(NamedTuple):
    """One step's rows for each member of a stack, with the terms of `compute_partial_risks`.

    Attributes:
        rows: (members, batch_size) indices into the training split.
        targets: (members, batch_size, terms) classes or real values to score each row against.
            A row has one term under a diagonal mixing matrix, and otherwise one for each class.
        factors: (members, batch_size, terms) coefficients of those losses in the risk.
        retained_factors: Their coefficients in the risk that `Refresh.retained_weight` keeps. The
            last axis is empty if no member keeps one.
    """

    rows: Tensor
    targets: Tensor
    factors: Tensor
    retained_factors: Tensor


class StackBatches:
    """Builds a stack's batches. Only indices are copied to the device, which holds the tables.

    Args:
        samplers: One for each member.
        rewrites: The samplers' rewrites, or their refreshed versions.
        device: Where the batches are built.

    Attributes:
        members_per_batch: Each run of this many consecutive members draws the same rows.
        terms_per_step: The number of elements in a batch's `factors`.
    """

    def __init__(
        self, samplers: Sequence[Sampler], rewrites: Sequence[Rewrite], device: torch.device
    ) -> None:
        equal_samplers = groupby(sampler.batch_key for sampler in samplers)
        self.members_per_batch = math.gcd(*(len(list(keys)) for _, keys in equal_samplers))
        self._samplers, self._device = samplers[:: self.members_per_batch], device
        terms = [rewrite.compute_group_terms() for rewrite in rewrites]
        group_offsets = np.cumsum([0] + [len(rewrite.mixing) for rewrite in rewrites])
        row_offsets = np.cumsum([0] + [len(rewrite.rows) for rewrite in rewrites[:-1]])

        def concatenate(arrays: list[np.ndarray], dtype: torch.dtype) -> Tensor:
            return torch.cat([torch.tensor(array, dtype=dtype) for array in arrays]).to(device)

        self._row_offsets = concatenate([row_offsets[:, None]], torch.int64)
        self._rows = concatenate([rewrite.rows for rewrite in rewrites], torch.int32)
        self._groups = concatenate(
            [rewrite.groups + group_offsets[i] for i, rewrite in enumerate(rewrites)], torch.int32
        )
        members = list(zip(rewrites, samplers, strict=True))
        weights = [
            rewrite.compute_term_weights() / sampler.compute_expected_counts()[:, None]
            for rewrite, sampler in members
        ]
        width = max(array.shape[1] for array in weights)
        weights = [np.broadcast_to(array, (len(array), width)) for array in weights]
        self._weights = concatenate(weights, torch.float32)
        self._retained_factors: Tensor | None = None
        if any(sampler.retained_weight for sampler in samplers):
            retained = [sampler.compute_retained_factors(rewrite) for rewrite, sampler in members]
            self._retained_factors = concatenate(retained, torch.float32)
        values = [rewrite.targets[:, None] for rewrite in rewrites if rewrite.targets is not None]
        self._real_targets = concatenate(values, torch.float32) if values else None
        self._group_targets = concatenate([targets for targets, _ in terms], torch.int64)
        self._group_factors = concatenate([factors for _, factors in terms], torch.float32)
        self.terms_per_step = len(samplers) * samplers[0].batch_size * self._group_targets.shape[1]
        self._index_cache: dict[range, Tensor] = {}

    def prefetch_indices(self, steps: range) -> Tensor:
        """Sample on the host, and cache the result for `get_batches(steps)`.

        Returns:
            (len(steps), distinct samplers, batch_size) indices into each rewrite's rows.
        """
        if steps not in self._index_cache:
            shape = len(steps), len(self._samplers), self._samplers[0].batch_size
            is_cuda = self._device.type == "cuda"
            indices = torch.empty(shape, dtype=torch.int32, device="cpu", pin_memory=is_cuda)

            def fill_indices(sampler_index: int) -> None:
                sampler = self._samplers[sampler_index]
                indices.numpy()[:, sampler_index] = sampler.sample_indices(steps)

            # One thread shuffles no faster than a GPU trains. NumPy releases the GIL for it.
            with ThreadPoolExecutor(_SAMPLING_THREAD_COUNT) as pool:
                list((pool.map if is_cuda else map)(fill_indices, range(len(self._samplers))))
            self._index_cache = {steps: indices}
        return self._index_cache[steps]

    def get_batches(self, steps: range) -> list[Batch]:
        """Return one batch for each of the consecutive `steps`."""
        distinct = self.prefetch_indices(steps).to(self._device)
        offsets = self._row_offsets.view(len(self._samplers), self.members_per_batch, 1)
        indices = (distinct.unsqueeze(2) + offsets).flatten(1, 2)
        groups = gather_rows(self._groups, indices)
        factors = gather_rows(self._group_factors, groups) * gather_rows(self._weights, indices)
        if self._retained_factors is None:
            retained_factors = factors[..., :0]
        else:
            retained_factors = gather_rows(self._retained_factors, indices)
        if self._real_targets is None:
            targets = gather_rows(self._group_targets, groups)
        else:
            targets = gather_rows(self._real_targets, indices)
        rows = gather_rows(self._rows, indices)
        return list(map(Batch, rows, targets, factors, retained_factors))
