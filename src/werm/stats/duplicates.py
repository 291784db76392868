"""Grouping of duplicate and near-duplicate rows, for data without an entity key.

A row has near-duplicates if the sorted distances to its neighbours have a gap. They leak only if
they share its label more often than the neighbours beyond the gap do. Both are tested on a sample
of rows, so that independent rows cost one small search and are never grouped.
"""

from math import isqrt

import numpy as np
import pandas as pd
from xxhash import xxh3_64_intdigest

from werm.preprocessing.grouping import find_components
from werm.preprocessing.keys import MIN_ENTITY_COUNT, are_groups_classes
from werm.utils.random import create_generator

# A larger set of equal rows is a common combination of categories, not a duplicated record.
_MAX_DUPLICATE_COUNT = 20
_MAX_DIMENSIONS = 32
_MAX_NEIGHBOURS = 128
_MIN_GROUP_COUNT = 20
_MIN_PROBES, _MAX_PROBES, _PROBE_BUDGET = 96, 192, 2_000_000
_MIN_GAP_RATIO = 1.5
_MIN_Z_SCORE, _MIN_EXCESS_AGREEMENT = 3.5, 0.1
_LINKS_PER_ROW = 8
_BLOCK_CELLS = 2_000_000


def group_equal_rows(features: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return an id for each of `rows`, shared by small sets of rows with equal `features`."""
    flat = np.ascontiguousarray(features).reshape(len(features), -1)
    ids = pd.factorize(np.array([xxh3_64_intdigest(row) for row in flat], np.uint64)[rows])[0]
    sizes, max_size = np.bincount(ids), min(_MAX_DUPLICATE_COUNT, max(2, len(ids) // 100))
    return np.where(sizes[ids] <= max_size, ids, len(sizes) + np.arange(len(ids)))


def group_near_duplicates(
    features: np.ndarray, rows: np.ndarray, labels: np.ndarray
) -> np.ndarray | None:
    """Group near-duplicate rows, if they would leak their labels across folds.

    Args:
        features: The features of a whole split, shape (split rows, ...).
        rows: The indices of the rows to group, shape (rows,).
        labels: The class index of each of `rows`.

    Returns:
        A group id for each of `rows`, or None if no near-duplicates leak their labels.
    """
    rng = create_generator(0, "near duplicates")
    features = features.reshape(len(features), -1)
    max_group_size = len(rows) // _MIN_GROUP_COUNT
    if max_group_size < 2:
        return None
    if _has_coincidental_duplicates(features[rng.choice(rows, 256)], len(rows)):
        return None
    points = _project_rows(features, rows, rng)
    radius = _estimate_radius(points, labels, min(max_group_size, _MAX_NEIGHBOURS), rng)
    if radius is None:
        return None

    from scipy.spatial import KDTree  # slow to import, and rarely needed

    # Exact duplicates would use up each other's links.
    points, inverse = np.unique(points, axis=0, return_inverse=True)
    _, neighbours = KDTree(points).query(points, _LINKS_PER_ROW, eps=1, distance_upper_bound=radius)
    first, rank = np.nonzero(neighbours < len(points))
    components = find_components(len(points), first, neighbours[first, rank])[inverse]
    # A larger component is a dense region of the feature space, not an entity.
    is_entity = np.bincount(components)[components] <= max_group_size
    group_ids = np.where(is_entity, components, len(rows) + np.arange(len(rows)))
    group_ids = np.unique(group_ids, return_inverse=True)[1]
    sizes = np.bincount(group_ids)
    sizes = sizes[sizes > 1]
    # A few isolated clusters are a rare class. This compares their effective number.
    has_few_groups = sizes.sum() ** 2 <= MIN_ENTITY_COUNT * (sizes**2).sum()
    return None if has_few_groups or are_groups_classes(group_ids, labels) else group_ids


def _has_coincidental_duplicates(sample: np.ndarray, row_count: int) -> bool:
    """Return whether the non-binary columns are so few or coarse that independent rows coincide."""
    is_tie = np.diff(np.sort(sample, axis=0), axis=0) == 0
    is_tie = is_tie[:, (~is_tie).sum(0) > 1]
    if is_tie.shape[1] < 3:
        return True
    # With v equally frequent values, two rows agree in a column with probability 1 / v.
    return bool(np.log((~is_tie).sum(0) + 1).sum() < np.log(10 * row_count))


def _project_rows(features: np.ndarray, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return centred float32 points, by a random projection if there are many columns."""
    width = features.shape[1]
    if width <= _MAX_DIMENSIONS:
        points = features[rows].astype(np.float32, copy=False)
    else:
        axes = rng.standard_normal((width, _MAX_DIMENSIONS), np.float32)
        blocks = np.array_split(rows, 1 + len(rows) * width // _BLOCK_CELLS)
        points = np.vstack(
            [features[block].astype(np.float32, copy=False) @ axes for block in blocks]
        )
    points -= points.mean(0)
    return points


def _estimate_radius(
    points: np.ndarray, labels: np.ndarray, neighbour_count: int, rng: np.random.Generator
) -> float | None:
    """Return a distance within the typical gap, or None if no gap separates the labels."""
    # Classes are sampled equally, since a rare class carries most of the information.
    priorities = rng.exponential(size=len(labels)) * np.bincount(labels)[labels]
    count = min(np.clip(_PROBE_BUDGET // len(points), _MIN_PROBES, _MAX_PROBES), len(points))
    probes = np.argpartition(priorities, count - 1)[:count]
    neighbours, distances = _find_neighbours(points, probes, neighbour_count)

    log_ratios = np.diff(np.log(distances + 1e-3 * distances.mean() + 1e-12), axis=1)
    # Among independent rows, a gap's probability falls exponentially with this product.
    strengths = log_ratios * np.arange(1, neighbour_count) * (log_ratios >= np.log(_MIN_GAP_RATIO))
    selected = np.flatnonzero(strengths.max(1) >= np.log(3))
    last_inside = strengths[selected].argmax(1)

    agrees = labels[neighbours[selected]] == labels[probes[selected], None]
    indices = np.arange(len(selected))
    excess = agrees.cumsum(1)[indices, last_inside] / (last_inside + 1)
    excess -= agrees[indices, last_inside + 1]
    threshold = max(_MIN_Z_SCORE * np.linalg.norm(excess), _MIN_EXCESS_AGREEMENT * len(excess))
    if excess.sum() <= threshold:
        return None
    inner, outer = distances[selected, last_inside], distances[selected, last_inside + 1]
    return float(np.median(np.maximum(np.sqrt(inner * outer), outer / 4)))


def _find_neighbours(
    points: np.ndarray, probes: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices and distances (probes, count) of the nearest other points, ascending."""
    half_norms, nearest = np.einsum("ij,ij->i", points, points) / 2, []
    stride = isqrt(len(points) // count)
    for block in np.array_split(probes, 1 + len(probes) // 16):
        scores = points[block] @ points.T
        np.subtract(half_norms, scores, out=scores)
        scores[np.arange(len(block)), block] = np.inf
        # The count-th smallest score of a subsample bounds the result, and avoids a full selection.
        bounds = np.partition(scores[:, ::stride], count - 1, axis=1)[:, count - 1]
        for row, bound in zip(scores, bounds, strict=True):
            candidates = np.flatnonzero(row <= bound)
            nearest.append(candidates[np.argpartition(row[candidates], count - 1)[:count]])
    neighbours = np.vstack(nearest)
    distances = np.linalg.norm(points[neighbours] - points[probes, None], axis=2)
    return np.take_along_axis(neighbours, distances.argsort(1), 1), np.sort(distances, axis=1)
