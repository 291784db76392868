"""Arrays cached in `data_dir/werm-cache`. Each file is named by a hash of its inputs."""

import io
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import numpy as np
from filelock import FileLock

from werm.utils.io import write_atomic

CACHE_DIRECTORY = "werm-cache"
# Increment it if an existing file name would get different content. Older files are then ignored.
FORMAT_VERSION = 1


def get_section_directory(cache_dir: Path, name: str) -> Path:
    """Return the directory for one type of array, as an absolute path for use by workers."""
    return cache_dir.absolute() / f"v{FORMAT_VERSION}" / name


def read_array(path: Path) -> np.ndarray:
    """Memory-map an array copy-on-write: PyTorch needs no copy, and processes share its pages."""
    return np.load(path, mmap_mode="c")


def is_complete(path: Path) -> bool:
    """Return False if the file is missing, or was truncated when the cache was copied."""
    try:
        read_array(path)
    except (FileNotFoundError, EOFError, ValueError):
        return False
    return True


def write_array(path: Path, row_count: int, parts: Iterable[np.ndarray]) -> None:
    """Atomically write the concatenation of `parts`, which has `row_count` rows, as a .npy file."""

    # Not through a memory map, where a full disk would be a bus error.
    def generate_chunks() -> Iterator[bytes]:
        for index, part in enumerate(parts):
            if index == 0:
                header, buffer = np.lib.format.header_data_from_array_1_0(part), io.BytesIO()
                header.update(shape=(row_count, *part.shape[1:]), fortran_order=False)
                np.lib.format.write_array_header_1_0(buffer, header)
                yield buffer.getvalue()
            yield part.tobytes()

    with FileLock(path.with_name(".write.lock")):
        write_atomic(path, generate_chunks())


def load_or_compute(path: Path, compute: Callable[[], np.ndarray]) -> np.ndarray:
    """Load the array at `path` into memory, after computing and caching it if it is missing."""
    if not is_complete(path):
        array = compute()
        write_array(path, len(array), [array])
    return np.load(path)
