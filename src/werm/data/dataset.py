"""The `Dataset` that every loader returns, and the functions that build one.

To add a data set, write a function that takes `data_dir`, the directory for downloads and caches,
and returns `from_classes(...)` for images or `from_table(...)` for numeric features:

    def load_blobs(data_dir: Path, *, row_count: int) -> Dataset:
        labels = np.arange(2 * row_count) % 2
        x = np.random.default_rng(0).normal(labels[:, None], size=(2 * row_count, 5))
        train = build_table_split(x[:row_count], labels[:row_count])
        test = build_table_split(x[row_count:], labels[row_count:])
        return from_table(train, test, {"negative": 0.5, "positive": 0.5})

Name it in `dataset/blobs.yaml`, in a directory that you pass as `--config-dir`:

    _target_: my_module.load_blobs
    row_count: 1000

The other keys become keyword arguments, and are validated against the annotations. Then train with
`dataset=blobs features=columns`, or with `features=pixels` or `features=resnet50` for images. The
function must be deterministic: all seeds share its result, whose content is part of a run's id.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from werm.data.images.files import Images, compute_content_key
from werm.errors import WermError
from werm.preprocessing.grouping import Grouping
from werm.preprocessing.labels.meaning import UNLABELLED, LabelMeaning
from werm.stats.censoring import FollowUp
from werm.stats.population import Population
from werm.stats.proportions import validate_prior
from werm.utils.io import compute_fingerprint
from werm.utils.messages import format_items, format_suggestion
from werm.utils.random import create_generator

if TYPE_CHECKING:
    import pandas as pd
    from scipy.sparse import csr_array

    from werm.data.tables.schema import TableEncoder
    from werm.preprocessing.encoder import TabularPreprocessor

# The names of the strata of a data set that has only one.
SINGLE_STRATUM = ("all",)


@dataclass(frozen=True)
class Split:
    """The training or the test rows of a data set. `build_table_split` builds one from arrays.

    Attributes:
        inputs: float32 features (rows, columns), uint8 images (rows, channels, height, width), or
            `ImageFiles`.
        labels: (rows,) int64 indices into `Dataset.classes`, or float regression targets. In a
            user's data, a row without a label has `UNLABELLED`, or NaN in regression.
        strata: (rows,) int64 indices into `Dataset.strata`.
        weights: (rows,) given weights of the rows, or None for equal weights.
        follow_up: the censoring times, if the labels are censored.
        grouping: the entity and the time of each row, which constrain the folds.
        population: the target's margins or sample, matched to these rows.
        sparse: the TF-IDF (rows, terms) of a user's text columns, if the table has any.
        frame: the typed feature columns of a user's table, which `inputs` and `sparse` encode.
    """

    inputs: Images
    labels: np.ndarray
    strata: np.ndarray
    weights: np.ndarray | None = None
    follow_up: FollowUp | None = None
    grouping: Grouping = field(default_factory=Grouping)
    population: Population | None = None
    sparse: "csr_array | None" = None
    frame: "pd.DataFrame | None" = None

    @property
    def is_labelled(self) -> np.ndarray:
        """Whether each row has a label, shape (rows,)."""
        return (
            ~np.isnan(self.labels) if self.labels.dtype.kind == "f" else self.labels != UNLABELLED
        )


@dataclass(frozen=True)
class UserDataInfo:
    """What a data set from a user's files has in addition to a benchmark.

    Attributes:
        sample_size: the number of training rows that are a sample of the population. Any further
            rows are a separate sample of positives.
        notes: sentences on how the files were read and what was dropped.
        write_rows: called with (row indices, {column name: a value for each index}, path). Writes
            those training rows to a CSV file as they were typed, with the columns appended.
        label_meaning: as the label parser determined it.
        encoder: a table's column types and preprocessor.
        leaking_columns: columns that alone separate most positive rows from all other rows.
        read_cells: called with {column name: row indices}. Returns a table's cells as written.
    """

    sample_size: int
    notes: tuple[str, ...]
    write_rows: Callable[[np.ndarray, Mapping[str, np.ndarray], Path], None]
    label_meaning: LabelMeaning
    encoder: "TableEncoder | None" = None
    leaking_columns: tuple[str, ...] = ()
    read_cells: Callable[[Mapping[str, np.ndarray]], dict[str, np.ndarray]] | None = None

    @property
    def preprocessor(self) -> "TabularPreprocessor | None":
        """The preprocessor of a table's `encoder`."""
        return self.encoder.preprocessor if self.encoder else None


@dataclass(frozen=True)
class Dataset:
    """Two splits with their true labels, and what is known about the target population.

    Build one with `from_classes` or `from_table`.

    Attributes:
        train: the rows from which the bias and the supervision draw the training sample.
        test: the rows for the test metrics. A user's data may have none.
        classes: the name of each label; empty for regression. Of two, class 1 is the positive one.
        strata: the name of each stratum. A selection bias changes their proportions.
        class_shares: (classes,) proportions in the target population, NaN if unknown. Estimators
            read them, so they must not be counted on the test labels.
        strata_shares: (strata,) likewise for the strata.
        fingerprint: a hash of the content, which is part of each run's id.
        bayes_error: the lowest possible test error, if the distribution is known.
        user_data: set by `dataset=table` and `dataset=folder`.
    """

    train: Split
    test: Split
    classes: tuple[str, ...]
    strata: tuple[str, ...]
    class_shares: np.ndarray
    strata_shares: np.ndarray
    fingerprint: str
    bayes_error: float | None = None
    user_data: UserDataInfo | None = None

    @property
    def is_table(self) -> bool:
        """Whether the inputs are columns, and not images."""
        return isinstance(self.train.inputs, np.ndarray) and self.train.inputs.ndim == 2

    def require_images(self) -> None:
        """Raise `WermError` if the inputs are not images."""
        if self.is_table:
            raise WermError(
                "These features are for images, and the data set is a table: use features=columns."
            )


def build_table_split(
    x: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray | None = None,
    follow_up: FollowUp | None = None,
) -> Split:
    """Build a split with a single stratum, for `from_table`.

    Args:
        x: (rows, columns) finite numbers. `features=columns` standardises them.
        labels: (rows,) integers or booleans for class indices, or floats for regression targets.
        weights: (rows,) weights of the rows in training or in the test metrics, or None.
        follow_up: the censoring times, if the training labels are censored.
    """
    try:
        x, labels = np.asarray(x, np.float32), np.asarray(labels)
        labels = labels.astype(np.float32 if labels.dtype.kind == "f" else np.int64)
    except (TypeError, ValueError) as error:
        raise WermError(f"x and labels must hold numbers ({error}).") from None
    if x.ndim != 2 or labels.shape != x.shape[:1]:
        raise WermError(
            f"x has shape {x.shape} and labels has shape {labels.shape}. Expected (rows, columns) "
            "and (rows,)."
        )
    if weights is not None and (weights := np.asarray(weights)).shape != labels.shape:
        raise WermError(f"weights has shape {weights.shape}. Expected {labels.shape}, like labels.")
    if not (is_finite := np.isfinite(x)).all():
        row, column = np.argwhere(~is_finite)[0]
        raise WermError(f"x[{row}, {column}] is {x[row, column]}. Features must be finite.")
    return Split(x, labels, np.zeros(len(x), np.int64), weights, follow_up)


def from_table(
    train: Split,
    test: Split,
    class_shares: dict[str, float],
    bayes_error: float | None = None,
) -> Dataset:
    """Build a data set of numeric features with a single stratum.

    Args:
        train: the training rows, from `build_table_split`.
        test: the test rows, likewise.
        class_shares: each class's name and its proportion or count in the target population, in
            the order of the labels, such as `{"negative": 0.7, "positive": 0.3}`. Empty for
            regression.
        bayes_error: the Bayes error, if it is known. Runs then report their `excess_risk`.
    """
    proportions = np.array(list(class_shares.values()), float)
    if class_shares:
        _validate_labels("train", train.labels, len(class_shares), UNLABELLED)
        _validate_labels("test", test.labels, len(class_shares))
        if not np.isclose(proportions.sum(), 1):
            proportions /= proportions.sum()
    contents = [
        part
        for split in (train, test)
        for part in (split.inputs, split.labels, split.weights, *(split.follow_up or ()))
    ]
    return Dataset(
        train=train,
        test=test,
        classes=tuple(class_shares),
        strata=SINGLE_STRATUM,
        class_shares=proportions,
        strata_shares=np.ones(1),
        fingerprint=compute_fingerprint(*contents),
        bayes_error=bayes_error,
    )


def from_classes(
    train: tuple[Images, np.ndarray],
    test: tuple[Images, np.ndarray],
    classes: Sequence[str],
    *,
    class_strata: Sequence[str] | None = None,
    positive: Sequence[int | str] | None = None,
    uniform_target: bool = True,
    prior: float | None = None,
) -> Dataset:
    """Build a classification data set in which a row's class determines its stratum.

    Args:
        train: (inputs, labels). The inputs are uint8 images (rows, channels, height, width),
            `ImageFiles`, or float32 features (rows, columns). The labels are (rows,) integer
            indices into `classes`.
        test: likewise.
        classes: the name of each label.
        class_strata: the name of each class's stratum. By default each class is a stratum.
        positive: the names of the classes to merge into class 1. All others form class 0, and the
            strata are unchanged.
        uniform_target: whether the target population has equal proportions of `classes`, or those
            of the training split.
        prior: subsample both splits to this proportion of positives, dropping as few rows as
            possible. It needs `positive` and `uniform_target=False`.
    """
    for name, (inputs, labels) in (("train", train), ("test", test)):
        if len(inputs) != len(labels):
            raise WermError(f"{name} has {len(inputs):,} inputs and {len(labels):,} labels.")
        _validate_labels(name, np.asarray(labels), len(classes))
    strata, stratum_by_class = np.unique(list(class_strata or classes), return_inverse=True)
    label_names, label_by_class = classes, np.arange(len(classes))
    if positive is not None:
        label_names, label_by_class = ("negative", "positive"), _binarize_classes(classes, positive)
    if prior is not None:
        if positive is None or uniform_target:
            raise WermError(
                "dataset.prior needs dataset.positive and dataset.uniform_target=false."
            )
        prior = validate_prior(prior)
        train, test = (
            _subsample_to_prior(*split, label_by_class, prior) for split in (train, test)
        )

    counts = np.bincount(train[1], minlength=len(classes))
    uniform = np.full(len(classes), 1 / len(classes))
    proportions = uniform if uniform_target else counts / counts.sum()
    splits = [
        Split(inputs, label_by_class[class_indices], stratum_by_class[class_indices])
        for inputs, class_indices in (train, test)
    ]
    contents = [
        part
        for split in splits
        for part in (compute_content_key(split.inputs), split.labels, split.strata)
    ]
    return Dataset(
        train=splits[0],
        test=splits[1],
        classes=tuple(label_names),
        strata=tuple(strata.tolist()),
        class_shares=np.bincount(label_by_class, proportions),
        strata_shares=np.bincount(stratum_by_class, proportions),
        fingerprint=compute_fingerprint(*contents),
    )


def build_class_strata(
    classes: Sequence[str], strata: list[list[int | str]] | None
) -> list[str] | None:
    """Convert `dataset.strata`, which lists each stratum's classes, to `class_strata`."""
    if strata is None:
        return None
    if sorted(str(name) for stratum in strata for name in stratum) != sorted(classes):
        raise WermError(
            f"dataset.strata must list each of the classes once: {format_items(classes, 12)}."
        )
    by_class = {str(name): "+".join(map(str, stratum)) for stratum in strata for name in stratum}
    return [by_class[name] for name in classes]


def _binarize_classes(classes: Sequence[str], positive: Sequence[int | str]) -> np.ndarray:
    names = {str(name) for name in positive}
    if unknown := sorted(names - set(classes)):
        raise WermError(
            f"dataset.positive names {unknown[0]}, which is not a class. "
            + format_suggestion(unknown[0], classes)
        )
    if len(names) in (0, len(classes)):
        raise WermError("dataset.positive must name some of the classes, and not all of them.")
    return np.array([name in names for name in classes], dtype=np.int64)


def _subsample_to_prior(
    inputs: Images, class_indices: np.ndarray, label_by_class: np.ndarray, prior: float
) -> tuple[Images, np.ndarray]:
    rows = create_generator(0, "prior").permutation(len(class_indices))
    negatives, positives = (rows[label_by_class[class_indices[rows]] == label] for label in (0, 1))
    total = min(len(negatives) / (1 - prior), len(positives) / prior)
    negative_count, positive_count = (max(1, round(total * p)) for p in (1 - prior, prior))
    kept = np.sort(np.concatenate([negatives[:negative_count], positives[:positive_count]]))
    return inputs[kept], class_indices[kept]


def _validate_labels(name: str, labels: np.ndarray, class_count: int, minimum: int = 0) -> None:
    is_invalid = (labels < minimum) | (labels >= class_count) | (labels.dtype.kind == "f")
    if is_invalid.any():
        raise WermError(
            f"The {name} labels contain {labels[is_invalid][0]}. Expected integer class indices "
            f"from 0 to {class_count - 1}."
        )
