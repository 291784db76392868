"""`features=resnet50`: features from a frozen backbone, extracted once and cached.

Images are processed in blocks, and each block is cached in a file named by its images' content.
Workers therefore never write the same file, a kill loses one block, and replacing an image
invalidates only its block. Finally the blocks are concatenated into one file for each split.
"""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from filelock import FileLock, Timeout
from pydantic import PositiveInt

from werm.data import cache
from werm.data.dataset import Dataset
from werm.data.features import ShardExecutor
from werm.data.images.decode import prefetch_batches
from werm.data.images.extractor import PAPER_MODEL, BackboneConfig, FeatureExtractor, TransformName
from werm.data.images.files import Images, compute_content_key, split_into_blocks
from werm.errors import WermError
from werm.utils.device import Precision, resolve_device
from werm.utils.io import write_atomic
from werm.utils.progress import ProgressBar

logger = logging.getLogger(__name__)

# Files in a run's directory.
FINGERPRINT_FILE, WEIGHTS_STEM = "backbone-fingerprint.txt", "backbone-weights"
# Input pixels in one batch, by device type. A CPU is fastest while the activations fit its cache.
_BATCH_PIXELS = {"cpu": 8 * 224**2, "mps": 32 * 224**2, "cuda": 256 * 224**2}


class _CacheEntry(NamedTuple):
    """A block or a split, and the file for its features."""

    path: Path
    images: Images


class Backbone:
    """`Features` that are the pooled outputs of a timm model, as memory-mapped float16.

    Args:
        model: a timm model name. It determines the architecture and the pixel normalisation.
        path: a file of weights to use instead of those on the Hugging Face hub.
        size: the side of the model's square input; by default the one it was trained with.
        transform: `model` for the model's crop and interpolation, `resize` for a bilinear resize,
            or `auto` for `resize` with the paper's ResNet50 and `model` with any other.
        precision: `bf16`, 32, or `auto` for bf16 where the hardware supports it.

    Attributes:
        block_size: the number of images in a block.
    """

    shape: tuple[int, ...]
    block_size = 512

    def __init__(
        self,
        dataset: Dataset,
        cache_dir: Path,
        *,
        model: str = PAPER_MODEL,
        path: str | None = None,
        size: PositiveInt | None = None,
        transform: TransformName = "auto",
        precision: Precision = "auto",
    ) -> None:
        dataset.require_images()
        weights_path = None if path is None else Path(path).expanduser().absolute()
        self._config = BackboneConfig(model, weights_path, size, precision, transform)
        extractor = FeatureExtractor(self._config)
        self.shape = (extractor.count_features(),)
        self.fingerprint = f"{extractor.fingerprint}-v{cache.FORMAT_VERSION}"
        self._extractor_fingerprint = extractor.fingerprint
        self._directory = cache.get_section_directory(cache_dir, "features") / extractor.fingerprint
        self._splits = _build_entries(self._directory, [dataset.train.inputs, dataset.test.inputs])
        self._is_user_data = dataset.user_data is not None

    def prepare(self, executor: ShardExecutor, device: str = "auto") -> None:
        """Extract the missing features. A concurrent process waits, and then reuses them."""
        if not _filter_missing(self._splits):
            return
        self._directory.mkdir(parents=True, exist_ok=True)
        lock = FileLock(self._directory / ".extract.lock")
        try:
            acquired_lock = lock.acquire(blocking=False)
        except Timeout:
            logger.info("Waiting for another process's extraction in %s", self._directory)
            acquired_lock = lock.acquire()
        with acquired_lock:
            self._extract_missing(executor, device)

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        train, test = (
            cache.read_array(path) if len(images) else np.zeros((0, *self.shape), np.float16)
            for path, images in self._splits
        )
        return train, test

    def save(self, directory: Path) -> None:
        """Write the weights' fingerprint to a run's directory.

        A file of weights is copied too, but only for a user's images: a benchmark has many runs.
        """
        write_atomic(directory / FINGERPRINT_FILE, self._extractor_fingerprint + "\n")
        if self._is_user_data and (path := self._config.path):
            write_atomic(directory / f"{WEIGHTS_STEM}{path.suffix}", path.read_bytes())

    def _extract_missing(self, executor: ShardExecutor, device: str) -> None:
        block_directory = self._directory / "blocks"
        blocks_by_split = {
            path: _build_entries(block_directory, split_into_blocks(images, self.block_size))
            for path, images in _filter_missing(self._splits)
        }
        all_blocks = [block for blocks in blocks_by_split.values() for block in blocks]
        if missing := _filter_missing(all_blocks):
            executor(_ExtractionTask(self._config, self._extractor_fingerprint, missing, device))
        if missing := _filter_missing(missing):
            raise WermError(
                f"Extraction stopped with {_count_images(missing):,} images remaining. Run the "
                "command again to resume it."
            )
        for path, blocks in blocks_by_split.items():
            parts = (cache.read_array(block.path) for block in blocks)
            cache.write_array(path, _count_images(blocks), parts)
        for block in all_blocks:
            block.path.unlink(missing_ok=True)


@dataclass(frozen=True)
class _ExtractionTask:
    """The picklable task of a `ShardExecutor`. Blocks are assigned to shards round-robin."""

    config: BackboneConfig
    expected_fingerprint: str
    blocks: list[_CacheEntry]
    device: str

    def __call__(self, shard_index: int, shard_count: int) -> None:
        # A requeued job has already extracted some of its blocks.
        blocks = _filter_missing(self.blocks[shard_index::shard_count])
        if not blocks:
            return
        extractor = FeatureExtractor(self.config)
        if extractor.fingerprint != self.expected_fingerprint:
            raise WermError(
                f"A worker loaded different weights for {self.config.model} than the command did. "
                "Run it again, with features.path if the machines' copies differ."
            )
        device = resolve_device(self.device)
        outputs = extract_features(extractor, [block.images for block in blocks], device)
        title = "Extracting features" + f" ({shard_index + 1}/{shard_count})" * (shard_count > 1)
        with ProgressBar(
            desc=title, total=_count_images(blocks), unit="image", mininterval=1
        ) as bar:
            for (path, images), features in zip(blocks, outputs, strict=True):
                cache.write_array(path, len(images), [features])
                bar.update(len(images))


def extract_features(
    extractor: FeatureExtractor, blocks: Sequence[Images], device: torch.device
) -> Iterator[np.ndarray]:
    """Move `extractor` to `device`, and yield each block's float16 features (rows, features)."""
    extractor.move_to(device)
    batch_size = max(1, _BATCH_PIXELS[device.type] // extractor.transform.size**2)
    encoded = (batch for block in blocks for batch in split_into_blocks(block, batch_size))
    batches = prefetch_batches(encoded, extractor.transform, device)
    for block in blocks:
        batch_count = len(range(0, len(block), batch_size))
        yield np.concatenate([extractor(batch).numpy() for batch in islice(batches, batch_count)])


def _build_entries(directory: Path, parts: Sequence[Images]) -> list[_CacheEntry]:
    return [_CacheEntry(directory / f"{compute_content_key(part)}.npy", part) for part in parts]


def _filter_missing(entries: list[_CacheEntry]) -> list[_CacheEntry]:
    return [entry for entry in entries if len(entry.images) and not cache.is_complete(entry.path)]


def _count_images(entries: list[_CacheEntry]) -> int:
    return sum(len(entry.images) for entry in entries)
