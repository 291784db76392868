"""The dependence between the rows of a split: shared entities and time order."""

from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from werm.utils.random import create_generator


@dataclass(frozen=True, kw_only=True, eq=False)
class Grouping:
    """The entity and the time of each row of a split. The default describes independent rows.

    Attributes:
        group_ids: Non-negative integers of shape (rows,), equal for the rows of one entity.
        times: Numbers of shape (rows,) that order the forward-in-time folds. NaN if unknown.
        key_columns: The columns that identify the entities and must not be features.
        notes: How the rows were grouped, as sentences for the user.
        is_detected: Whether `group_ids` were inferred from the data and not specified.
        allows_detection: False under `dataset.group=none`.
    """

    group_ids: np.ndarray | None = None
    times: np.ndarray | None = None
    key_columns: tuple[Hashable, ...] = ()
    notes: tuple[str, ...] = ()
    is_detected: bool = False
    allows_detection: bool = True

    def get_group_ids(self, rows: np.ndarray) -> np.ndarray | None:
        """Return the group ids at the indices `rows`, or None if the rows are independent."""
        return None if self.group_ids is None else self.group_ids[rows]

    def sample_independent_rows(self, rows: np.ndarray, seed: int) -> np.ndarray:
        """Return at most one of the indices `rows` from each group, sorted.

        A group that is smaller than the median row's group is kept with a probability proportional
        to its size, so that the sample represents rows and not groups.
        """
        if self.group_ids is None:
            return rows
        random = create_generator(seed, "independent rows")
        rows = random.permutation(rows)
        _, first, sizes = np.unique(self.group_ids[rows], return_index=True, return_counts=True)
        is_kept = random.random(len(sizes)) * np.median(sizes.repeat(sizes)) < sizes
        return np.sort(rows[first[is_kept]])


def find_components(node_count: int, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return each node's connected component in the graph with edges (first[i], second[i])."""
    # Imported lazily: every training run loads this module, and most have no groups.
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(len(first), bool), (first, second)), (node_count, node_count))
    return connected_components(graph, directed=False)[1]
