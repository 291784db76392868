"""`dataset=imagenet` and `dataset=tiny_imagenet`, read in place in any of the common layouts.

The test split is the validation set. Rows are sorted by class and then by name, so all layouts of
the same images give the same data set. A class is named by its WordNet id, or wnid.
"""

import io
import os
import re
import tarfile
import zlib
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from werm.data.cache import CACHE_DIRECTORY
from werm.data.dataset import Dataset, from_classes
from werm.data.datasets.synsets import compute_class_strata
from werm.data.images.files import ImageFiles, ImageSource
from werm.data.images.index import (
    find_class_sources,
    index_classes,
    index_images,
    require_same_classes,
    resolve_image_directory,
)
from werm.errors import MissingDataError, WermError
from werm.utils.logs import log_warnings
from werm.utils.messages import format_items

_KAGGLE_DIRECTORY = Path("ILSVRC/Data/CLS-LOC")
_TINY_DIRECTORY = "tiny-imagenet-200"
# Where the splits may be, relative to a given directory at any level of Kaggle's layout.
_SPLIT_PARENTS = (".", _KAGGLE_DIRECTORY, "Data/CLS-LOC", "CLS-LOC")
# The official archives and the devkit, which often remain beside their extracted contents.
_ARCHIVE_PREFIX = "ILSVRC2012_"
# The training split of ILSVRC2012.
_CLASS_COUNT, _IMAGE_COUNT, _MIN_CLASS_SIZE, _MAX_CLASS_SIZE = 1000, 1_281_167, 732, 1300

_DEVKIT = "ILSVRC2012_devkit_t12"
_DEVKIT_FILES = ("data/meta.mat", "data/ILSVRC2012_validation_ground_truth.txt")
_LABEL_FILES = ("val_annotations.txt", "LOC_val_solution.csv", _DEVKIT, f"{_DEVKIT}.tar.gz")
# Matches both `val_0.JPEG<tab>n03444034<tab>box` and `ILSVRC2012_val_00048981,n03995372 box`.
_LABEL_LINE = re.compile(r"([^\s,.]+)(?:\.\w+)?[\s,]+(n\d{8})\b")


def load_imagenet(
    data_dir: Path,
    *,
    path: str | None = None,
    synsets: list[str] | None = None,
    positive: list[int | str] | None = None,
    uniform_target: bool = True,
) -> Dataset:
    """Load ILSVRC2012 from class directories, Kaggle's layout or the official tar archives.

    Args:
        path: by default `data_dir/imagenet`.
        synsets: those that define the strata, as in `compute_class_strata`.
        positive, uniform_target: as in `from_classes`.
    """
    root = data_dir / "imagenet" if path is None else Path(path).expanduser()
    download_hint = (
        "ImageNet needs an account, so it is not downloaded. Get ILSVRC2012_img_train.tar, "
        "ILSVRC2012_img_val.tar and ILSVRC2012_devkit_t12.tar.gz from https://image-net.org, or "
        "unzip Kaggle's imagenet-object-localization-challenge"
    )
    train, val = (_find_split(root, _SPLIT_PARENTS, s, download_hint) for s in ("train", "val"))
    return _read_dataset(train, val, data_dir, synsets, positive, uniform_target)


def load_tiny_imagenet(
    data_dir: Path,
    *,
    path: str | None = None,
    synsets: list[str] | None = None,
    positive: list[int | str] | None = None,
    uniform_target: bool = True,
) -> Dataset:
    """Load unzipped Tiny ImageNet, by default from `data_dir/tiny-imagenet-200`.

    The arguments are those of `load_imagenet`.
    """
    root = data_dir / _TINY_DIRECTORY if path is None else Path(path).expanduser()
    hint = f"Get Tiny ImageNet from https://cs231n.stanford.edu/{_TINY_DIRECTORY}.zip and unzip it"
    train, val = (_find_split(root, (".", _TINY_DIRECTORY), s, hint) for s in ("train", "val"))
    return _read_dataset(train, val, data_dir, synsets, positive, uniform_target)


def describe_incomplete_classes(path: Path, wnids: Sequence[str], counts: np.ndarray) -> list[str]:
    """Return a warning if the image `counts` by class indicate an interrupted extraction.

    It is not an error, because a deliberate subset looks the same.
    """
    median = int(np.sort(counts)[len(counts) // 2])
    # Apart from ILSVRC2012's training split, the classes of every split have equal sizes.
    expected = _MIN_CLASS_SIZE if median == _MAX_CLASS_SIZE else median
    is_uniform = np.mean(counts == median) >= 0.5
    if is_uniform and len(indices := np.flatnonzero(counts < expected)):
        classes = format_items(f"{wnids[index]} ({counts[index]:,})" for index in indices.tolist())
        problem = f"has fewer than the expected {expected:,} images in the class {classes}"
    elif (len(counts), median) == (_CLASS_COUNT, _MAX_CLASS_SIZE) and counts.sum() < _IMAGE_COUNT:
        problem = f"has {counts.sum():,} of ImageNet's {_IMAGE_COUNT:,} training images"
    else:
        return []
    return [f"{path} {problem}. Unless it is a deliberate subset, copy or extract it again."]


def _find_split(root: Path, parents: Sequence[str | Path], split: str, download_hint: str) -> Path:
    """Return the directory or the archive of the split `train` or `val`."""
    archive_name = f"ILSVRC2012_img_{split}.tar"
    names = (split, f"ILSVRC2012_img_{split}", archive_name)
    for path in (root / parent / name for parent in parents for name in names):
        if path.exists():
            # The archive may have been moved into its directory and not extracted.
            is_unextracted = (path / archive_name).is_file() and all(
                entry.name.endswith((".tar", ".gz")) and entry.name.startswith(_ARCHIVE_PREFIX)
                for entry in path.glob("[!.]*")
            )
            return (path / archive_name if is_unextracted else path).absolute()
    raise MissingDataError(
        f"{root} has no {split} images. {download_hint}. Put the data there, or give its directory "
        "as dataset.path."
    )


def _read_dataset(
    train_path: Path,
    val_path: Path,
    data_dir: Path,
    synsets: list[str] | None,
    positive: list[int | str] | None,
    uniform_target: bool,
) -> Dataset:
    sources = find_class_sources(train_path, _ARCHIVE_PREFIX)
    if not sources:
        raise WermError(
            f"{train_path} holds no directory or tar archive for each class, such as n01440764. "
            "Extract it again."
        )
    wnids, cache_dir = list(sources), data_dir / CACHE_DIRECTORY
    strata = compute_class_strata(wnids, synsets, data_dir)
    test = _read_validation_split(val_path, train_path, wnids, cache_dir)
    # Indexing the training images is slow the first time, so it follows all that can fail.
    train = index_classes(sources, cache_dir)
    log_warnings(describe_incomplete_classes(train_path, wnids, np.bincount(train[1])))
    return from_classes(
        train, test, wnids, class_strata=strata, positive=positive, uniform_target=uniform_target
    )


def _read_validation_split(
    path: Path, train_path: Path, wnids: list[str], cache_dir: Path
) -> tuple[ImageFiles, np.ndarray]:
    if sources := find_class_sources(resolve_image_directory(path), _ARCHIVE_PREFIX):
        require_same_classes(train_path, wnids, path, sources)
        images, labels = index_classes(sources, cache_dir)
        log_warnings(describe_incomplete_classes(path, wnids, np.bincount(labels)))
        return images, labels
    images, image_wnids = _read_flat_split(path, cache_dir)
    require_same_classes(train_path, wnids, path, image_wnids)
    labels = np.searchsorted(wnids, image_wnids)
    order = np.argsort(labels, kind="stable")
    return images[order], labels[order]


def _read_flat_split(path: Path, cache_dir: Path) -> tuple[ImageFiles, list[str]]:
    """Return validation images that are not in class directories, and the wnid of each."""
    label_path = _find_label_file(path)
    wnid_by_stem = _read_label_file(label_path)
    source = ImageSource(resolve_image_directory(path), is_tar=path.is_file())
    images = index_images([source], cache_dir)
    stems = [os.fsdecode(name).rpartition(".")[0] for name in images.table["name"]]
    if unlabelled := [stem for stem in stems if stem not in wnid_by_stem]:
        raise WermError(
            f"{label_path} gives no label for {format_items(unlabelled, 3)} in {path}. Download or "
            "copy it again, or remove those images."
        )
    if missing := sorted(wnid_by_stem.keys() - stems):
        raise WermError(
            f"{path} lacks the image {format_items(missing, 3)}, which {label_path.name} lists. "
            "Copy or extract it again."
        )
    return images, [wnid_by_stem[stem] for stem in stems]


def _find_label_file(split_path: Path) -> Path:
    directories = [split_path.parent, split_path]
    if split_path.is_file() and split_path.parent.name in ("val", split_path.stem):
        directories.append(split_path.parents[1])
    if split_path.parent.match(str(_KAGGLE_DIRECTORY)):
        directories.insert(0, split_path.parents[len(_KAGGLE_DIRECTORY.parts)])
    for path in (directory / name for directory in directories for name in _LABEL_FILES):
        if path.exists():
            return path
    raise MissingDataError(
        f"The validation images in {split_path} are not in class directories, and no file gives "
        f"their labels. Put {_DEVKIT}.tar.gz (from image-net.org), LOC_val_solution.csv (from "
        f"Kaggle) or Tiny ImageNet's val_annotations.txt in {directories[0]}."
    )


def _read_label_file(path: Path) -> dict[str, str]:
    """Return each image's wnid, by its file name without the suffix."""
    if path.name.startswith(_DEVKIT):
        return _read_devkit(path)
    labels = {}
    for number, line in enumerate(path.read_text("utf-8-sig", "replace").splitlines(), 1):
        if match := _LABEL_LINE.match(line):
            labels[match[1]] = match[2]
        elif line.strip() and not line.startswith("ImageId"):
            raise WermError(
                f"{path} is truncated or damaged: line {number} gives no image and wnid. "
                "Download or copy it again."
            )
    return labels


def _read_devkit(path: Path) -> dict[str, str]:
    """The devkit's class ids are not in the order of the wnids, so meta.mat translates them."""
    from scipy.io import loadmat
    from scipy.io.matlab import MatReadError

    read_errors = (OSError, EOFError, LookupError, TypeError, ValueError, zlib.error)
    try:
        meta, ground_truth = _read_devkit_files(path)
        synsets = loadmat(io.BytesIO(meta), squeeze_me=True)["synsets"]
        wnids = {int(synset["ILSVRC2012_ID"]): str(synset["WNID"]) for synset in synsets}
        class_ids = enumerate(map(int, ground_truth.split()), 1)
        return {f"ILSVRC2012_val_{number:08}": wnids[class_id] for number, class_id in class_ids}
    except (*read_errors, tarfile.TarError, MatReadError) as error:
        raise WermError(
            f"{path} is truncated or damaged ({error}). Download or copy it again."
        ) from error


def _read_devkit_files(path: Path) -> list[bytes]:
    if path.is_dir():
        return [(path / name).read_bytes() for name in _DEVKIT_FILES]
    with tarfile.open(path, "r:gz") as archive:
        files = [archive.extractfile(f"{_DEVKIT}/{name}") for name in _DEVKIT_FILES]
        return [file.read() for file in files if file]
