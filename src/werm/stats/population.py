"""A target population that is given as margins or as a sample, matched to the rows of a split."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

import numpy as np
import pandas as pd

from werm.stats.design_matrix import Margin
from werm.stats.raking import fit_calibration, parse_bounds
from werm.utils.io import compute_fingerprint

# The minimum and maximum ratio of a calibrated weight to its given weight.
Bounds = Sequence[float] | None


class Population(ABC):
    """Computes the weights with which any subset of a split's rows represents the target.

    Attributes:
        is_sample: Whether the target is given as rows.
    """

    is_sample: ClassVar[bool]

    def __init__(self, row_count: int, bounds: Bounds) -> None:
        parse_bounds(bounds)
        self._row_count, self._bounds = row_count, bounds
        self._cached_key, self._cached_weights = "", np.zeros(0)

    @property
    @abstractmethod
    def margins(self) -> list[Margin]:
        """The variables whose balance is reported, with a value for each row of the split."""

    def compute_weights(self, rows: np.ndarray, base_weight: np.ndarray | None) -> np.ndarray:
        """Calibrate the `base_weight` of `rows`, both of shape (n,).

        Returns:
            A weight for each row of the split. Those of `rows` have mean 1, and the others are 0.
        """
        # The estimator and the evaluation set of every run in a sweep need the same weights.
        if (key := compute_fingerprint(rows, base_weight)) != self._cached_key:
            weights = np.zeros(self._row_count)
            weights[rows] = self._fit_weights(rows, base_weight)
            self._cached_key, self._cached_weights = key, weights
        return self._cached_weights

    @abstractmethod
    def _fit_weights(self, rows: np.ndarray, base_weight: np.ndarray | None) -> np.ndarray: ...


class MarginPopulation(Population):
    """A population with known margins, to which the `calibrated` variables are raked.

    The `others` are only reported.
    """

    is_sample = False

    def __init__(
        self, calibrated: Sequence[Margin], bounds: Bounds = None, others: Sequence[Margin] = ()
    ) -> None:
        super().__init__(len(calibrated[0].values), bounds)
        self._calibrated, self._others = calibrated, others

    @property
    def margins(self) -> list[Margin]:
        return [*self._calibrated, *self._others]

    def _fit_weights(self, rows: np.ndarray, base_weight: np.ndarray | None) -> np.ndarray:
        margins = [margin.select_rows(rows) for margin in self._calibrated]
        return fit_calibration(margins, base_weight, self._bounds).weights


class SampledPopulation(Population):
    """A population with a sample `target_frame`, which has the columns of the split's `frame`."""

    is_sample = True

    def __init__(self, frame: pd.DataFrame, target_frame: pd.DataFrame, bounds: Bounds) -> None:
        super().__init__(len(frame), bounds)
        self._frame, self._target_frame = frame, target_frame

    @cached_property
    def margins(self) -> list[Margin]:
        from werm.stats.sample_margins import match_target_sample

        return match_target_sample(self._frame, self._target_frame)

    def _fit_weights(self, rows: np.ndarray, base_weight: np.ndarray | None) -> np.ndarray:
        from werm.stats.reweighter import Reweighter  # scikit-learn is slow to load

        reweighter = Reweighter(self._bounds)
        return reweighter.fit(self._frame.iloc[rows], self._target_frame, base_weight).weights_
