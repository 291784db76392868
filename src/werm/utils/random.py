"""Independent random streams, each determined by a run's seed and a purpose."""

import zlib
from numbers import Integral

import numpy as np

from werm.errors import WermError


def create_generator(seed: int, purpose: str, *counters: int) -> np.random.Generator:
    """Create a random generator. Equal arguments give equal streams, so resuming needs no state.

    Args:
        seed: the run's seed, a non-negative integer. None draws fresh entropy.
        purpose: names the stream. Streams of different purposes are independent, and changing a
            purpose changes the seeded results.
        *counters: select an independent substream, such as that of an epoch or a fold.
    """
    if seed is not None and not (isinstance(seed, Integral) and seed >= 0):
        raise WermError(f"seed is {seed!r}. Give a non-negative integer.")
    spawn_key = (zlib.crc32(purpose.encode()), *counters)
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=spawn_key))


def derive_torch_seed(seed: int, purpose: str, *counters: int) -> int:
    """Return a seed for PyTorch's generators. The arguments are those of `create_generator`."""
    return int(create_generator(seed, purpose, *counters).integers(2**63))
