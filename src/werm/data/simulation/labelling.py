"""Simulated labelling mechanisms: the options of the config group `supervision`.

Each takes the data set, the indices of the training rows that the bias kept, and the run's seed,
and returns the `Observed` sample. `werm.data.supervision` explains how to add one.
"""

from dataclasses import replace
from typing import Literal

import numpy as np
from pydantic import NonNegativeInt, PositiveInt

from werm.data.dataset import Dataset
from werm.data.simulation.mechanisms import Mechanism, order_positives
from werm.data.supervision import reveal
from werm.errors import WermError
from werm.preprocessing.labels.meaning import NEGATIVE, POSITIVE
from werm.risk.observed import Mixture, Observed
from werm.utils.random import create_generator
from werm.utils.types import OpenProportion, Proportion

# Between the training split's and the target's class proportions. MNIST's is 0.02.
_MAX_TOTAL_VARIATION = 0.05


def simulate_full_labels(
    dataset: Dataset, rows: np.ndarray, seed: int, *, size: PositiveInt | None = None
) -> Observed:
    """Label every row or, with `size`, a random sample of that many rows."""
    return reveal(
        dataset, rows if size is None else _take_rows(_shuffle_rows(rows, seed), size, "size")
    )


def simulate_semi_supervised(
    dataset: Dataset, rows: np.ndarray, seed: int, *, per_class: PositiveInt
) -> Observed:
    """Label `per_class` random rows of each class. All rows form the unlabelled sample."""
    if not dataset.classes:
        raise WermError("supervision=semi needs classes, and this data set's target is a number.")
    rows = _shuffle_rows(rows, seed)
    labels = dataset.train.labels[rows]
    labelled = [
        _take_rows(rows[labels == label], per_class, "per_class")
        for label in range(len(dataset.classes))
    ]
    return _reveal_by_label(dataset, np.concatenate(labelled), rows)


def simulate_target_sample(
    dataset: Dataset, rows: np.ndarray, seed: int, *, size: PositiveInt
) -> Observed:
    """Draw `size` unlabelled rows from the unbiased training split, and label the other `rows`."""
    labels, target = dataset.train.labels, dataset.class_shares
    if dataset.classes:
        proportions = np.bincount(labels, minlength=len(target)) / len(labels)
        if np.abs(proportions - target).sum() / 2 > _MAX_TOTAL_VARIATION:
            raise WermError(
                "supervision=target_sample draws from the training split, whose class proportions "
                "differ from the target's. Use supervision=full with estimator=class."
            )
    sample = _take_rows(_shuffle_rows(np.arange(len(labels)), seed), size, "size")
    return reveal(dataset, np.setdiff1d(rows, sample), sample)


def simulate_pu_labels(
    dataset: Dataset,
    rows: np.ndarray,
    seed: int,
    *,
    positives: PositiveInt | None = None,
    label_frequency: OpenProportion | None = None,
    mechanism: Mechanism = "scar",
    unlabelled: PositiveInt | None = None,
    negatives: NonNegativeInt | Literal["matched"] = 0,
    disjoint: bool = False,
    strata: bool = False,
) -> Observed:
    """Label some of the positives, and draw an unlabelled sample.

    Args:
        positives: the number of labelled positives.
        label_frequency: the proportion of the positives that are labelled, in place of `positives`.
        mechanism: how they are selected, as in `order_positives`.
        unlabelled: the size of the unlabelled sample; by default all rows.
        negatives: the number of labelled negatives, for a PN baseline. `matched` is
            ((1 − π)/2π)²·positives, at which PN's and PU's error bounds agree (Niu et al. 2016).
        disjoint: whether the unlabelled sample excludes the labelled positives, or includes them.
        strata: whether the strata of the unlabelled rows are observed.
    """
    _require_two_classes(dataset)
    if (positives is None) == (label_frequency is None):
        raise WermError(
            "Set either supervision.positives or supervision.label_frequency. They are "
            f"{positives} and {label_frequency}."
        )
    labels, rows = dataset.train.labels, _shuffle_rows(rows, seed)
    sample = rows if disjoint else _take_rows(rows, unlabelled, "unlabelled")
    candidates = order_positives(dataset, sample[labels[sample] == POSITIVE], mechanism, seed)
    positives = positives or max(1, round((label_frequency or 0) * len(candidates)))
    positive_rows = _take_rows(candidates, positives, "positives")
    if disjoint:
        # Reshuffled: in the same order, the first remaining rows would all be negative.
        others = create_generator(seed, "unlabelled").permutation(np.setdiff1d(rows, positive_rows))
        sample = _take_rows(others, unlabelled, "unlabelled")
    if negatives == "matched":
        if np.isnan(prior := dataset.class_shares[POSITIVE]):
            raise WermError("supervision.negatives=matched needs a known prior. Give a number.")
        negatives = max(1, round(((1 - prior) / (2 * prior)) ** 2 * positives))
    negative_rows = _take_rows(rows[labels[rows] == NEGATIVE], negatives, "negatives")
    observed = _reveal_by_label(dataset, np.concatenate([positive_rows, negative_rows]), sample)
    if not strata:
        return observed
    if not np.intersect1d(*(dataset.train.strata[labels == label] for label in (0, 1))).size:
        raise WermError(
            "No stratum holds both classes, so supervision.strata would reveal the labels. Merge "
            "strata, such as dataset.strata=[[0,1,2],[3,4,5],[6,7,8,9]]."
        )
    return replace(observed, unlabelled_strata=dataset.train.strata[observed.unlabelled])


def simulate_two_mixtures(
    dataset: Dataset,
    rows: np.ndarray,
    seed: int,
    *,
    priors: tuple[Proportion, Proportion],
    size: PositiveInt | None = None,
) -> Observed:
    """Draw two independent unlabelled samples, for UU learning.

    Args:
        priors: the proportion of positives in each sample.
        size: the number of rows in each; by default half of `rows`, or as many as `priors` allow.
    """
    class_rows = _split_by_binary_label(dataset, rows)
    max_size = min(
        int(len(candidates) / proportion)
        for prior in priors
        for candidates, proportion in zip(class_rows, (1 - prior, prior), strict=True)
        if proportion
    )
    if size and size > max_size:
        raise WermError(f"supervision.size is {size:,}, and these priors allow only {max_size:,}.")
    size = size or min(max_size, len(rows) // 2)
    mixtures = []
    for index, prior in enumerate(priors):
        positive_count = round(size * prior)
        drawn = [
            _shuffle_rows(class_rows[label], seed, index, label)[:count]
            for label, count in enumerate([size - positive_count, positive_count])
        ]
        mixtures.append(Mixture(np.sort(np.concatenate(drawn)), positive_count / size))
    return replace(reveal(dataset), mixtures=tuple(mixtures))


def simulate_similar_pairs(
    dataset: Dataset,
    rows: np.ndarray,
    seed: int,
    *,
    pairs: PositiveInt,
    unlabelled: PositiveInt | None = None,
) -> Observed:
    """Draw random pairs of rows conditioned on having the same class, for SU learning.

    Args:
        pairs: the number of pairs.
        unlabelled: the size of the unlabelled sample; by default all rows.
    """
    class_rows, generator = _split_by_binary_label(dataset, rows), create_generator(seed, "pairs")
    squared_sizes = np.square([len(candidates) for candidates in class_rows], dtype=float)
    counts = generator.multinomial(pairs, squared_sizes / squared_sizes.sum())
    drawn = [
        generator.choice(candidates, (count, 2))
        for candidates, count in zip(class_rows, counts, strict=True)
    ]
    sample = _take_rows(_shuffle_rows(rows, seed), unlabelled, "unlabelled")
    similar = generator.permutation(np.concatenate(drawn))
    return replace(reveal(dataset, unlabelled=sample), similar=similar)


def simulate_complementary_labels(dataset: Dataset, rows: np.ndarray, seed: int) -> Observed:
    """Label each row with a class that it does not belong to, drawn uniformly."""
    if (class_count := len(dataset.classes)) < 2:
        raise WermError("Complementary labels need classes, and this target is a number.")
    labels = dataset.train.labels
    offsets = create_generator(seed, "complementary").integers(1, class_count, len(labels))
    complementary = ((labels + offsets) % class_count)[rows]
    rows_by_class = tuple(rows[complementary == label] for label in range(class_count))
    return replace(reveal(dataset), complementary=rows_by_class)


def _reveal_by_label(dataset: Dataset, labelled: np.ndarray, unlabelled: np.ndarray) -> Observed:
    """Reveal a sample in which the number of labelled rows of each class was fixed."""
    if dataset.train.follow_up:
        raise WermError(
            "This supervision chooses rows by their label, and this data set's labels are "
            "censored. Use supervision=full."
        )
    return replace(reveal(dataset, labelled, unlabelled), drawn_by_label=True)


def _require_two_classes(dataset: Dataset) -> None:
    if len(dataset.classes) != 2:
        raise WermError(
            f"This supervision is for two classes, and the data set has {len(dataset.classes)}. "
            "Use one such as dataset=digits_even_odd, or list classes in dataset.positive."
        )


def _split_by_binary_label(dataset: Dataset, rows: np.ndarray) -> list[np.ndarray]:
    _require_two_classes(dataset)
    return [rows[dataset.train.labels[rows] == label] for label in (NEGATIVE, POSITIVE)]


def _shuffle_rows(rows: np.ndarray, seed: int, *counters: int) -> np.ndarray:
    return create_generator(seed, "supervision", *counters).permutation(rows)


def _take_rows(rows: np.ndarray, count: int | None, key: str) -> np.ndarray:
    """Return the first `count` rows, or all for None. `supervision.<key>` supplied `count`."""
    if count is not None and count > len(rows):
        raise WermError(
            f"supervision.{key} is {count:,}, and there are only {len(rows):,} such rows to draw "
            "from. Ask for fewer."
        )
    return rows[:count]
