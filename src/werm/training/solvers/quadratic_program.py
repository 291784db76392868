"""Minimisation of a sum of hinge losses, for the double hinge loss and for each round of CCCP."""

from contextlib import suppress
from typing import NamedTuple

import clarabel
import numpy as np
from scipy import sparse

from werm.errors import WermError

# The initial size of the working set, for each column of the features.
_HINGES_PER_COLUMN = 8
# The initial estimate of θ comes from every fifth hinge.
_SUBSAMPLE_STRIDE = 5


class Hinges(NamedTuple):
    """The terms weight · max(0, 1 − sign · g[row]).

    Attributes:
        rows: (hinges,) indices into the scores g.
        signs: (hinges,) values of ±1.
        weights: (hinges,) positive factors.
    """

    rows: np.ndarray
    signs: np.ndarray
    weights: np.ndarray


def minimize_hinge_losses(
    features: np.ndarray,
    hinges: Hinges,
    slopes: np.ndarray,
    decay: np.ndarray,
    initial: np.ndarray | None = None,
) -> np.ndarray:
    """Minimise Σ hinges + slopes·g + ½·Σ decay·θ², where g = features·θ, with a working set.

    The quadratic program's cost is superlinear in the hinges, so it gets only those near their kink
    at `initial`. The others are replaced by their linear piece at `initial`. That is a lower bound
    of the objective, so a solution that leaves each of them on its piece is the exact minimum.

    Args:
        features: (rows, columns).
        hinges: The hinge terms.
        slopes: (rows,) coefficients of the linear term.
        decay: (columns,) L2 penalty of each coefficient.
        initial: (columns,) an estimate of θ. By default, a subsample of the hinges gives one.

    Returns:
        θ, as (columns,).
    """

    def compute_slacks(theta: np.ndarray) -> np.ndarray:
        return 1 - hinges.signs * (features @ theta)[hinges.rows]

    hinge_count, working_size = len(hinges.rows), _HINGES_PER_COLUMN * features.shape[1]
    if initial is None and hinge_count > _SUBSAMPLE_STRIDE * working_size:
        rows, signs, weights = (values[::_SUBSAMPLE_STRIDE] for values in hinges)
        subsample = Hinges(rows, signs, weights * hinges.weights.sum() / weights.sum())
        with suppress(WermError):
            initial = minimize_hinge_losses(features, subsample, slopes, decay)
    if initial is not None:
        initial_slacks, is_working = compute_slacks(initial), np.zeros(hinge_count, bool)
        by_distance = np.argsort(np.abs(initial_slacks), kind="stable")
        while working_size < hinge_count / 2:
            is_working[by_distance[:working_size]] = True
            is_linear = ~is_working & (initial_slacks > 0)
            gains = np.bincount(hinges.rows, is_linear * hinges.signs * hinges.weights, len(slopes))
            working_set = Hinges(*(values[is_working] for values in hinges))
            # With too few hinges the bias may be unbounded.
            with suppress(WermError):
                theta = solve_quadratic_program(features, working_set, slopes - gains, decay)
                is_violated = ~is_working & ((compute_slacks(theta) > 0) != is_linear)
                if not is_violated.any():
                    return theta
                if is_violated.sum() < working_size / 2:
                    is_working |= is_violated
                    continue
            working_size *= 2
    return solve_quadratic_program(features, hinges, slopes, decay)


def solve_quadratic_program(
    features: np.ndarray, hinges: Hinges, slopes: np.ndarray, decay: np.ndarray
) -> np.ndarray:
    """Solve the problem of `minimize_hinge_losses` with all `hinges` at once, using Clarabel.

    The variables are θ, the score g of each row with a hinge, and each hinge's slack. With g as
    variables, a row's dense features appear in the constraints once, however many hinges it has.

    Raises:
        WermError: If the program is unbounded, or the solver fails.
    """
    hinge_rows, inverse = np.unique(hinges.rows, return_inverse=True)
    scale, linear_costs, features = len(features), slopes @ features, features[hinge_rows]
    (row_count, column_count), hinge_count = features.shape, len(hinges.rows)
    margins = sparse.coo_array(
        (hinges.signs, (np.arange(hinge_count), inverse)), (hinge_count, row_count)
    )
    slacks = sparse.eye_array(hinge_count)
    constraints = sparse.block_array(
        [
            [sparse.coo_array(features), -sparse.eye_array(row_count), None],
            [None, -margins, -slacks],
            [None, None, -slacks],
        ],
        format="csc",
    )
    settings = clarabel.DefaultSettings()
    settings.verbose = False
    # faer factorises a dense block faster. One thread makes the result reproducible.
    settings.direct_solve_method, settings.max_threads = "faer", 1
    # `scale` turns the mean into a sum, whose terms have the size that the tolerances assume.
    result = clarabel.DefaultSolver(
        scale * sparse.diags_array(np.pad(decay, (0, row_count + hinge_count)), format="csc"),
        scale * np.concatenate([linear_costs, np.zeros(row_count), hinges.weights]),
        constraints,
        np.repeat([0.0, -1.0, 0.0], [row_count, hinge_count, hinge_count]),
        [clarabel.ZeroConeT(row_count), clarabel.NonnegativeConeT(2 * hinge_count)],
        settings,
    ).solve()
    if result.status not in (clarabel.SolverStatus.Solved, clarabel.SolverStatus.AlmostSolved):
        raise WermError(
            f"The quadratic program ended with status {result.status}. Standardise the features, "
            "increase weight_decay, or set decay_biases so that the objective has a minimum."
        )
    return np.array(result.x[:column_count])
