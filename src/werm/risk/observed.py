"""The input of an estimator: the rows and labels that training is allowed to see."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

import numpy as np

from werm.errors import WermError
from werm.preprocessing.grouping import Grouping
from werm.preprocessing.labels.meaning import NEGATIVE as NEGATIVE
from werm.preprocessing.labels.meaning import POSITIVE as POSITIVE
from werm.preprocessing.labels.meaning import UNLABELLED as UNLABELLED
from werm.preprocessing.labels.meaning import LabelMeaning, LabelType
from werm.stats.calibration import Calibration
from werm.stats.censoring import FollowUp
from werm.stats.population import Population
from werm.utils.messages import format_items


class Mixture(NamedTuple):
    """An unlabelled sample with a known proportion of positives.

    Attributes:
        rows: Indices into the training split.
        prior: The proportion of positives among `rows`.
    """

    rows: np.ndarray
    prior: float


@dataclass(frozen=True, kw_only=True)
class Observed:
    """A training sample without the labels that the supervision hides.

    A row is an index into the training split, and a label is an index into `class_names`. With two
    classes, 0 is `NEGATIVE` and 1 is `POSITIVE`.

    Attributes:
        labelled: The rows whose label is known, shape (labelled rows,).
        labels: The class index, or the real target, of each labelled row.
        strata: The stratum index of each labelled row.
        unlabelled: A sample of the whole population. It can include labelled rows.
        class_names: The name of each class. Empty for a real target.
        stratum_names: The name of each stratum.
        class_shares: The target population's class proportions, shape (classes,). NaN if unknown.
        stratum_shares: Its stratum proportions, shape (strata,). NaN if unknown.
        seed: The run's seed, for an estimator that draws random numbers.
        features: Maps rows to their features, as float32 with shape (rows, values).
        drawn_by_label: Whether the number of labelled rows of each class was fixed in advance.
        unlabelled_strata: The stratum index of each unlabelled row, if it is observed.
        follow_up: The censored time of each labelled row, if the labels are censored.
        mixtures: Unlabelled samples with different proportions of positives.
        similar: Pairs of rows that are known to share a class, shape (pairs, 2).
        complementary: For each class, the rows that are known not to belong to it.
        grouping: The entity and the time of each row of the training split.
        label_meaning: Whether the labels are classes or PU labels, and whether class 1 is positive.
        row_weights: The given weight of each row of the training split, or None. They are
            multiplied into an estimator's result, so its w must not include them.
        population: The target population, if it is given as margins or as a sample.
        label_scaling: Maps a model's output to a real target, if training standardises that.
    """

    labelled: np.ndarray
    labels: np.ndarray
    strata: np.ndarray
    unlabelled: np.ndarray
    class_names: tuple[str, ...]
    stratum_names: tuple[str, ...]
    class_shares: np.ndarray
    stratum_shares: np.ndarray
    seed: int = 0
    features: Callable[[np.ndarray], np.ndarray] = NotImplemented
    drawn_by_label: bool = False
    unlabelled_strata: np.ndarray | None = None
    follow_up: FollowUp | None = None
    mixtures: tuple[Mixture, ...] = ()
    similar: np.ndarray | None = None
    complementary: tuple[np.ndarray, ...] = ()
    grouping: Grouping = field(default_factory=Grouping)
    label_meaning: LabelMeaning = field(default_factory=LabelMeaning)
    row_weights: np.ndarray | None = None
    population: Population | None = None
    label_scaling: Calibration | None = None

    @property
    def is_random_sample(self) -> bool:
        """Whether the labelled rows are one random sample with uncensored labels."""
        return not self.drawn_by_label and self.follow_up is None

    @property
    def has_stratum_shares(self) -> bool:
        """Whether there are several strata, with known target proportions."""
        return len(self.stratum_names) > 1 and bool(np.isfinite(self.stratum_shares).all())

    @property
    def has_class_shares(self) -> bool:
        """Whether the target's class proportions are known."""
        return bool(self.class_names) and bool(np.isfinite(self.class_shares).all())

    def of_class(self, label: int) -> np.ndarray:
        """Return the rows that are labelled with the class index `label`."""
        return self.labelled[self.labels == label]

    def get_weights(self, rows: np.ndarray) -> np.ndarray | None:
        """Return the given weights of `rows`, or None if the rows have equal weights."""
        return None if self.row_weights is None else self.row_weights[rows]

    def get_weights_or_ones(self, rows: np.ndarray) -> np.ndarray:
        """Return the given weights of `rows`, or ones if the rows are not weighted."""
        return np.ones(len(rows)) if self.row_weights is None else self.row_weights[rows]

    def weight_to_population(self, rows: np.ndarray) -> "Observed":
        """Return the sample with the row weights that make `rows` represent any `population`."""
        if self.population is None:
            return self
        weights = self.population.compute_weights(rows, self.get_weights(rows))
        return replace(self, row_weights=weights, population=None)

    def get_all_rows(self) -> np.ndarray:
        """Return the distinct rows that are observed in any way, in ascending order."""
        samples = [self.labelled, self.unlabelled, *self.complementary]
        samples += [mixture.rows for mixture in self.mixtures]
        samples += [] if self.similar is None else [self.similar.ravel()]
        return np.flatnonzero(np.bincount(np.concatenate(samples)))

    def as_pu_sample(self) -> "Observed":
        """Return the PU sample in which only class 1 is labelled, and `unlabelled` is every row."""
        is_positive = self.labels == POSITIVE
        return replace(
            self,
            labelled=self.labelled[is_positive],
            labels=self.labels[is_positive],
            strata=self.strata[is_positive],
            unlabelled=self.labelled,
            unlabelled_strata=self.strata,
            label_meaning=replace(self.label_meaning, label_type=LabelType.FLAGS),
        )

    def compute_labelled_proportion(self, label: int) -> float:
        """Return the weighted proportion of `unlabelled` that is labelled as class `label`."""
        is_labelled = np.isin(self.unlabelled, self.of_class(label))
        return float(np.average(is_labelled, weights=self.get_weights(self.unlabelled)))

    def count_labels(self) -> np.ndarray:
        """Count each class's labelled rows, by weight. Raise `WermError` unless two have some."""
        if not self.class_names:
            raise WermError("The estimator needs classes, and this data set's target is a number.")
        counts = np.bincount(self.labels, minlength=len(self.class_names))
        if np.count_nonzero(counts) < 2:
            names = format_items(repr(self.class_names[label]) for label in np.flatnonzero(counts))
            raise WermError(
                "The estimator needs labelled rows of at least two classes, and the supervision "
                f"labels {f'only {names}' if names else 'no'} rows. Use the matching estimator: "
                "for positive and unlabelled rows, that is estimator=nnpu. On a built-in data set, "
                "you may also use supervision=full, or set supervision.negatives=100."
            )
        if (weights := self.get_weights(self.labelled)) is None:
            return counts
        totals = np.bincount(self.labels, weights, len(counts))
        if np.count_nonzero(totals) < 2:
            raise WermError(
                "The rows with a weight above 0 have at most one class. Give rows of at least two "
                "classes a positive weight."
            )
        return totals * (counts.sum() / totals.sum())

    def require_two_classes(self) -> None:
        """Raise `WermError` unless there are two classes, of which class 1 is positive."""
        self.label_meaning.require_positive_class()
        if len(self.class_names) != 2:
            raise WermError(
                f"The estimator is for two classes, and the data set has {len(self.class_names)}. "
                f"Use another, name the positive ones among {format_items(self.class_names)} with "
                "dataset.positive, or use a data set such as dataset=digits_even_odd."
            )
