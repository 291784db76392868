"""The config group `features`: the interface, and the options `pixels` and `columns`."""

import math
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import numpy as np
from tqdm import tqdm

from werm.data import cache
from werm.data.dataset import Dataset
from werm.data.images.files import ImageFiles, Images, compute_content_key
from werm.errors import WermError

# The number of images in each split whose size is checked before any run starts.
_CHECKED_IMAGE_COUNT = 100
# Tiny ImageNet's pixels take 4.9e9.
_MAX_PIXEL_BYTES = 8e9

# Calls a picklable task(shard_index, shard_count) once for each shard, on the available workers,
# and returns when all calls have finished.
ShardExecutor = Callable[[Callable[[int, int], None]], None]


class Features(Protocol):
    """Converts a data set's inputs to the arrays that a model is trained on.

    The constructor is called as `Features(dataset, cache_dir, **config)` and must be fast: slow
    work belongs in `prepare`. An optional method `save(directory)` writes what `werm predict` needs
    to a run's directory.

    Attributes:
        shape: the shape of one row.
        fingerprint: a hash of whatever determines the values, besides the data set and the config.
    """

    shape: tuple[int, ...]
    fingerprint: str

    def prepare(self, executor: ShardExecutor, device: str = "auto") -> None:
        """Fill any cache that `load` reads. Each worker resolves the `device` name itself."""

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the training and the test rows, as float32 or as memory-mapped float16."""


class Pixels:
    """`Features` that are pixel values divided by 255. Decoded image files are cached."""

    fingerprint = ""

    def __init__(self, dataset: Dataset, cache_dir: Path) -> None:
        dataset.require_images()
        self._splits = dataset.train.inputs, dataset.test.inputs
        self._directory = cache.get_section_directory(cache_dir, "pixels")
        train = dataset.train.inputs
        self.shape = (
            train.shape[1:] if isinstance(train, np.ndarray) else train.read_pixels(0).shape
        )
        for images in self._splits:
            if isinstance(images, ImageFiles) and len(images):
                self._validate_sizes(images)

    def prepare(self, executor: ShardExecutor, device: str = "auto") -> None:
        """Decode the image files in this process, since small images take only seconds."""
        for images in self._splits:
            self._load_pixels(images)

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        train, test = (np.asarray(self._load_pixels(images)) for images in self._splits)
        return train / np.float32(255), test / np.float32(255)

    def _validate_sizes(self, images: ImageFiles) -> None:
        """Fail early, from a sample of the images. `prepare` checks all of them."""
        for row in range(0, len(images), math.ceil(len(images) / _CHECKED_IMAGE_COUNT)):
            self._decode_image(images, row)
        if (byte_count := 4 * len(images) * math.prod(self.shape)) > _MAX_PIXEL_BYTES:
            raise WermError(
                f"features=pixels would need {byte_count / 1e9:,.0f} GB of memory for "
                f"{len(images):,} images of {_format_size(self.shape)}. Use features=resnet50."
            )

    def _load_pixels(self, images: Images) -> np.ndarray:
        if isinstance(images, np.ndarray):
            return images
        if not len(images):
            return np.zeros((0, *self.shape), np.uint8)
        path = self._directory / f"{compute_content_key(images)}.npy"
        if not cache.is_complete(path):
            rows = tqdm(range(len(images)), "Decoding images", unit="image", delay=1)
            decoded = (self._decode_image(images, row)[None] for row in rows)
            cache.write_array(path, len(images), decoded)
        return cache.read_array(path)

    def _decode_image(self, images: ImageFiles, row: int) -> np.ndarray:
        pixels = images.read_pixels(row)
        if pixels.shape != self.shape:
            raise WermError(
                f"features=pixels needs images of one size, but {images.get_path(row)} is "
                f"{_format_size(pixels.shape)} and the first is {_format_size(self.shape)}. "
                "Use features=resnet50, which resizes them."
            )
        return pixels


class Columns:
    """`Features` that are a table's columns, standardised on the training split.

    A user's table is left unchanged, because its loader has applied `TabularPreprocessor`.
    """

    fingerprint = ""

    def __init__(self, dataset: Dataset, cache_dir: Path) -> None:
        if not dataset.is_table:
            raise WermError(
                "features=columns is for tables, and these are images: use features=pixels."
            )
        self._train, self._test = np.asarray(dataset.train.inputs), np.asarray(dataset.test.inputs)
        self._user_data = dataset.user_data
        self.shape = self._train.shape[1:]

    def prepare(self, executor: ShardExecutor, device: str = "auto") -> None:
        """Do nothing: columns need no cache."""

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        if self._user_data:
            return self._train, self._test
        mean, std = self._train.mean(0, dtype=float), self._train.std(0, dtype=float)
        train, test = (
            ((table - mean) / np.where(std > 0, std, 1)).astype(np.float32)
            for table in (self._train, self._test)
        )
        return train, test

    def save(self, directory: Path) -> None:
        """Write the encoder of a user's table to a run's directory."""
        if self._user_data and self._user_data.encoder:
            self._user_data.encoder.save(directory)


def _format_size(shape: tuple[int, ...]) -> str:
    _, height, width = shape
    return f"{width}×{height}"
