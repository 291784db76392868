"""`dataset=folder`: a data set from a user's images, with a directory for each class."""

from collections.abc import Mapping
from functools import partial
from itertools import permutations
from pathlib import Path

import numpy as np

from werm.data.cache import CACHE_DIRECTORY
from werm.data.dataset import SINGLE_STRATUM, Dataset, Split, UserDataInfo
from werm.data.datasets.target import Target, read_class_proportions
from werm.data.images.directories import (
    find_image_directories,
    index_user_images,
    write_image_table,
)
from werm.data.images.files import ImageFiles, compute_content_key
from werm.errors import WermError
from werm.preprocessing.cell_source import ReadOptions
from werm.preprocessing.labels.column import ConfigValues, LabelColumn, LabelOptions
from werm.preprocessing.labels.meaning import POSITIVE, TestLabels
from werm.preprocessing.labels.parser import parse_labels
from werm.preprocessing.validation import parse_missing_values, to_string_list
from werm.utils.io import compute_fingerprint
from werm.utils.messages import format_items

_TRAIN_NAMES = ("train", "training")
_TEST_NAMES = ("test", "testing", "val", "valid", "validation")


def load_image_folder(
    data_dir: Path,
    *,
    path: str | None = None,
    positive: ConfigValues = None,
    target: Target = None,
    test_path: str | None = None,
    test_labels: TestLabels | None = None,
    positives_path: str | None = None,
    missing_values: ConfigValues = None,
    case_sensitive: bool | None = None,
) -> Dataset:
    """Index a user's images. configs/dataset/folder.yaml documents each argument."""
    if not path:
        raise WermError(
            "dataset=folder needs a directory of images. Give it as dataset.path=photos."
        )
    notes: list[str] = []
    root, test_root = _find_split_directories(Path(path).expanduser(), test_path, notes)
    positives_root = Path(positives_path).expanduser() if positives_path else None
    _reject_nested_directories([each for each in (root, test_root, positives_root) if each])
    sample_labels = _label_directories(root, notes, is_labelled=not positives_root)
    test_directory_labels = _label_directories(test_root, notes) if test_root else {}
    positives = _label_directories(positives_root, notes, False) if positives_root else {}

    # The rows are those of the sample, then the separate positives, then the test images.
    directory_labels = sample_labels | positives | test_directory_labels
    images = index_user_images(list(directory_labels), data_dir / CACHE_DIRECTORY)
    spellings, directory_indices = list(directory_labels.values()), images.table["source"]
    boundaries = [len(sample_labels), len(sample_labels) + len(positives)]
    sample_size, train_size = np.searchsorted(directory_indices, boundaries).tolist()

    options = LabelOptions(
        positive=to_string_list(positive),
        missing_values=parse_missing_values(missing_values),
        case_sensitive=case_sensitive,
        test_labels=test_labels,
        has_separate_positives=positives_root is not None,
        checks_continuous=False,
        checks_flag_typos=False,
    )
    train_column = LabelColumn(spellings, directory_indices[:sample_size], f"The directory {root}")
    test_column = LabelColumn(
        spellings, directory_indices[train_size:], f"The directory {test_root}"
    )
    parsed = parse_labels(train_column, options, test_column if test_root else None)
    labels = np.r_[parsed.train, np.full(train_size - sample_size, POSITIVE), parsed.test]
    read_options = ReadOptions(prefix="dataset.", case_sensitive=case_sensitive)
    proportions = read_class_proportions(target, "class", parsed.classes, read_options, notes)

    train, test = (
        Split(images[rows], labels[rows], np.zeros_like(labels[rows]))
        for rows in (slice(train_size), slice(train_size, None))
    )
    notes += _describe_duplicates(images, train_size)
    notes += [*parsed.warnings, parsed.format_summary(train.labels, "Training images")]
    sample, class_names = images[:sample_size], parsed.classes.names
    file_names = b"/".join(sample.table["name"].tolist())
    sizes, write_rows = [sample_size, train_size], partial(_write_rows, sample, root)
    return Dataset(
        train=train,
        test=test,
        classes=class_names,
        strata=SINGLE_STRATUM,
        class_shares=proportions,
        strata_shares=np.ones(1),
        fingerprint=compute_fingerprint(
            compute_content_key(images), labels, sizes, class_names, proportions, file_names
        ),
        user_data=UserDataInfo(sample_size, tuple(notes), write_rows, parsed.meaning),
    )


def _find_split_directories(
    root: Path, test_path: str | None, notes: list[str]
) -> tuple[Path, Path | None]:
    """Return the directories of the training images and, if there are any, of the test images."""
    given_test = Path(test_path).expanduser() if test_path else None
    children = {path.name.lower(): path for path in sorted(root.glob("[!._]*")) if path.is_dir()}
    train = next((children[name] for name in _TRAIN_NAMES if name in children), None)
    test = next((children[name] for name in _TEST_NAMES if name in children), None)
    # Beside `car` and `plane`, a directory named `train` is a class.
    if not train or not (test or len(children) == 1 or any(train.glob("[!.]*/"))):
        return root, given_test
    test = given_test or test
    if unused := [path for path in children.values() if path not in (train, test)]:
        notes.append(f"Skipped, as neither training nor test images: {format_items(unused)}.")
    return train, test


def _reject_nested_directories(directories: list[Path]) -> None:
    for inner, outer in permutations(directories, 2):
        if inner.resolve().is_relative_to(outer.resolve()):
            raise WermError(
                f"{inner} is inside {outer}, so its images would count twice. Give directories "
                "that do not contain each other."
            )


def _label_directories(root: Path, notes: list[str], is_labelled: bool = True) -> dict[Path, str]:
    """Map each directory of images to its label: its top-level directory's name, or else blank."""
    directories = find_image_directories(root, notes)
    if not is_labelled:
        return dict.fromkeys(directories, "")
    if root in directories:
        raise WermError(
            f"{root} holds images outside a class's directory. Move each into the directory of its "
            "class, or into one named unlabelled."
        )
    return {directory: directory.relative_to(root).parts[0] for directory in directories}


def _describe_duplicates(images: ImageFiles, train_size: int) -> list[str]:
    train_digests, test_digests = np.split(images.table["digest"], [train_size])
    if not (count := np.isin(test_digests, train_digests).sum()):
        return []
    return [
        f"{count:,} test images are also training images, which makes the test metrics optimistic."
    ]


def _write_rows(
    images: ImageFiles, root: Path, rows: np.ndarray, columns: Mapping[str, np.ndarray], path: Path
) -> None:
    write_image_table(images[rows], root, columns, path)
