"""Limits on the memory and the threads that a computation uses."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from werm.errors import WermError

OUT_OF_MEMORY_HINT = (
    "Use fewer rows or columns, or a machine or job with more memory. A model that was trained on "
    "a sample of a table can predict all of it with werm predict."
)
# Querying the available memory takes longer than a small allocation.
_MIN_CHECKED_BYTES = 100_000_000


def require_memory(byte_count: int, action: str) -> None:
    """Reject an allocation that does not fit, before the operating system kills the process.

    Args:
        byte_count: the size of the allocation.
        action: begins the error message, such as `Reading 1,000 rows`.
    """
    if byte_count >= _MIN_CHECKED_BYTES and byte_count > (available := get_available_memory()):
        raise WermError(
            f"{action} needs about {byte_count / 1e9:,.1f} GB of memory, and "
            f"{available / 1e9:,.1f} GB is available. {OUT_OF_MEMORY_HINT}"
        )


def get_available_memory(root: Path = Path("/")) -> int:
    """Return the free bytes of RAM and swap, within the limit of a container or a Slurm job.

    Args:
        root: the directory in which `proc` and `sys` are mounted.
    """
    import psutil

    used = psutil.Process().memory_info().rss
    free = psutil.virtual_memory().available + psutil.swap_memory().free
    return max(0, min([free, *(limit - used for limit in _read_cgroup_limits(root))]))


@contextmanager
def use_single_thread(pools: str | None = None) -> Iterator[None]:
    """Limit the native thread pools to one thread, as a context manager or a decorator.

    This speeds up a sequence of small fits. NumPy, SciPy and scikit-learn each have a pool that
    busy-waits, so calls that alternate between them took up to 20 times as long on two threads.

    Args:
        pools: `blas`, which leaves PyTorch's threads unchanged, `openmp`, or None for both.
    """
    from threadpoolctl import threadpool_limits

    with threadpool_limits(1, pools):
        yield


def _read_cgroup_limits(root: Path) -> list[int]:
    """Return the cgroup v2 limits of this process and its ancestors, which psutil ignores."""
    membership_file = root / "proc/self/cgroup"
    if not membership_file.exists():
        return []
    cgroup = Path(membership_file.read_text().rpartition("::/")[2].strip())
    paths = (root / "sys/fs/cgroup" / each / "memory.max" for each in (cgroup, *cgroup.parents))
    limits = (path.read_text().strip() for path in paths if path.exists())
    return [int(limit) for limit in limits if limit.isdigit()]
