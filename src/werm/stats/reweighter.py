"""Weights from a sample of the target: a density ratio, calibrated to that sample's margins."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import logsumexp
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from werm.errors import WermError
from werm.preprocessing.levels import UNSEEN
from werm.preprocessing.samples import require_min_rows
from werm.preprocessing.validation import read_column, read_data_frame, warn_caller
from werm.stats.density_ratio import MIN_SAMPLE_ROWS, Projection, check_overlap
from werm.stats.design_matrix import Margin
from werm.stats.discriminator import fit_discriminator
from werm.stats.raking import (
    InfeasibleMarginsError,
    fit_calibration,
    parse_base_weight,
    parse_bounds,
)
from werm.stats.sample_margins import (
    MISSING_LEVEL,
    MarginCoder,
    ParsedRows,
    fit_coder,
    fit_coders,
    parse_rows,
    parse_samples,
)
from werm.stats.sampling import sample_indices
from werm.stats.target_sample import validate_target_sample
from werm.stats.weights import effective_sample_size, validate_weights
from werm.utils.messages import format_items
from werm.utils.random import create_generator
from werm.utils.resources import use_single_thread

_MAX_FIT_ROWS = 20_000  # of each sample
_CHUNK_ROWS = 8192
# The part of the target that may have levels without rows, which are then ignored.
_MAX_ABSENT_PROPORTION = 0.05
_MIN_LEVEL_ROWS = 10
_MAX_BIN_COUNT, _MIN_ROWS_PER_BIN = 10, 50
_MAX_CODE_COUNT = 12


class Reweighter(BaseEstimator):
    """Weights that make a sample resemble an unlabelled sample of the target population.

    The density ratio of `density_ratio_weights` corrects interactions and nonlinear shifts. It is
    then calibrated, so that each level's proportion and each numeric column's mean equal the
    target's. With enough rows, the quantiles of numeric columns are matched too.

    Args:
        bounds: (low, high), which limit the ratio of each weight to its base weight, as in
            `calibrate_weights`.
        seed: The seed of the subsamples.
        case_sensitive: Whether levels that differ in letter case are distinct. None merges only
            rare spellings.

    Attributes:
        weights_: The weights of the rows of `fit`, shape (rows,), with mean 1.
        uncovered_proportion_: The proportion of target rows outside the sample's support.
    """

    def __init__(
        self,
        bounds: Sequence[float] | None = None,
        seed: int = 0,
        case_sensitive: bool | None = None,
    ) -> None:
        self.bounds = bounds
        self.seed = seed
        self.case_sensitive = case_sensitive

    def fit(self, X: Any, X_target: Any, base_weight: Any = None) -> Self:
        """Fit the weights.

        Args:
            X: The sample, as a data frame or an array of shape (rows, columns). Columns can be
                numeric or categorical, and can have missing values.
            X_target: Rows of the target population, with the same columns.
            base_weight: Design weights at any scale, shape (rows,). `weights_` includes them.

        Raises:
            WermError: If the samples do not overlap, over 5% of the target has levels that the
                sample lacks, no weights within `bounds` meet the margins, or `X_target` is a table
                of counts or has unequal values in a column named as the series `base_weight`.
        """
        parse_bounds(self.bounds)
        frame, target_frame = read_data_frame(X, "X"), read_data_frame(X_target, "X_target")
        weight_columns = [getattr(base_weight, "name", None)]
        if not isinstance(frame.columns, pd.RangeIndex):
            validate_target_sample(target_frame, frame.columns, weight_columns, "X_target")
        row_counts = {"sample rows": len(frame), "target rows": len(target_frame)}
        require_min_rows(row_counts, MIN_SAMPLE_ROWS)
        base = parse_base_weight(base_weight, len(frame))
        self._base_scale = 1.0 if base_weight is None else np.asarray(base_weight, float).mean()
        self._has_base_weight = base_weight is not None
        self._encoder, source, target = parse_samples(frame, target_frame, self.case_sensitive)
        weighted_source = source if base.all() else source.select_rows(base > 0)
        self._ranges = [f.reduce(weighted_source.numbers) for f in (np.fmin, np.fmax)]
        coders = fit_coders(self._encoder, target)
        coders = [_ignore_absent_levels(coder, weighted_source) for coder in coders]
        coders = [_ignore_missing(coder, weighted_source, warn=True) for coder in coders]

        self._fit_density_ratio(source, target, base)
        log_ratios = self._predict_log_ratios(source)
        self._log_scale = logsumexp(log_ratios, b=base / len(base))
        log_ratios -= self._log_scale

        size = min(effective_sample_size(base * np.exp(log_ratios)), len(target_frame))
        for self._coders in _generate_coders(coders, weighted_source, target, size):
            margins = [coder.encode_rows(source) for coder in self._coders]
            try:
                calibration = fit_calibration(margins, base, self.bounds, log_ratios)
            except InfeasibleMarginsError as error:
                failure = error
            else:
                self.weights_, self._calibration = calibration.weights, calibration
                return self
        raise failure

    def predict(self, X: Any, base_weight: Any = None) -> np.ndarray:
        """Return the weights of new rows from the sample's population, shape (rows,).

        A row's weight does not depend on the other rows. The rows of `fit` get `weights_`. A
        number outside the range of those rows is clipped to it, with a warning.

        Args:
            X: Rows with the columns of `fit`.
            base_weight: Their design weights, at the scale of those of `fit`, if it had any.
        """
        check_is_fitted(self)
        if (base_weight is not None) != self._has_base_weight:
            raise WermError("Give base_weight to both fit and predict, or to neither.")
        rows = self._parse_rows(X)
        if not len(rows.numbers):
            return np.zeros(0)
        self._clip_numbers(rows.numbers)
        margins = [coder.encode_rows(rows) for coder in self._coders]
        log_ratios = self._predict_log_ratios(rows) - self._log_scale
        ratios = self._calibration.predict_ratios(margins, log_ratios)
        if base_weight is None:
            return ratios
        # The rows can all have the weight 0, which is invalid in `fit`.
        values = np.append(read_column(base_weight, "base_weight", "weight"), 1)
        if len(values) - 1 != len(ratios):
            raise WermError(f"X has {len(ratios):,} rows. Give a base_weight for each.")
        return ratios * validate_weights(values, "base_weight")[:-1] / self._base_scale

    def encode_margins(self, X: Any) -> list[Margin]:
        """Return the margins that the weights meet, with the values of the rows `X`."""
        rows = self._parse_rows(X)
        return [coder.encode_rows(rows) for coder in self._coders]

    def _clip_numbers(self, numbers: np.ndarray) -> None:
        """Clip in place, since the weights would grow exponentially outside the fitted ranges."""
        columns = zip(self._encoder.numeric_columns, numbers.T, *self._ranges, strict=True)
        for name, values, low, high in columns:
            if count := np.count_nonzero((values < low) | (values > high)):
                subject = f"{name} is outside its range in fit in {count:,} of the rows"
                warn_caller([f"{subject}, and is clipped to that range for their weights."])
                values.clip(low, high, out=values)

    def _parse_rows(self, X: Any) -> ParsedRows:
        frame = read_data_frame(X, "X")
        rows = parse_rows(self._encoder, frame)
        for name, codes in zip(self._encoder.levels, rows.codes, strict=True):
            if len(positions := np.flatnonzero(codes == UNSEEN)):
                raise WermError(
                    f"{name} has a level that neither sample of fit had, at position "
                    f"{format_items(positions)}, so its weight is unknown. Correct or drop it."
                )
        return rows

    @use_single_thread()
    def _fit_density_ratio(self, source: ParsedRows, target: ParsedRows, base: np.ndarray) -> None:
        rng = create_generator(self.seed, "density ratio")
        rows = np.flatnonzero(base)
        rows = rows[sample_indices(len(rows), _MAX_FIT_ROWS, rng)]
        target_rows = sample_indices(len(target.numbers), _MAX_FIT_ROWS, rng)
        coding = self._encoder.coding
        samples = [coding(*source.select_rows(rows)), coding(*target.select_rows(target_rows))]
        self._projection = Projection.fit(np.vstack(samples), coding.numeric_width)
        source_points, target_points = map(self._projection.project, samples)
        self._discriminator, *log_ratios = fit_discriminator(
            source_points, target_points, rng, base[rows]
        )
        self.uncovered_proportion_ = check_overlap(*log_ratios)

    @use_single_thread()
    def _predict_log_ratios(self, rows: ParsedRows) -> np.ndarray:
        log_ratios = np.empty(len(rows.numbers))
        for start in range(0, len(log_ratios), _CHUNK_ROWS):
            chunk = slice(start, start + _CHUNK_ROWS)
            points = self._projection.project(self._encoder.coding(*rows.select_rows(chunk)))
            log_ratios[chunk] = self._discriminator.predict_log_ratios(points)
        return log_ratios


def _generate_coders(
    coders: list[MarginCoder], source: ParsedRows, target: ParsedRows, size: float
) -> Iterator[list[MarginCoder]]:
    """Yield sets of margins, from the most detailed to the coarsest.

    Args:
        coders: The levels and the means of the columns.
        size: The effective number of rows, which limits the number of bins.
    """
    means = [coder for coder in coders if coder.level_map is None and coder.edges is None]
    bin_count = min(_MAX_BIN_COUNT, int(size / _MIN_ROWS_PER_BIN / max(len(means), 1)))
    code_bins, quantile_bins = [], []
    for coder in means:
        columns = (rows.numbers[:, coder.column] for rows in (source, target))
        samples = [np.sort(values[~np.isnan(values)]) for values in columns]
        # A column with few values is often a coded category, whose mean says little.
        if len(values := np.unique(samples[1])) <= _MAX_CODE_COUNT:
            code_bins += _fit_bins(coder, target, samples, values, 1) if len(values) > 2 else []
        elif bin_count > 1:
            values = np.quantile(samples[1], np.arange(1, bin_count) / bin_count, method="lower")
            quantile_bins += _fit_bins(coder, target, samples, values, _MIN_LEVEL_ROWS)
    code_bins = [_ignore_missing(coder, source, warn=False) for coder in code_bins]
    quantile_bins = [_ignore_missing(coder, source, warn=False) for coder in quantile_bins]
    if quantile_bins:
        yield coders + code_bins + quantile_bins
    if code_bins:
        yield coders + code_bins
    yield coders
    yield [_merge_rare_levels(coder, source) for coder in coders]


def _fit_bins(
    coder: MarginCoder,
    target: ParsedRows,
    samples: list[np.ndarray],
    candidates: np.ndarray,
    min_row_count: int,
) -> list[MarginCoder]:
    """Split a numeric column into bins that both samples fill. Return no coder if it has one bin.

    Args:
        samples: The column's sorted values in the sample and in the target.
        candidates: The possible edges, in ascending order.
    """
    edges: list[float] = []
    sizes, previous_ranks = np.array(list(map(len, samples))), np.zeros(2, int)
    for edge in candidates:
        ranks = np.array([values.searchsorted(edge, "right") for values in samples])
        if min(*(ranks - previous_ranks), *(sizes - ranks)) >= min_row_count:
            edges.append(edge)
            previous_ranks = ranks
    if not edges:
        return []
    levels = [*(f"up to {edge:g}" for edge in edges), f"over {edges[-1]:g}", MISSING_LEVEL]
    return [fit_coder(coder.margin.name, levels, target, coder.column, edges=np.array(edges))]


def _ignore_missing(coder: MarginCoder, source: ParsedRows, *, warn: bool) -> MarginCoder:
    """Leave the target's few missing numbers out of a margin of bins, if the sample has none."""
    margin = coder.margin
    if coder.edges is None or not 0 < (proportion := margin.target[-1]) <= _MAX_ABSENT_PROPORTION:
        return coder
    if np.isnan(source.numbers[:, coder.column]).any():
        return coder
    if warn:
        subject = f"{margin.name} is missing in {proportion:.2%} of the target"
        warn_caller([f"{subject} and in no sample row, so only its known values are matched."])
    target = np.append(margin.target[:-1] / (1 - proportion), 0)
    return coder._replace(margin=replace(margin, target=target))


def _ignore_absent_levels(coder: MarginCoder, source: ParsedRows) -> MarginCoder:
    """Renormalise a margin over the levels that have sample rows, if the others are rare."""
    if coder.level_map is None:
        return coder
    margin = coder.encode_rows(source)
    is_absent = (margin.compute_statistics(None) == 0) & (margin.target > 0)
    if not 0 < (proportion := margin.target[is_absent].sum()) <= _MAX_ABSENT_PROPORTION:
        return coder
    names = format_items(repr(margin.levels[index]) for index in np.flatnonzero(is_absent))
    warn_caller(
        [
            f"The sample has no rows with the {margin.name} level {names} ({proportion:.2%} of the "
            "target), so only the relative proportions of the other levels are matched."
        ]
    )
    target = np.where(is_absent, 0, margin.target / (1 - proportion))
    return coder._replace(margin=replace(coder.margin, target=target))


def _merge_rare_levels(coder: MarginCoder, source: ParsedRows) -> MarginCoder:
    """Merge the levels that have few sample rows, if necessary with the rarest other level."""
    if coder.level_map is None:
        return coder
    margin = coder.encode_rows(source)
    counts = np.bincount(margin.values, minlength=len(margin.levels))
    is_merged = (counts < _MIN_LEVEL_ROWS) & (margin.target > 0)
    candidates = np.flatnonzero(~is_merged & (margin.target > 0))
    if not is_merged.any() or not counts[is_merged].all():
        return coder
    names = format_items(repr(margin.levels[index]) for index in np.flatnonzero(is_merged))
    if counts[is_merged].sum() < _MIN_LEVEL_ROWS and len(candidates):
        is_merged[candidates[counts[candidates].argmin()]] = True
    indices = np.where(is_merged, np.count_nonzero(~is_merged), np.cumsum(~is_merged) - 1)
    merged_name = format_items(margin.levels[index] for index in np.flatnonzero(is_merged))
    levels = [*(margin.levels[index] for index in np.flatnonzero(~is_merged)), merged_name]
    warn_caller(
        [
            f"The sample has fewer than {_MIN_LEVEL_ROWS} rows with the {margin.name} level "
            f"{names}, so only the sum of the proportions of {merged_name} is matched."
        ]
    )
    merged = replace(coder.margin, levels=levels, target=np.bincount(indices, margin.target))
    return coder._replace(margin=merged, level_map=indices[coder.level_map])
