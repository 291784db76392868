"""MNIST and Fashion-MNIST, each from four IDX files, which may be gzip-compressed."""

import gzip
import math
import struct
import zlib
from pathlib import Path
from typing import Literal

import numpy as np

from werm.data.dataset import Dataset, build_class_strata, from_classes
from werm.data.datasets.download import download_dataset
from werm.errors import MissingDataError, WermError

_CLASSES = {
    "MNIST": list("0123456789"),
    "FashionMNIST": "t-shirt trouser pullover dress coat sandal shirt sneaker bag boot".split(),  # noqa: SIM905
}
_RESTORE_HINT = "Copy the file there again, or delete its directory in data_dir to download it."
# The magic number of an IDX file of unsigned bytes is this plus its number of dimensions.
_IDX_UINT8 = 0x800


def load_mnist(
    data_dir: Path,
    *,
    variant: Literal["MNIST", "FashionMNIST"] = "MNIST",
    path: str | None = None,
    positive: list[int | str] | None = None,
    uniform_target: bool = True,
    prior: float | None = None,
    strata: list[list[int | str]] | None = None,
) -> Dataset:
    """Load MNIST, or Fashion-MNIST (Xiao et al. 2017), which has the same format.

    Args:
        variant: torchvision's name of the data set.
        path: the files' directory. By default they are downloaded to `data_dir/<variant>/raw`.
        positive, uniform_target, prior: as in `from_classes`.
        strata: the classes of each stratum. By default each class is a stratum.
    """
    classes, raw_directory = _CLASSES[variant], f"{variant}/raw"
    if path is None:
        download_dataset(variant, data_dir, raw_directory)
    root = data_dir / raw_directory if path is None else Path(path).expanduser()
    directory = next(filter(Path.is_dir, (root / raw_directory, root / "raw")), root)
    return from_classes(
        _read_split(directory, "train"),
        _read_split(directory, "t10k"),
        classes=classes,
        class_strata=build_class_strata(classes, strata),
        positive=positive,
        uniform_target=uniform_target,
        prior=prior,
    )


def _read_split(directory: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    labels_path = directory / f"{split}-labels-idx1-ubyte"
    images = _read_idx(directory / f"{split}-images-idx3-ubyte", ndim=3)
    labels = _read_idx(labels_path, ndim=1)
    if len(labels) != len(images) or labels.max() > 9:
        raise WermError(f"{labels_path} does not hold one class for each image. {_RESTORE_HINT}")
    return images[:, None], labels.astype(np.int64)


def _read_idx(uncompressed_path: Path, ndim: int) -> np.ndarray:
    is_compressed = not uncompressed_path.exists()
    path = uncompressed_path.with_suffix(".gz") if is_compressed else uncompressed_path
    if not path.exists():
        raise MissingDataError(
            f"{uncompressed_path} is missing, and so is its .gz. {_RESTORE_HINT}"
        )
    content = path.read_bytes()
    message = f"{path} is truncated or damaged. {_RESTORE_HINT}"
    try:
        content = gzip.decompress(content) if is_compressed else content
        magic, *shape = struct.unpack_from(f">{ndim + 1}I", content)
    except (gzip.BadGzipFile, EOFError, zlib.error, struct.error) as error:
        raise WermError(message) from error
    values = np.frombuffer(content, np.uint8, offset=4 * (ndim + 1))
    if magic != _IDX_UINT8 + ndim or not 0 < len(values) == math.prod(shape):
        raise WermError(message)
    return values.reshape(shape)
