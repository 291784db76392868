"""Reading image files in place, from directories and from tar archives."""

import io
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import xxhash
from PIL import Image, ImageOps

from werm.errors import WermError
from werm.utils.io import compute_fingerprint


@dataclass(frozen=True)
class ImageSource:
    """A directory of images, a tar archive of images, or such an archive inside another.

    Attributes:
        member: the name of the inner archive.
        start: the byte offset of the inner archive in the outer one.
    """

    path: Path
    is_tar: bool = False
    member: str = ""
    start: int = 0

    def __str__(self) -> str:
        return str(self.path / self.member)


@dataclass(frozen=True)
class ImageFiles:
    """A sequence of encoded images, which `werm.data.images.index` builds.

    Attributes:
        table: a record for each image, with the fields `source` (an index into `sources`), `name`,
            `offset`, `size` and `digest`.
        as_displayed: whether to apply the EXIF orientation, transparency and bit depth, as an image
            viewer does. Benchmarks use the stored pixels.
    """

    sources: tuple[ImageSource, ...]
    table: np.ndarray
    as_displayed: bool = False

    def __len__(self) -> int:
        return len(self.table)

    def __getitem__(self, rows: slice | np.ndarray) -> "ImageFiles":
        return ImageFiles(self.sources, self.table[rows], self.as_displayed)

    def get_path(self, row: int) -> str:
        """Return the image's path, in which archives appear as directories."""
        record = self.table[row]
        return f"{self.sources[record['source']]}/{os.fsdecode(record['name'])}"

    def read_bytes(self, row: int) -> bytes:
        """Read the encoded image, and verify that it is unchanged since it was indexed."""
        index, name, offset, size, expected_digest = self.table[row].item()
        source = self.sources[index]
        with (source.path if source.is_tar else source.path / os.fsdecode(name)).open("rb") as file:
            file.seek(offset)
            content = file.read(size)
        if compute_image_digest(content) != expected_digest:
            raise WermError(
                f"{self.get_path(row)} changed while it was in use. Run the command again."
            )
        return content

    @contextmanager
    def open_image(self, row: int, content: bytes | None = None) -> Iterator[Image.Image]:
        """Open an image, from `content` if it has been read already.

        Pillow decodes lazily. Decode within the block, so that an error names the file.
        """
        stream = io.BytesIO(self.read_bytes(row) if content is None else content)
        try:
            yield Image.open(stream)
        except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
            reason = "not an image" if isinstance(error, Image.UnidentifiedImageError) else error
            raise WermError(
                f"{self.get_path(row)} is truncated or damaged ({reason}). Replace it with an "
                "intact copy and run again: features that were already extracted are kept."
            ) from error

    def read_pixels(self, row: int, content: bytes | None = None) -> np.ndarray:
        """Decode an image to uint8 RGB, with shape (3, height, width)."""
        with self.open_image(row, content) as image:
            converted = _convert_for_display(image) if self.as_displayed else image
            return np.array(converted.convert("RGB")).transpose(2, 0, 1)


# An array holds uint8 pixels, with shape (rows, channels, height, width).
Images = np.ndarray | ImageFiles


def split_into_blocks[T: (np.ndarray, ImageFiles, Images)](images: T, block_size: int) -> list[T]:
    """Split images into consecutive blocks. Only the last can be smaller than `block_size`."""
    return [images[start : start + block_size] for start in range(0, len(images), block_size)]


def compute_image_digest(content: bytes) -> int:
    """Return the 64-bit hash of an image file's bytes."""
    return xxhash.xxh3_64_intdigest(content)


def compute_content_key(images: Images) -> str:
    """Return a fingerprint of the images and their order, independent of their paths."""
    if isinstance(images, np.ndarray):
        return compute_fingerprint(images)
    # Changing this string would invalidate existing caches and run ids.
    return compute_fingerprint(images.table["digest"], *["as shown"] * images.as_displayed)


def _convert_for_display(image: Image.Image) -> Image.Image:
    """Rotate upright, composite on white, and scale 16 bits to 8, which Pillow would clip."""
    image = ImageOps.exif_transpose(image)
    if image.mode.startswith("I"):
        return Image.fromarray((np.asarray(image) >> 8).clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        return Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image
