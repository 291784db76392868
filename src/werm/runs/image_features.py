"""Compute the inputs of a finished run's model from new images."""

# Importing timm takes seconds, and pixels do not need it.
__lazy_modules__ = ["werm.data.backbone", "werm.data.images.extractor"]

import logging
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import Image

from werm.data.backbone import FINGERPRINT_FILE, WEIGHTS_STEM, extract_features
from werm.data.images.extractor import BackboneConfig, FeatureExtractor
from werm.data.images.files import ImageFiles, split_into_blocks
from werm.errors import WermError
from werm.migrations import get_backbone_transform
from werm.runs.store import Settings
from werm.utils.config import validate_value
from werm.utils.device import Precision, resolve_device

logger = logging.getLogger(__name__)

_IMAGE_BLOCK_SIZE = 64


def iterate_pixels(
    images: ImageFiles, channel_count: int, height: int, width: int
) -> Iterator[np.ndarray]:
    """Yield blocks of pixels in [0, 1], converted to greyscale for a model with one channel."""

    def read_image(block: ImageFiles, row: int) -> np.ndarray:
        pixels = block.read_pixels(row)
        if pixels.shape[1:] != (height, width):
            raise WermError(
                f"{block.get_path(row)} is {pixels.shape[2]}×{pixels.shape[1]}, and the run was "
                f"trained on the pixels of images of {width}×{height}. Resize it."
            )
        if channel_count == 3:
            return pixels
        return np.asarray(Image.fromarray(pixels.transpose(1, 2, 0)).convert("L"))[None]

    for block in split_into_blocks(images, _IMAGE_BLOCK_SIZE):
        yield np.stack([read_image(block, row) for row in range(len(block))]) / np.float32(255)


def iterate_backbone_features(
    images: ImageFiles, directory: Path, settings: Settings, training_path: str | None, device: str
) -> Iterator[np.ndarray]:
    """Iterate over blocks of a frozen backbone's features, each of shape (rows, features).

    Args:
        images: the new images.
        directory: the run's directory. Backbone weights in it take precedence.
        settings: the run's settings.
        training_path: the run's `features.path`.
        device: "auto", or the name of a PyTorch device.
    """
    default_path = Path(training_path).expanduser() if training_path else None
    path = next(directory.glob(f"{WEIGHTS_STEM}*"), default_path)
    config = BackboneConfig(
        settings["features.model"],
        path,
        settings["features.size"],
        validate_value("features.precision", settings["features.precision"], Precision),
        get_backbone_transform(settings),
    )
    extractor = FeatureExtractor(config)
    fingerprint_path = directory / FINGERPRINT_FILE
    if not fingerprint_path.is_file():
        logger.warning(
            "%s is missing, so the backbone's weights could not be checked.", fingerprint_path
        )
    elif fingerprint_path.read_text().strip() != extractor.fingerprint:
        raise WermError(
            f"The weights of {config.model} from {path or 'the Hugging Face hub'} are not "
            "those that the run was trained with. Copy those to "
            f"{directory / WEIGHTS_STEM}.safetensors, or train again."
        )
    blocks = split_into_blocks(images, _IMAGE_BLOCK_SIZE)
    return extract_features(extractor, blocks, resolve_device(device, "--device"))
