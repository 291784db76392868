"""Finding a user's images in a directory tree, and writing tables of their paths."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from werm.data.images.files import ImageFiles, ImageSource
from werm.data.images.index import index_images, is_image
from werm.data.tables.csv_injection import escape_formula
from werm.data.tables.reader import open_rows
from werm.data.tables.writer import write_table
from werm.errors import WermError
from werm.utils.messages import format_items

# Image formats that Pillow cannot open. Skipping them would silently lose rows.
_UNSUPPORTED_SUFFIXES = (".heic", ".heif", ".dng", ".cr2", ".cr3", ".nef", ".arw", ".jxl")
_SYSTEM_FILE_NAMES = ("__MACOSX", "@eaDir", "Thumbs.db", "desktop.ini")


def find_image_directories(root: Path, notes: list[str]) -> list[Path]:
    """Return the directories at or below `root` that contain images, in sorted order.

    Hidden and system files are skipped. A note on any other file is appended to `notes`.
    """
    if not root.is_dir():
        raise WermError(f"{root} is not a directory. Give the path of a directory of images.")

    def raise_error(error: OSError) -> None:
        raise error

    directories, other_files = [], []
    for path, subdirectories, names in os.walk(root, onerror=raise_error, followlinks=True):
        directory = Path(path)
        ancestors = map(Path.resolve, directory.absolute().parents)
        if directory.is_symlink() and directory.resolve() in ancestors:
            raise WermError(f"{directory} is a link to a directory that contains it. Remove it.")
        subdirectories[:] = sorted(filter(_is_visible, subdirectories))
        if any(map(is_image, names)):
            directories.append(directory)
        other_files += [directory / n for n in sorted(names) if _is_visible(n) and not is_image(n)]
    if unsupported := [
        file for file in other_files if file.suffix.lower() in _UNSUPPORTED_SUFFIXES
    ]:
        raise WermError(
            f"{format_items(unsupported, 3)} cannot be read. Convert such photos to JPEG."
        )
    if not directories:
        raise WermError(f"{root} holds no images. Give a directory with JPEG or PNG files.")
    if other_files:
        notes.append(f"Skipped, as not images: {format_items(other_files, 3)}.")
    return directories


def index_user_images(directories: Sequence[Path], cache_dir: Path) -> ImageFiles:
    """Index the images in `directories`, to be decoded as an image viewer displays them."""
    sources = [ImageSource(directory.absolute()) for directory in directories]
    return replace(index_images(sources, cache_dir), as_displayed=True)


def write_image_table(
    images: ImageFiles, root: Path, columns: Mapping[str, Any], output: Path
) -> None:
    """Write a table of the images' paths relative to `root`, followed by `columns`."""
    paths = (Path(images.get_path(row)).relative_to(root.absolute()) for row in range(len(images)))
    rows = ([escape_formula(path.as_posix(), output)] for path in paths)
    with open_rows(str(root), ["file"], rows) as table:
        write_table(table, columns, output)


def _is_visible(name: str) -> bool:
    return not name.startswith(".") and name not in _SYSTEM_FILE_NAMES
