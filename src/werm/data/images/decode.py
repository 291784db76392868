"""Decoding, resizing and cropping images to batches on a device."""

import warnings
from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from PIL.ExifTags import Base
from torch import Tensor
from torchvision.transforms.v2 import InterpolationMode
from torchvision.transforms.v2.functional import center_crop, pad, resize

from werm.data.images.files import ImageFiles, Images

_JPEG_END_MARKER = b"\xff\xd9"
# PyTorch's CUDA resize is limited by shared memory, and rejects a factor above about 90.
_MAX_DOWNSCALE_FACTOR = 64


@dataclass(frozen=True)
class ImageTransform:
    """timm's evaluation transform, on uint8 tensors on any device. By default a plain resize.

    Attributes:
        size: the side of the square output.
        crop_fraction: the side of the central crop, as a fraction of the resized image's.
        crop_mode: which side is resized to `size / crop_fraction`: both (`squash`), the shorter
            (`center`), or the longer, with `border_color` around the image (`border`).
    """

    size: int
    crop_fraction: float = 1.0
    crop_mode: str = "squash"
    interpolation: str = "bilinear"
    border_color: tuple[int, ...] = ()

    @classmethod
    def from_config(cls, config: Mapping[str, Any], size: int) -> Self:
        """Build the transform of a timm model's `pretrained_cfg`."""
        color = tuple(round(255 * mean) for mean in config["mean"])
        return cls(size, config["crop_pct"], config["crop_mode"], config["interpolation"], color)

    def __call__(self, images: Tensor) -> Tensor:
        """Map (..., 3, height, width) to (..., 3, size, size)."""
        side, shape = int(self.size / self.crop_fraction), images.shape[-2:]
        if self.crop_mode == "squash":
            resized_shape = [side, side]
        else:
            reference = min(shape) if self.crop_mode == "center" else max(shape)
            resized_shape = [max(1, side * length // reference) for length in shape]
        images = resize(images, resized_shape, InterpolationMode(self.interpolation))
        if self.crop_mode == "border":
            images = pad(images, [self.size], list(map(float, self.border_color)))
        if images.shape[-2:] == (self.size, self.size):
            return images
        return center_crop(images, [self.size, self.size])


def prefetch_batches(
    batches: Iterable[Images], transform: ImageTransform, device: torch.device
) -> Iterator[Tensor]:
    """Yield `decode_batch` of each batch in order, computed ahead on other threads.

    On a GPU, a batch's memory belongs to another stream, so finish using it before releasing it.
    """
    is_cuda = device.type == "cuda"
    thread_count = 4 if is_cuda else min(8, max(1, torch.get_num_threads() // 4))

    def initialize_thread() -> None:
        # With a stream for each thread, decoding overlaps the backbone's computation.
        if is_cuda:
            torch.cuda.set_device(device)
            torch.cuda.set_stream(torch.cuda.Stream(device))

    def decode_and_synchronize(images: Images) -> Tensor:
        batch = decode_batch(images, transform, device, on_device=is_cuda)
        _synchronize_stream(device)
        return batch

    with ThreadPoolExecutor(thread_count, initializer=initialize_thread) as pool:
        pending: deque[Future[Tensor]] = deque()
        for images in batches:
            pending.append(pool.submit(decode_and_synchronize, images))
            if len(pending) > thread_count:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def decode_batch(
    images: Images,
    transform: ImageTransform,
    device: torch.device,
    *,
    on_device: bool,
    pixels_per_call: int = 2**26,
) -> Tensor:
    """Decode and transform images to uint8 RGB on `device`, with shape (rows, 3, size, size).

    Args:
        on_device: decode ordinary RGB JPEGs on `device`, and only the other files with Pillow.
        pixels_per_call: about how many pixels are decoded at once on the device. Without a limit,
            a batch of phone photos would take 9 GB on each thread.
    """
    if isinstance(images, np.ndarray):
        return transform(torch.tensor(images, device=device).expand(-1, 3, -1, -1))
    contents = [images.read_bytes(row) for row in range(len(images))]
    decoded = {}
    if on_device:
        decoded = _decode_jpegs(images, contents, transform, device, pixels_per_call)
    for row, content in enumerate(contents):
        if row not in decoded:
            pixels = torch.from_numpy(images.read_pixels(row, content))
            decoded[row] = transform(pixels).to(device)
    return torch.stack([decoded[row] for row in range(len(images))])


def _decode_jpegs(
    images: ImageFiles,
    contents: list[bytes],
    transform: ImageTransform,
    device: torch.device,
    pixels_per_call: int,
) -> dict[int, Tensor]:
    """Return the transformed images by row, for those that the device's decoder supports."""
    from torchcodec.decoders import decode_jpeg

    areas = np.array(
        [_get_supported_area(images, *each, transform) for each in enumerate(contents)]
    )
    call_indices = areas.cumsum() // pixels_per_call
    decoded: dict[int, Tensor] = {}
    for call_index in np.unique(call_indices[areas > 0]):
        rows = np.flatnonzero((call_indices == call_index) & (areas > 0)).tolist()
        encoded = [torch.frombuffer(bytearray(contents[row]), dtype=torch.uint8) for row in rows]
        try:
            full_size = list(decode_jpeg(encoded, device=device))
            decoded |= {row: transform(full_size.pop(0)) for row in rows}
        except RuntimeError:
            # The error does not identify the image. Pillow decodes them all, or names the bad one.
            warnings.warn(
                "The GPU's JPEG decoder rejected a batch. Pillow is slower.", stacklevel=1
            )
        # The decoder does not wait for this stream, and would overwrite what is being resized.
        _synchronize_stream(device)
    return decoded


def _get_supported_area(
    images: ImageFiles, row: int, content: bytes, transform: ImageTransform
) -> int:
    """Return the pixel count, or 0 where a GPU's decoder is unreliable, as for CMYK or grey."""
    with images.open_image(row, content) as image:
        is_supported = (
            (image.format, image.mode) == ("JPEG", "RGB")
            and image.info.get("adobe_transform") != 0
            and not (images.as_displayed and image.getexif().get(Base.Orientation, 1) != 1)
            and content.endswith(_JPEG_END_MARKER)
            and max(image.size) <= _MAX_DOWNSCALE_FACTOR * transform.size
        )
        return image.width * image.height if is_supported else 0


def _synchronize_stream(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.current_stream(device).synchronize()
