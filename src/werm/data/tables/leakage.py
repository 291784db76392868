"""Detect data leakage: rows that two tables have in common, and columns that reveal the label."""

from collections.abc import Hashable, Mapping

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.special import bdtrc

from werm.preprocessing.frames import factorize_levels, select_numbers

# With fewer rows in either group, a column can separate the groups by chance.
_MIN_ROW_COUNT = 10
# A level with fewer rows, such as one customer's, can hold only positives by chance.
_MIN_LEVEL_ROW_COUNT = 3
# With fewer distinct values, a legitimate feature can have the order of the labels.
_MIN_DISTINCT_COUNT = 20
_MIN_RANK_CORRELATION = 0.9999
# A leaking term occurs in this proportion of the positives, and so rarely in other rows that a
# vocabulary has none by chance. A few other rows may use the word in another sense.
_MIN_TERM_PROPORTION = 0.1
_MAX_TERM_P_VALUE = 1e-6
_MAX_OTHER_PROPORTION = 0.02


def find_duplicate_rows(sample: pd.DataFrame, other: pd.DataFrame) -> np.ndarray:
    """Find the rows of `other` that also occur in `sample`, which has the same columns.

    Returns:
        For each row of `other`, the index of the only equal row of `sample`, or -1. All are -1 if
        `sample` has so many duplicates of its own that coincidence explains the matches.
    """
    sample_hashes = pd.util.hash_pandas_object(sample, index=False)
    other_hashes = pd.util.hash_pandas_object(other, index=False)
    is_duplicated = sample_hashes.duplicated(keep=False).to_numpy()
    unique_rows = np.flatnonzero(~is_duplicated)
    matches = pd.Index(sample_hashes.to_numpy()[unique_rows]).get_indexer(other_hashes.to_numpy())
    indices = np.r_[unique_rows, -1][matches]
    max_coincidence_count = 2 + 5 * is_duplicated.mean() * len(other)
    if np.count_nonzero(indices >= 0) > max_coincidence_count:
        return indices
    return np.full(len(other), -1)


def find_leaking_columns(
    frame: pd.DataFrame,
    is_positive: np.ndarray,
    sparse: csr_array | None,
    sparse_indices: Mapping[Hashable, slice],
) -> list[Hashable]:
    """Return the columns in which most positive rows have a value or a term that others lack.

    Args:
        frame: typed feature columns.
        is_positive: a boolean mask of shape (rows,).
        sparse: the TF-IDF of the text columns, of shape (rows, terms), or None.
        sparse_indices: the range of each text column in `sparse`.
    """
    if (~is_positive).sum() < _MIN_ROW_COUNT:
        return []
    min_count = max(_MIN_ROW_COUNT, is_positive.sum() / 2)
    counts = {} if sparse is None else _count_separated_texts(sparse, sparse_indices, is_positive)
    return [
        name
        for name in frame
        if max(counts.get(name, 0), _count_separated(frame, name, is_positive)) >= min_count
    ]


def find_label_copies(frame: pd.DataFrame, labels: np.ndarray) -> list[Hashable]:
    """Return the numeric columns that are a monotonic function of real `labels`, up to rounding.

    Args:
        frame: typed feature columns.
        labels: shape (rows,), with NaN for a missing label.
    """
    names = []
    for name, column in frame.select_dtypes("number").items():
        pairs = pd.DataFrame({"value": column.to_numpy(), "label": labels}).dropna()
        if pairs.nunique().min() < _MIN_DISTINCT_COUNT:
            continue
        if abs(pairs.rank().corr().to_numpy()[0, 1]) >= _MIN_RANK_CORRELATION:
            names.append(name)
    return names


def _count_separated_texts(
    sparse: csr_array, sparse_indices: Mapping[Hashable, slice], is_positive: np.ndarray
) -> dict[Hashable, int]:
    """Return, for each text column, the number of positive rows that its terms separate.

    They have a term that other rows lack, or lack one that all others have, as in "not fraud".
    """
    positives = sparse[is_positive]
    counts, positive_counts = (matrix.count_nonzero(axis=0) for matrix in (sparse, positives))
    other_counts = counts - positive_counts
    is_exclusive = (
        (positive_counts >= _MIN_TERM_PROPORTION * is_positive.sum())
        & (other_counts <= _MAX_OTHER_PROPORTION * counts)
        & (bdtrc(positive_counts - 1, counts, is_positive.mean()) <= _MAX_TERM_P_VALUE)
    )
    is_universal = (other_counts == np.count_nonzero(~is_positive)) & (
        (counts / len(is_positive)) ** other_counts <= _MAX_TERM_P_VALUE
    )
    separated_counts = {}
    for name, indices in sparse_indices.items():
        has_term = positives[:, indices].astype(bool).astype(np.int32)
        lacks_universal = has_term @ is_universal[indices] < is_universal[indices].sum()
        is_separated = (has_term @ is_exclusive[indices] > 0) | lacks_universal
        separated_counts[name] = int(is_separated.sum())
    return separated_counts


def _count_separated(frame: pd.DataFrame, name: Hashable, is_positive: np.ndarray) -> int:
    """Return the number of positive rows that one column separates from all other rows."""
    if isinstance(frame[name].dtype, pd.CategoricalDtype):
        codes, levels = factorize_levels(frame[name])
        other_counts = np.bincount(codes[~is_positive], minlength=len(levels))
        others_are_blank = not any(levels[code] for code in np.flatnonzero(other_counts))
        is_common = np.bincount(codes) >= _MIN_LEVEL_ROW_COUNT
        is_exclusive = (other_counts == 0) & (is_common | others_are_blank)
        return int(is_exclusive[codes[is_positive]].sum())
    values = select_numbers(frame, [name])[:, 0]
    positives, others = values[is_positive], values[~is_positive]
    if np.isnan(others).all():
        return int((~np.isnan(positives)).sum())
    missing_count = 0 if np.isnan(others).any() else np.isnan(positives).sum()
    outside_count = ((positives < np.nanmin(others)) | (positives > np.nanmax(others))).sum()
    # A legitimate feature can put half of the positives outside the range of the other rows.
    return int(missing_count + (outside_count if outside_count >= 0.9 * len(positives) else 0))
