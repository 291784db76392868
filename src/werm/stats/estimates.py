"""Weighted means, with standard errors that account for calibration and for clusters."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy.special import expit, logit, stdtrit

from werm.errors import WermError
from werm.stats.design_matrix import DesignMatrix, Margin


class MeanEstimate(NamedTuple):
    """A population mean and its 95% confidence interval, which is NaN if the rows give none."""

    mean: float
    standard_error: float
    low: float
    high: float


def estimate_mean(
    values: np.ndarray,
    weights: np.ndarray,
    margins: Sequence[Margin],
    groups: np.ndarray | None = None,
    target_margins: Sequence[Margin] | None = None,
) -> MeanEstimate:
    """Estimate a mean, and its variance from the residuals of `values` on the margins' variables.

    Rows or clusters are taken as drawn with replacement, without a finite population correction.
    The interval of a proportion is computed on the logit scale, so that it lies within (0, 1).

    Args:
        values: The outcome, shape (rows,). The mean is that of the rows that are not NaN.
        weights: Weights that are calibrated to `margins`, shape (rows,).
        margins: The variables of the calibration.
        groups: Each row's cluster as an integer code, shape (rows,).
        target_margins: If the targets were counted on a sample, `margins` with that sample's rows.
            Their sampling variance is then added.

    Raises:
        WermError: If the margins fix each cluster's total weight, so that the variance would be 0.

    References:
        Deville and Särndal 1992, Calibration Estimators in Survey Sampling.
    """
    is_known = ~np.isnan(values)
    total = weights @ is_known
    mean = float(weights @ np.where(is_known, values, 0) / total)
    deviations = np.where(is_known, values - mean, 0)
    design = DesignMatrix(margins)
    coefficients = design.build_solver(weights)(design.compute_totals(weights * deviations))
    scores = weights * (deviations - design.multiply(coefficients)) / total

    row_count = unit_count = np.count_nonzero(weights)
    row_variance = scores @ scores
    if groups is not None:
        scores = np.bincount(groups, scores)
        unit_count = np.count_nonzero(np.bincount(groups, weights))
    parameter_count = 1 + sum(
        1 if margin.is_numeric else np.count_nonzero(margin.target) - 1 for margin in margins
    )
    degrees_of_freedom = min(unit_count - 1, row_count - parameter_count)
    if degrees_of_freedom < 1:
        return MeanEstimate(mean, math.nan, math.nan, math.nan)
    # An outcome that is itself a margin has residuals of the size of rounding errors.
    has_residuals = row_variance > 1e-12 * np.square(weights * deviations / total).sum() > 0
    if has_residuals and scores @ scores < 1e-12 * row_variance:
        raise WermError(
            "The margins fix the total weight of each cluster of --group, so the standard error "
            "would be 0. Omit --group if its values are strata, or do not weight on that column."
        )
    correction = unit_count / (unit_count - 1) * (row_count - 1) / (row_count - parameter_count)
    variance = correction * (scores @ scores)
    if target_margins:
        fitted = DesignMatrix(target_margins).multiply(coefficients) * (weights.sum() / total)
        variance += fitted.var(ddof=1) / len(fitted)
    standard_error = math.sqrt(variance)
    half_width = float(stdtrit(degrees_of_freedom, 0.975)) * standard_error
    if 0 < mean < 1 and np.isin(values[is_known], (0, 1)).all():
        low, high = expit(logit(mean) + np.array([-1, 1]) * half_width / (mean * (1 - mean)))
        return MeanEstimate(mean, standard_error, float(low), float(high))
    return MeanEstimate(mean, standard_error, mean - half_width, mean + half_width)
