"""`dataset=cifar10`: CIFAR-10 from torchvision's batch files or from class directories."""

import pickle
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from werm.data.cache import CACHE_DIRECTORY
from werm.data.dataset import Dataset, from_classes
from werm.data.datasets.download import download_dataset
from werm.data.images.files import Images
from werm.data.images.index import find_class_sources, index_classes, require_same_classes
from werm.errors import MissingDataError, WermError

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
_BATCH_DIRECTORY = "cifar-10-batches-py"
_IMAGE_DIRECTORY = "cifar10"
_RESTORE_HINT = (
    f"Copy the file there again, or delete {_BATCH_DIRECTORY} in data_dir to have it downloaded."
)

# The training split, the test split, and the class names.
_Contents = tuple[tuple[Images, np.ndarray], tuple[Images, np.ndarray], tuple[str, ...]]


def load_cifar10(
    data_dir: Path,
    *,
    path: str | None = None,
    positive: list[int | str] | None = None,
    uniform_target: bool = True,
) -> Dataset:
    """Load CIFAR-10.

    Args:
        path: a directory with the batch files, or with `train` and `test`. By default
            `cifar-10-batches-py` or `cifar10` in `data_dir`, and otherwise it is downloaded.
        positive, uniform_target: as in `from_classes`.
    """
    return from_classes(
        *_find_and_read(data_dir, path), positive=positive, uniform_target=uniform_target
    )


def _find_and_read(data_dir: Path, path: str | None) -> _Contents:
    if path is None:
        root = data_dir
        candidates = [_BATCH_DIRECTORY, _IMAGE_DIRECTORY, f"{_IMAGE_DIRECTORY}/{_BATCH_DIRECTORY}"]
    else:
        root, candidates = Path(path).expanduser(), [".", _BATCH_DIRECTORY, _IMAGE_DIRECTORY]
    for directory in (root.absolute() / candidate for candidate in candidates):
        if any(directory.glob("*_batch*")):
            return _read_batches(directory)
        if (directory / "train").is_dir():
            return _read_class_directories(directory, data_dir / CACHE_DIRECTORY)
    if path is not None:
        raise MissingDataError(
            f"{root} holds neither CIFAR-10's data_batch files nor train and test directories. "
            "Correct dataset.path, or leave it out to have CIFAR-10 downloaded."
        )
    download_dataset("CIFAR10", data_dir, _BATCH_DIRECTORY)
    return _read_batches(data_dir / _BATCH_DIRECTORY)


def _read_class_directories(root: Path, cache_dir: Path) -> _Contents:
    train_path, test_path = root / "train", root / "test"
    train, test = (find_class_sources(p) if p.is_dir() else {} for p in (train_path, test_path))
    if not (train and test):
        raise MissingDataError(
            f"{test_path if train else train_path} has no class directories, such as airplane. "
            "Copy them there, or give a directory that has both splits as dataset.path."
        )
    require_same_classes(train_path, train, test_path, test)
    return index_classes(train, cache_dir), index_classes(test, cache_dir), tuple(train)


def _read_batches(root: Path) -> _Contents:
    images, labels = zip(*(_read_batch(root / f"data_batch_{i}") for i in "12345"), strict=True)
    train = np.concatenate(images), np.concatenate(labels)
    return train, _read_batch(root / "test_batch"), CLASSES


def _read_batch(path: Path) -> tuple[np.ndarray, np.ndarray]:
    if not path.exists():
        raise MissingDataError(f"{path} is missing. {_RESTORE_HINT}")
    # The files were pickled in 2009, with arguments that NumPy now warns about.
    with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
        try:
            batch = _ArrayUnpickler(file, encoding="latin1").load()
            labels = np.array(batch["labels"], dtype=np.int64)
            return batch["data"].reshape(len(labels), 3, 32, 32), labels
        except Exception as error:  # a damaged pickle can raise anything
            raise WermError(f"{path} is truncated or damaged. {_RESTORE_HINT}") from error


class _ArrayUnpickler(pickle.Unpickler):
    """Constructs only NumPy arrays, because a user's copy of the files has no verified checksum."""

    def find_class(self, module: str, name: str) -> Any:
        if f"{module.replace('._core', '.core')}.{name}" not in {
            "_codecs.encode",
            "numpy.core.multiarray._reconstruct",
            "numpy.core.numeric._frombuffer",
            "numpy.dtype",
            "numpy.ndarray",
        }:
            raise pickle.UnpicklingError(f"{module}.{name} is not part of an array")
        return super().find_class(module, name)
