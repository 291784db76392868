"""Calibration of weights to a population's margins (Deville and Särndal 1992).

The weights are w = d · F(Xλ), where d are the base weights and F is the link function. λ minimises
the convex function Σ d · ∫F(Xλ) − λᵀ · target, whose gradient is the error in the margins.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from werm.errors import WermError
from werm.stats.design_matrix import DesignMatrix, Margin
from werm.stats.proportions import compute_proportion_ratios
from werm.stats.weights import validate_weights
from werm.utils.messages import format_items

__all__ = ["Calibration", "InfeasibleMarginsError", "Margin", "fit_calibration"]

_MAX_ITERATIONS = 100
# Of a proportion relative to its target, and of a mean in standard deviations.
_TOLERANCE = 1e-8
_MIN_STEP_SIZE = 1e-10
_MIN_CHORD_GAIN = 30
_START_ROWS, _MAX_START = 30_000, 5


class InfeasibleMarginsError(WermError):
    """No weights were found that meet all margins."""


class Link(NamedTuple):
    """The function F, with F(0) = 1. It is logistic between two bounds, and exp without any."""

    low: float = 0.0
    high: float = math.inf

    def evaluate(self, scores: np.ndarray) -> np.ndarray:
        """Return F(scores)."""
        with np.errstate(over="ignore"):
            if self.high == math.inf:
                return self.low + (1 - self.low) * np.exp(scores) if self.low else np.exp(scores)
            return self.low + (self.high - self.low) / (1 + np.exp(-scores - self._offset))

    def differentiate(self, ratios: np.ndarray) -> np.ndarray:
        """Return F′ at the scores where F is `ratios`."""
        if self.high == math.inf:
            return ratios - self.low if self.low else ratios
        return (ratios - self.low) * (self.high - ratios).clip(0) / (self.high - self.low)

    def integrate(self, scores: np.ndarray, ratios: np.ndarray, weights: np.ndarray) -> float:
        """Return the weighted sum of F's antiderivative, given `ratios` = F(scores)."""
        linear_part = self.low * (weights @ scores) if self.low else 0
        if self.high == math.inf:
            return linear_part + weights @ ratios
        softplus = np.logaddexp(0, scores + self._offset)
        return linear_part + (self.high - self.low) * (weights @ softplus)

    def scale_offsets(self, log_ratios: Any) -> Any:
        """Return the scores at which log F is `log_ratios`, to first order."""
        return log_ratios / self.differentiate(np.array(1.0))

    @property
    def _offset(self) -> float:
        return math.log((1 - self.low) / (self.high - 1))


class Calibration(NamedTuple):
    """The result of `fit_calibration`.

    Attributes:
        weights: The calibrated weights, shape (rows,), with mean 1.
        coefficients: λ, for the columns of `DesignMatrix`.
        link: F.
    """

    weights: np.ndarray
    coefficients: np.ndarray
    link: Link

    def predict_ratios(self, margins: Sequence[Margin], offsets: Any = 0.0) -> np.ndarray:
        """Return w / d for any rows, given their values of the fitted margins and their offsets."""
        scores = DesignMatrix(margins).multiply(self.coefficients) + self.link.scale_offsets(
            offsets
        )
        return self.link.evaluate(scores) * _find_target_rows(margins)


def fit_calibration(
    margins: Sequence[Margin],
    base_weight: Any = None,
    bounds: Sequence[float] | None = None,
    offsets: np.ndarray | None = None,
) -> Calibration:
    """Find the weights closest to the base weights that meet every margin.

    Args:
        margins: The variables, each with the same rows.
        base_weight: The design weights d, shape (rows,). None gives equal ones.
        bounds: The minimum and maximum of w / d, with both w and d scaled to mean 1.
        offsets: The logarithm of a first estimate of w / d, such as a density ratio. Shape (rows,).

    Raises:
        WermError: If a level has no rows.
        InfeasibleMarginsError: If the margins conflict with each other, the rows or the bounds.
    """
    link, row_count = parse_bounds(bounds), len(margins[0].values)
    base = parse_base_weight(base_weight, row_count)
    first = margins[0]
    if len(margins) == 1 and not first.is_numeric and link == Link() and offsets is None:
        totals = np.bincount(first.values, None if base_weight is None else base, len(first.levels))
        ratios = compute_proportion_ratios(
            totals, first.target, first.levels, _get_noun(first), "sample"
        )
        coefficients = np.append(0, np.log(np.where(ratios > 0, ratios, 1)))
        return Calibration(base * ratios[first.values], coefficients, link)

    masses = base * (_find_target_rows(margins) / row_count)
    shape = [len(margin.levels) for margin in margins]
    has_few_cells = 2 * math.prod(shape) <= row_count and not any(m.is_numeric for m in margins)
    if offsets is None and has_few_cells:
        # Rows with equal levels get equal ratios, so the solver needs only the distinct cells.
        cells = np.zeros(row_count, np.min_scalar_type(math.prod(shape)))
        for margin in margins:
            cells *= len(margin.levels)
            cells += margin.values.astype(cells.dtype)
        cell_masses = np.bincount(cells, masses, math.prod(shape))
        used = np.flatnonzero(cell_masses)
        codes = np.unravel_index(used, shape)
        margins = [replace(m, values=values) for m, values in zip(margins, codes, strict=True)]
        coefficients, used_ratios = _calibrate(margins, cell_masses[used], link, None)
        cell_ratios = np.zeros(len(cell_masses))
        cell_ratios[used] = used_ratios
        return Calibration(base * cell_ratios.take(cells), coefficients, link)

    rows = slice(None) if masses.all() else np.flatnonzero(masses)
    margins = [margin.select_rows(rows) for margin in margins]
    offsets = None if offsets is None else link.scale_offsets(offsets[rows])
    coefficients, used_ratios = _calibrate(margins, masses[rows], link, offsets)
    weights = np.zeros(row_count)
    weights[rows] = base[rows] * used_ratios
    return Calibration(weights, coefficients, link)


def parse_bounds(bounds: Any) -> Link:
    """Validate (low, high), or None, and return the link function that keeps within them."""
    if bounds is None:
        return Link()
    try:
        low, high = map(float, bounds)
    except (TypeError, ValueError):
        low = high = math.nan
    if not 0 <= low < 1 < high:
        raise WermError(
            f"The bounds are {bounds!r}. They limit the ratio of a weight to its base weight, "
            "whose mean is 1: give two numbers with 0 ≤ low < 1 < high, such as 0.3 and 3."
        )
    return Link(low, high)


def parse_base_weight(base_weight: Any, row_count: int, name: str = "base_weight") -> np.ndarray:
    """Validate one weight for each row, and scale them to mean 1. None gives equal weights."""
    if base_weight is None:
        return np.ones(row_count)
    values = validate_weights(base_weight, name)
    if values.shape not in ((row_count,), (row_count, 1)):
        raise WermError(
            f"{name} has shape {values.shape}, and there are {row_count:,} rows. Give one weight "
            "for each row."
        )
    return values.ravel() / values.mean()


def _find_target_rows(margins: Sequence[Margin]) -> np.ndarray | bool:
    """Return the mask of the rows that have no level with a target of 0, or True for all rows."""
    mask: np.ndarray | bool = True
    for margin in margins:
        if not margin.is_numeric and not margin.target.all():
            mask &= (margin.target > 0)[margin.values]
    return mask


def _get_noun(margin: Margin) -> str:
    return f"{margin.name} level"


def _calibrate(
    margins: Sequence[Margin], masses: np.ndarray, link: Link, offsets: np.ndarray | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return λ and each row's ratio. `masses` are positive base weights, as parts of the sample."""
    design = DesignMatrix(margins)
    totals = design.compute_totals(masses)
    scales = np.where(design.target > 0, design.target, 1)
    for margin, columns in zip(margins, design.slices, strict=True):
        if margin.is_numeric:
            _check_mean(margin)
            scales[columns] = np.nanstd(margin.values) or abs(margin.target[0]) or 1
        else:
            _check_levels(margin, totals[columns], link)

    start = _find_start(margins, masses, link, offsets, scales)
    solution = _run_newton(design, masses, link, offsets, scales, start)
    if solution.has_converged:
        return solution.coefficients, solution.ratios

    errors = (design.compute_totals(masses * solution.ratios) - design.target) / np.where(
        design.target > 0, np.sqrt(scales), scales
    )
    if link != Link():
        unbounded = _run_newton(design, masses, Link(), offsets, scales)
        if unbounded.has_converged:
            raise InfeasibleMarginsError(
                f"No weights within the bounds {link.low:g} and {link.high:g} meet all margins. "
                f"The largest errors are at {_format_columns(margins, errors)}. Without bounds, "
                f"the ratios to the base weights range from {unbounded.ratios.min():.3g} to "
                f"{unbounded.ratios.max():.3g}. Widen the bounds, or merge levels."
            )
    # The part of the target that no weights, even negative ones, can reach.
    reachable = design.multiply(design.build_solver(masses)(design.target))
    conflicts = (design.compute_totals(masses * reachable) - design.target) / scales
    if np.abs(conflicts).max() > 100 * _TOLERANCE:
        raise InfeasibleMarginsError(
            f"The margins contradict each other at {_format_columns(margins, conflicts)}: in the "
            "sample, some of these levels determine the others, and their targets disagree. "
            "Correct the targets, merge levels, or omit one of the variables."
        )
    raise InfeasibleMarginsError(
        f"The calibration did not converge. The largest errors are at "
        f"{_format_columns(margins, errors)}. The sample probably lacks the combinations of levels "
        "that these targets need. Merge levels, or omit one of the variables."
    )


def _check_mean(margin: Margin) -> None:
    low, high = (f.reduce(margin.values, initial=np.nan) for f in (np.fmin, np.fmax))
    (mean,) = margin.target
    if not (low < mean < high or (low == high and math.isclose(low, mean))):
        raise InfeasibleMarginsError(
            f"The target mean of {margin.name} is {mean:g}, and the sample's values range from "
            f"{low:g} to {high:g}, so no positive weights can reach it. Check the units."
        )


def _check_levels(margin: Margin, totals: np.ndarray, link: Link) -> None:
    """Raise if a level is empty, or needs a mean ratio outside the bounds."""
    compute_proportion_ratios(totals, margin.target, margin.levels, _get_noun(margin), "sample")
    if link == Link():
        return
    ratios = margin.target / np.where(totals > 0, totals, np.nan)
    if len(indices := np.flatnonzero((ratios <= link.low) | (ratios >= link.high))):
        levels = format_items(f"{margin.levels[i]!r} ({ratios[i]:.3g})" for i in indices)
        raise InfeasibleMarginsError(
            f"The bounds {link.low:g} and {link.high:g} are infeasible for {margin.name}: the "
            f"ratio of the target's proportion to the sample's is not between them for {levels}. "
            "Widen the bounds, or merge levels."
        )


class _Solution(NamedTuple):
    coefficients: np.ndarray
    ratios: np.ndarray
    has_converged: bool


def _find_start(
    margins: Sequence[Margin],
    masses: np.ndarray,
    link: Link,
    offsets: np.ndarray | None,
    scales: np.ndarray,
) -> np.ndarray | None:
    """Return the solution for a subsample of many rows, which saves most passes over all rows."""
    if len(masses) < 4 * _START_ROWS:
        return None
    rows = slice(None, None, len(masses) // _START_ROWS)
    design = DesignMatrix([margin.select_rows(rows) for margin in margins])
    sample_masses = masses[rows] * (masses.sum() / masses[rows].sum())
    sample_offsets = None if offsets is None else offsets[rows]
    solution = _run_newton(design, sample_masses, link, sample_offsets, scales)
    # A subsample that barely meets the margins has extreme coefficients.
    is_usable = solution.has_converged and np.abs(solution.coefficients).max() < _MAX_START
    return solution.coefficients if is_usable else None


def _run_newton(
    design: DesignMatrix,
    masses: np.ndarray,
    link: Link,
    offsets: np.ndarray | None,
    scales: np.ndarray,
    start: np.ndarray | None = None,
) -> _Solution:
    """Run Newton's method with step halving. Without convergence, return the closest iterate."""
    coefficients = np.zeros(len(design.target)) if start is None else start
    scores = design.multiply(coefficients)
    if offsets is not None:
        scores += offsets
    ratios = link.evaluate(scores)
    objective = link.integrate(scores, ratios, masses) - coefficients @ design.target
    best, min_error = _Solution(coefficients, ratios, False), math.inf
    for iteration in range(_MAX_ITERATIONS):
        gradient = design.compute_totals(masses * ratios) - design.target
        error = np.abs(gradient / scales).max()
        if error < _TOLERANCE:
            return _Solution(coefficients, ratios, True)
        # The Hessian is kept while its steps reduce the error quickly.
        if iteration == 0 or error > min_error / _MIN_CHORD_GAIN:
            solve = design.build_solver(masses * link.differentiate(ratios))
        if error < min_error:
            best, min_error = _Solution(coefficients, ratios, False), error
        step, step_size = -solve(gradient), 1.0
        while True:
            new_scores = design.multiply(step_size * step)
            new_scores += scores
            new_coefficients = coefficients + step_size * step
            ratios = link.evaluate(new_scores)
            value = link.integrate(new_scores, ratios, masses) - new_coefficients @ design.target
            # The constant allows for rounding, which exceeds the decrease near the minimum.
            if value <= objective + 1e-4 * step_size * (gradient @ step) + 1e-12:
                break
            if (step_size := step_size / 2) < _MIN_STEP_SIZE:
                return best
        coefficients, scores, objective = new_coefficients, new_scores, value
        # Feasible margins bound the minimum from below, far above this value.
        if objective < -1e3:
            break
    return best


def _format_columns(margins: Sequence[Margin], errors: np.ndarray) -> str:
    """Name the levels with the largest errors, which are in the order of `DesignMatrix`."""
    names = [
        f"the mean of {margin.name} (target {target:g})"
        if margin.is_numeric
        else f"{margin.name} {level!r} (target {target:.2%})"
        for margin in margins
        for level, target in zip(margin.levels, margin.target, strict=True)
    ]
    sizes = np.abs(errors[1:])
    largest = np.argsort(-sizes, kind="stable")[:4]
    return ", ".join(names[index] for index in largest if sizes[index] >= sizes.max() / 10)
