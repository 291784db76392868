"""Solvers for a linear score g(x) = w·x + b, on NumPy arrays (du Plessis et al. 2014, 2015).

Each minimises a rewritten risk plus ½·λ·‖w‖², the same objective as gradient descent.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import scipy.linalg
import torch
from numpy.typing import ArrayLike

from werm.errors import WermError
from werm.risk import losses
from werm.risk.losses import Loss, Margin, SquaredError
from werm.risk.rewrite import Rewrite, compute_partial_risks
from werm.training.solvers.quadratic_program import Hinges, minimize_hinge_losses

# The maximum number of values (rows × features), and of features.
_CLOSED_FORM_LIMITS = 100_000_000, 5_000
_QUADRATIC_PROGRAM_LIMITS = 5_000_000, 2_000
_MAX_CCCP_ROUNDS = 100
_GRADIENT_DESCENT_HINT = "gradient descent with fit=default"


class Solution(NamedTuple):
    """A fitted score g(x) = coefficients·x + bias, which is positive for the positive class.

    Attributes:
        coefficients: (features,).
        bias: The intercept.
        objectives: The risk plus the penalty after each round. Only CCCP has several rounds.
    """

    coefficients: np.ndarray
    bias: float
    objectives: list[float]

    def scores(self, X: ArrayLike) -> np.ndarray:
        """Return g(x) for each row of `X` (rows, features)."""
        return np.asarray(X, float) @ self.coefficients + self.bias


@dataclass(frozen=True)
class _RowTerms:
    """A rewrite's terms, summed for each distinct row over its groups and the classes.

    Attributes:
        rows: The distinct rows.
        factor_sums: Σ factor for each of `rows`.
        target_sums: Σ factor·y for each of `rows`, where y is ±1 or the real target.
        targets: The targets of `Rewrite.compute_row_terms`, before summing.
        factors: Their factors.
    """

    rows: np.ndarray
    factor_sums: np.ndarray
    target_sums: np.ndarray
    targets: np.ndarray
    factors: np.ndarray

    @classmethod
    def from_rewrite(cls, rewrite: Rewrite) -> "_RowTerms":
        rows, inverse = np.unique(rewrite.rows, return_inverse=True)
        targets, factors = rewrite.compute_row_terms()
        y = 2 * targets - 1 if rewrite.targets is None else targets
        factor_sums, target_sums, magnitudes = (
            np.bincount(inverse, sum(terms.T)) for terms in (factors, factors * y, np.abs(factors))
        )
        # Factors that should cancel, as a labelled positive's do, may leave a rounding error.
        factor_sums = np.where(np.abs(factor_sums) > 1e-12 * magnitudes, factor_sums, 0)
        return cls(rows, factor_sums, target_sums, targets, factors)


# Takes the features, the terms, and the λ of each entry of θ = (w, b). Yields θ after each round.
_Solver = Callable[[np.ndarray, _RowTerms, np.ndarray], Iterator[np.ndarray]]


def solve(
    X: ArrayLike,
    rewrite: Rewrite,
    loss: str | Loss = "squared",
    *,
    weight_decay: float = 0.001,
    decay_biases: bool = False,
) -> Solution:
    """Minimise a rewritten risk plus ½·λ·‖w‖² over linear scores (du Plessis et al. 2014, 2015).

    Args:
        X: (rows, features) array or data frame of numbers and booleans. The penalty depends on the
            columns' scale, so standardise them first.
        rewrite: The risk, for two classes or a real target. Its rows are indices into `X`. It must
            have no `correction`, `term`, `refresh` or `offsets`.
        loss: `squared` or `squared_error` (closed form), `double_hinge` (a quadratic program),
            `ramp` (CCCP, to a local minimum), or `zero_one` (exact, for one feature).
        weight_decay: λ, above 0. It has no effect on the 0-1 loss, which ignores the scale of g.
        decay_biases: Whether the bias is penalised too.

    Returns:
        The `coefficients`, the `bias`, and the `objectives` after each round. Its `scores(X)` are
        positive for the positive class.

    Raises:
        WermError: If no solver supports the problem, or it is too large.
    """
    features = np.asarray(X)
    if features.dtype == object:
        # A data frame with columns of different types gives such an array.
        with suppress(TypeError, ValueError):
            features = features.astype(float)
    if features.ndim != 2 or features.dtype.kind not in "biuf" or not np.isfinite(features).all():
        raise WermError("X must be a table (rows, features) of finite numbers.")
    row_count, feature_count = features.shape
    if not len(rewrite.rows) or not 0 <= rewrite.rows.min() <= rewrite.rows.max() < row_count:
        raise WermError(f"rewrite.rows must be indices into the {row_count:,} rows of X.")
    if not 0 < weight_decay < math.inf:
        raise WermError(f"weight_decay is {weight_decay}, but must be a finite number above 0.")
    terms = validate_problem(rewrite, loss, feature_count)
    loss, solver = _find_solver(loss)

    decay = np.append(np.full(feature_count, weight_decay), weight_decay * decay_biases)
    decay *= solver is not _solve_zero_one
    targets, factors = torch.tensor(terms.targets), torch.tensor(terms.factors)
    objectives: list[float] = []
    for theta in solver(features, terms, decay):
        scores = torch.from_numpy((features @ theta[:-1] + theta[-1])[rewrite.rows, None])
        risk = float(compute_partial_risks(loss, scores, targets, factors).sum())
        objectives.append(risk + float(decay @ theta**2) / 2)
    return Solution(theta[:-1], float(theta[-1]), objectives)


def validate_problem(rewrite: Rewrite, loss: str | Loss, feature_count: int) -> _RowTerms:
    """Raise `WermError` unless `solve` supports these arguments. Return the terms, for reuse."""
    loss, solver = _find_solver(loss)
    loss.outputs(rewrite.mixing.shape[-1] if rewrite.targets is None else 0)
    rewrite.validate_loss(loss)
    unsupported = {
        "an additional term": rewrite.term,
        "a decision threshold": rewrite.threshold,
        "weights that are refreshed during training": rewrite.refresh,
        "score offsets": rewrite.offsets,
    }
    for description, value in unsupported.items():
        if value is not None:
            raise WermError(
                f"No solver takes an estimator with {description}. Use {_GRADIENT_DESCENT_HINT}."
            )
    if rewrite.correction:
        raise WermError(
            "No solver takes an estimator with a non-negative correction. Use estimator=upu in "
            "place of auto or nnpu, set estimator.nonnegative=false for the others, or use "
            f"{_GRADIENT_DESCENT_HINT}."
        )

    terms = _RowTerms.from_rewrite(rewrite)
    if solver is _solve_zero_one:
        if feature_count != 1:
            raise WermError(
                f"The solver for loss=zero_one needs one feature, but there are {feature_count:,}. "
                "Use loss=ramp."
            )
        return terms
    if solver is not _solve_ramp and (terms.factor_sums.min() < 0 or not terms.factor_sums.any()):
        raise WermError(
            "The risk is not convex, or is linear: each row's factors M[j, k]·w must sum to at "
            "least 0, and some to more than 0. Use loss=ramp, which supports any mixing matrix."
        )
    is_closed_form = solver in (_solve_squared, _solve_squared_error)
    max_values, max_features = _CLOSED_FORM_LIMITS if is_closed_form else _QUADRATIC_PROGRAM_LIMITS
    if len(terms.rows) * feature_count > max_values or feature_count > max_features:
        raise WermError(
            f"There are {len(terms.rows):,} rows of {feature_count:,} features, but this loss's "
            f"solver takes {max_values:,} values and {max_features:,} features at most. Use fewer "
            f"rows or kernel centres, or {_GRADIENT_DESCENT_HINT}."
        )
    return terms


def _find_solver(loss: str | Loss) -> tuple[Loss, _Solver]:
    solvers: dict[str, tuple[Loss, _Solver]] = {
        "squared": (Margin(losses.squared), _solve_squared),
        "squared_error": (SquaredError(), _solve_squared_error),
        "double_hinge": (Margin(losses.double_hinge), _solve_double_hinge),
        "ramp": (Margin(losses.ramp), _solve_ramp),
        "zero_one": (Margin(losses.zero_one), _solve_zero_one),
    }
    for name, (supported_loss, solver) in solvers.items():
        if loss in (name, supported_loss):
            return supported_loss, solver
    raise WermError(
        f"No solver takes this loss. Choose from {', '.join(solvers)}, or use "
        f"{_GRADIENT_DESCENT_HINT}."
    )


def _build_design_matrix(features: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return `features[rows]` in float64, with a last column of ones for the bias."""
    design = np.empty((len(rows), features.shape[1] + 1))
    design[:, :-1], design[:, -1] = features[rows], 1
    return design


def _solve_squared_error(
    features: np.ndarray, terms: _RowTerms, decay: np.ndarray
) -> Iterator[np.ndarray]:
    """Solve the normal equations. A row's risk is factor_sum·g² − 2·target_sum·g + constant."""
    gram, right_side = np.diag(decay / 2), np.zeros(len(decay))
    scales = np.sqrt(terms.factor_sums)
    # A block fits in the cache, but has enough rows to amortise the update of `gram`.
    block_rows = max(1024, 4 * len(decay))
    with np.errstate(over="ignore", invalid="ignore"):
        for start in range(0, len(terms.rows), block_rows):
            block = slice(start, start + block_rows)
            design = _build_design_matrix(features, terms.rows[block])
            right_side += terms.target_sums[block] @ design
            design *= scales[block, None]
            gram += design.T @ design

    def build_weighted_design() -> np.ndarray:
        scaled = _build_design_matrix(features, terms.rows) * scales[:, None]
        return np.vstack([scaled, np.diag(np.sqrt(decay / 2))])

    yield scipy.linalg.cho_solve((_factorize_gram(gram, build_weighted_design), False), right_side)


def _factorize_gram(gram: np.ndarray, build_design: Callable[[], np.ndarray]) -> np.ndarray:
    """Return the upper triangular R with RᵀR = `gram` = AᵀA, where `build_design` returns A."""
    norms = np.sqrt(gram.diagonal())
    if np.isfinite(gram).all():
        with suppress(np.linalg.LinAlgError):
            factor = scipy.linalg.cholesky(gram)
            if (factor.diagonal() > 1e-4 * norms).all():
                return factor
        # AᵀA has squared the condition number. The QR factorisation of A is slower, but does not.
        factor = np.asarray(np.linalg.qr(build_design(), mode="r"))
        if (np.abs(factor.diagonal()) > 1e-12 * norms).all():
            return factor
    raise WermError(
        "The features are too large, or too nearly collinear, for this weight_decay. "
        "Standardise the columns, or increase weight_decay."
    )


def _solve_squared(
    features: np.ndarray, terms: _RowTerms, decay: np.ndarray
) -> Iterator[np.ndarray]:
    """The squared margin loss is a quarter of the squared error against ±1."""
    return _solve_squared_error(features, terms, 4 * decay)


def _solve_double_hinge(
    features: np.ndarray, terms: _RowTerms, decay: np.ndarray
) -> Iterator[np.ndarray]:
    """ℓ(t) = ((1 − t)₊ + (1 + t)₊ − t − 1)/2, so only the linear term depends on the class."""
    rows = np.flatnonzero(terms.factor_sums)
    signs = np.repeat([1, -1], len(rows))
    hinges = Hinges(np.tile(rows, 2), signs, np.tile(terms.factor_sums[rows] / 2, 2))
    design = _build_design_matrix(features, terms.rows)
    yield minimize_hinge_losses(design, hinges, -terms.target_sums / 2, decay)


def _solve_ramp(features: np.ndarray, terms: _RowTerms, decay: np.ndarray) -> Iterator[np.ndarray]:
    """ℓ(t) = ((1 − t)₊ − (−1 − t)₊)/2. Each round of CCCP linearises the second, concave term.

    Since ℓ(−t) = 1 − ℓ(t), a row has the weight |target_sum| and the class sign(target_sum).
    """
    design, rows = _build_design_matrix(features, terms.rows), np.flatnonzero(terms.target_sums)
    signs = np.sign(terms.target_sums)
    hinges = Hinges(rows, signs[rows], np.abs(terms.target_sums[rows]) / 2)
    is_saturated, theta = np.zeros(len(design), bool), None
    for _ in range(_MAX_CCCP_ROUNDS):
        theta = minimize_hinge_losses(
            design, hinges, is_saturated * terms.target_sums / 2, decay, theta
        )
        yield theta
        # A margin of exactly −1 is on the kink, where the solver's tolerance would decide the side.
        is_saturated, was_saturated = signs * (design @ theta) < -1 - 1e-6, is_saturated
        if (is_saturated == was_saturated).all():
            return


def _solve_zero_one(
    features: np.ndarray, terms: _RowTerms, decay: np.ndarray
) -> Iterator[np.ndarray]:
    """Search every threshold between adjacent values, in both directions, and both constants."""
    values, inverse = np.unique(features[terms.rows, 0].astype(float), return_inverse=True)
    sums = np.bincount(inverse, terms.target_sums)
    # Σ target_sum·sign(g) for a threshold below each value. The risk is a constant minus half that.
    agreement = sums.sum() - 2 * (np.cumsum(sums) - sums)
    best = int(np.abs(agreement).argmax())
    increasing_theta = [1, -values[best - 1 : best + 1].mean()] if best else [0, 1]
    yield math.copysign(1, agreement[best]) * np.array(increasing_theta)
