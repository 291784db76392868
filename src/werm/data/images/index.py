"""Indexing the images in directories and tar archives.

The index has a hash of each image, which requires reading it. Each source's index is therefore
cached, keyed by its files' sizes and timestamps. Those are checked on every call, because a
directory's timestamp does not change when a file is overwritten in place.
"""

import io
import os
import tarfile
from collections.abc import Collection, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path, PurePosixPath
from typing import BinaryIO

import numpy as np
from tqdm import tqdm

from werm.data import cache
from werm.data.images.files import ImageFiles, ImageSource, compute_image_digest
from werm.errors import WermError
from werm.utils.io import compute_fingerprint
from werm.utils.messages import format_items

_IMAGE_SUFFIXES = (
    *(".jpeg", ".jpg", ".jfif", ".png", ".webp", ".avif", ".gif"),
    *(".bmp", ".ppm", ".pgm", ".tif", ".tiff"),
)
# Concurrent reads hide the latency of a network file system.
_READER_THREAD_COUNT = 8

# An image's name, byte offset, size and digest.
_Entry = tuple[str, int, int, int]


def index_images(sources: Sequence[ImageSource], cache_dir: Path) -> ImageFiles:
    """Index the images of each source in turn, sorted by name within a source."""
    directory = cache.get_section_directory(cache_dir, "listings")
    tables = []
    for index, source in enumerate(tqdm(sources, "Indexing images", unit="directory", delay=5)):
        path = directory / f"{_compute_cache_key(source)}.npy"
        table = cache.load_or_compute(path, partial(_build_table, source))
        table["source"] = index
        tables.append(table)
    return ImageFiles(tuple(sources), np.concatenate(tables))


def index_classes(
    sources: Mapping[str, ImageSource], cache_dir: Path
) -> tuple[ImageFiles, np.ndarray]:
    """Index one source for each class. Return the images, and their indices into `sources`."""
    images = index_images(list(sources.values()), cache_dir)
    return images, images.table["source"].astype(np.int64)


def find_class_sources(path: Path, ignored_prefix: str = ".") -> dict[str, ImageSource]:
    """Find the class directories or class archives in a directory or an archive.

    Args:
        path: the directory or the archive of a split.
        ignored_prefix: in a directory, entries that begin with it are skipped, like hidden ones.

    Returns:
        The source of each class, sorted by name. Empty if `path` directly contains the images.
    """
    if path.is_file():
        return _find_inner_archives(path)
    with os.scandir(path) as iterator:
        entries = [entry for entry in iterator if not entry.name.startswith(".")]
    candidates = [entry for entry in entries if not entry.name.startswith(ignored_prefix)]
    archives = {
        entry.name.removesuffix(".tar"): ImageSource(path / entry.name, is_tar=True)
        for entry in candidates
        if entry.name.endswith(".tar")
    }
    directories = {
        entry.name: ImageSource(resolve_image_directory(path / entry.name))
        for entry in candidates
        if entry.is_dir()
    }
    if directories and (images := [entry.name for entry in entries if is_image(entry.name)]):
        raise WermError(
            f"{path} holds both directories, such as {min(directories)}, and images, such as "
            f"{min(images)}. Put either every image or none in its class's directory."
        )
    return dict(sorted((archives | directories).items()))


def require_same_classes(
    train_path: Path, train_classes: Collection[str], test_path: Path, test_classes: Collection[str]
) -> None:
    """Raise `WermError` if a class is in only one split, which indicates an interrupted copy."""
    splits = [(train_path, set(train_classes)), (test_path, set(test_classes))]
    for (path, classes), (other_path, other_classes) in (splits, splits[::-1]):
        if missing := sorted(other_classes - classes):
            raise WermError(
                f"{path} has no images of the class {format_items(missing)}, which {other_path} "
                "has. Copy or extract it again, or remove the class from both."
            )


def resolve_image_directory(path: Path) -> Path:
    """Return the subdirectory `images` if there is one, as in Tiny ImageNet, or else `path`."""
    return path / "images" if (path / "images").is_dir() else path


def is_image(name: str) -> bool:
    """Return whether a file name has an image suffix and is not hidden, like macOS's `._a.JPEG`."""
    return name.lower().endswith(_IMAGE_SUFFIXES) and not name.startswith(".")


def _find_inner_archives(path: Path) -> dict[str, ImageSource]:
    sources = {}
    for member, _ in _iterate_members(ImageSource(path, is_tar=True)):
        name = PurePosixPath(member.name)
        if is_image(name.name):
            return {}
        if name.suffix == ".tar" and not name.name.startswith("."):
            sources[name.stem] = ImageSource(path, True, member.name, member.offset_data)
    return dict(sorted(sources.items()))


def _compute_cache_key(source: ImageSource) -> str:
    # Only the end of the path counts, so that moving a data set keeps its cache valid.
    path_suffix = source.path.parts[-2:]
    if source.is_tar:
        return compute_fingerprint(path_suffix, source.start, _get_version(source.path.stat()))
    files = _list_image_files(source.path)
    try:
        versions = np.array([_get_version(file.stat()) for file in files])
    except FileNotFoundError as error:
        raise WermError(f"{error.filename} is a broken link. Fix or remove it.") from error
    return compute_fingerprint(path_suffix, [file.name for file in files], versions)


def _get_version(status: os.stat_result) -> tuple[int, int, int]:
    # `cp -p` and tar can reset the modification time, but not the change time.
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _list_image_files(directory: Path) -> list[os.DirEntry[str]]:
    with os.scandir(directory) as entries:
        return sorted((e for e in entries if is_image(e.name)), key=lambda entry: entry.name)


def _build_table(source: ImageSource) -> np.ndarray:
    """Return the `ImageFiles.table` of one source."""
    entries = sorted(_hash_archive(source) if source.is_tar else _hash_directory(source.path))
    if not entries:
        raise WermError(f"{source} holds no images. Copy or extract it again.")
    records = [(0, os.fsencode(name), *values) for name, *values in entries]
    name_length = max(len(os.fsencode(entry[0])) for entry in entries)
    fields = [("source", "u4"), ("name", f"S{name_length}"), ("offset", "u8"), ("size", "u4")]
    return np.array(records, [*fields, ("digest", "u8")])


def _hash_directory(directory: Path) -> list[_Entry]:
    def hash_files(files: list[os.DirEntry[str]]) -> list[_Entry]:
        entries = []
        for file in files:
            # Unbuffered: with fewer system calls, small files are read four times as fast.
            with io.FileIO(file) as stream:
                entries.append(_build_entry(file.name, 0, stream.readall()))
        return entries

    files = _list_image_files(directory)
    shards = [files[index::_READER_THREAD_COUNT] for index in range(_READER_THREAD_COUNT)]
    with ThreadPoolExecutor(_READER_THREAD_COUNT) as pool:
        return [entry for entries in pool.map(hash_files, shards) for entry in entries]


def _hash_archive(source: ImageSource) -> list[_Entry]:
    entries = []
    for member, file in _iterate_members(source):
        if is_image(name := PurePosixPath(member.name).name):
            file.seek(member.offset_data)
            entries.append(_build_entry(name, member.offset_data, file.read(member.size)))
    return entries


def _build_entry(name: str, offset: int, content: bytes) -> _Entry:
    return name, offset, len(content), compute_image_digest(content)


def _iterate_members(source: ImageSource) -> Iterator[tuple[tarfile.TarInfo, BinaryIO]]:
    """Yield each file of an archive, with the open outer file that its offsets refer to."""
    message = f"{source} is truncated or damaged. Download or copy {source.path} again."
    with source.path.open("rb") as file:
        file.seek(source.start)
        try:
            archive = tarfile.TarFile(fileobj=file)
            for member in archive:
                if member.isfile():
                    yield member, file
        except tarfile.TarError as error:
            raise WermError(message) from error
        # tarfile stops silently at a missing or corrupt header. A complete archive has a block of
        # zeros there.
        file.seek(archive.offset)
        if file.read(tarfile.BLOCKSIZE) != bytes(tarfile.BLOCKSIZE):
            raise WermError(message)
