"""Stratification of rows by their censoring hazard under a Cox model.

The model only orders the rows. Each stratum then gets its own Kaplan–Meier curve, so the hazards
need not be proportional and no weight depends on an extrapolation.
"""

from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize

from werm.errors import WermError
from werm.preprocessing.encoder import fit_distance_encoder
from werm.preprocessing.validation import read_data_frame
from werm.stats.sampling import assign_round_robin_folds
from werm.utils.random import create_generator
from werm.utils.resources import use_single_thread

_MAX_FIT_ROWS, _MAX_FIT_CELLS = 50_000, 5_000_000
_MAX_HINGE_COLUMNS, _MAX_INTERACTION_COLUMNS = 50, 12
_MIN_STRATUM_SIZE = 50
_CHUNK_ROWS = 20_000
_FOLD_COUNT = 3
_PENALTIES = (1000, 100, 10, 1, 0.1)


@use_single_thread()
def stratify_by_censoring(X: Any, times: np.ndarray, is_complete: np.ndarray) -> list[np.ndarray]:
    """Partition the rows into strata of similar censoring hazard.

    If `X` has few distinct rows, each is a stratum. Otherwise the strata are at most n^⅓ quantile
    bins of the Cox model's log hazard.

    Args:
        X: The covariates, as an array or a data frame of shape (rows, columns).
        times: The follow-up times, shape (rows,).
        is_complete: False for a censored row, shape (rows,).

    Returns:
        The row indices of each stratum.
    """
    table, row_count = read_data_frame(X, "X"), len(times)
    if len(table) != row_count:
        raise WermError(
            f"X has {len(table):,} rows and time has {row_count:,}. Give both for each row."
        )
    if table.columns.empty:
        raise WermError("X has no columns. Give some, or omit X for the marginal weights.")
    max_count = row_count // _MIN_STRATUM_SIZE
    strata = _stratify_by_value(table, max(max_count, 2))
    if strata is None:
        if max_count < 2:
            raise WermError(
                f"{row_count} rows are too few to estimate how the censoring depends on X. Give at "
                f"least {2 * _MIN_STRATUM_SIZE}, or use the marginal weights."
            )
        log_hazards = _estimate_log_hazards(table, times, is_complete)
        levels = np.linspace(0, 1, min(max_count, round(row_count ** (1 / 3))) + 1)[1:-1]
        strata = np.searchsorted(np.quantile(log_hazards, levels, method="lower"), log_hazards)
    return list(pd.Series(strata).groupby(strata).indices.values())


def _stratify_by_value(table: pd.DataFrame, max_count: int) -> np.ndarray | None:
    """Return an id for each distinct row, or None if there are too many or one is too rare."""
    max_count = min(max_count, _CHUNK_ROWS // _MIN_STRATUM_SIZE)
    if len(table.head(_CHUNK_ROWS).drop_duplicates()) > max_count:
        return None
    ids = table.groupby(list(table), dropna=False, observed=True).ngroup().to_numpy()
    return ids if np.bincount(ids).min() >= min(_MIN_STRATUM_SIZE, len(table) // 10) else None


def _estimate_log_hazards(
    table: pd.DataFrame, times: np.ndarray, is_complete: np.ndarray
) -> np.ndarray:
    """Return each row's log hazard of censoring, from the columns, hinges and interactions."""
    rng = create_generator(0, "censoring")
    rows = rng.permutation(len(times))[: min(_MAX_FIT_ROWS, _MAX_FIT_CELLS // table.shape[1])]
    # Descending time. Tied events come last, because they are no longer at risk of censoring.
    rows = rows[np.lexsort((is_complete[rows], -times[rows]))]
    encoder = fit_distance_encoder(table, rows)
    points = encoder(table.iloc[rows])
    width, numeric_width = points.shape[1], encoder.coding.numeric_width
    levels = [0.25, 0.5, 0.75] if numeric_width <= _MAX_HINGE_COLUMNS else []
    knots = np.quantile(points[:, :numeric_width], levels, 0)
    left, right = np.triu_indices(width if width <= _MAX_INTERACTION_COLUMNS else 0, 1)

    def expand_features(x: np.ndarray) -> np.ndarray:
        hinges = [np.maximum(x[:, :numeric_width] - knot, 0) for knot in knots]
        return np.hstack([x, *hinges, 2 * x[:, left] * x[:, right]], dtype=float)

    folds = rng.permutation(assign_round_robin_folds(len(rows), _FOLD_COUNT))
    coefficients = _fit_ridge_cox(expand_features(points), times[rows], ~is_complete[rows], folds)
    chunks = (table.iloc[i : i + _CHUNK_ROWS] for i in range(0, len(table), _CHUNK_ROWS))
    return np.concatenate([expand_features(encoder(chunk)) @ coefficients for chunk in chunks])


def _fit_ridge_cox(
    x: np.ndarray, times: np.ndarray, is_censored: np.ndarray, folds: np.ndarray
) -> np.ndarray:
    """Return the coefficients under the cross-validated penalty, or zeros if `x` does not help."""
    x -= x.mean(axis=0)
    zeros = np.zeros(x.shape[1])
    losses = np.zeros(1 + len(_PENALTIES))
    for is_held_out in (folds == fold for fold in range(_FOLD_COUNT)):
        training, held_out = (
            _CoxLikelihood(x[mask], times[mask], is_censored[mask])
            for mask in (~is_held_out, is_held_out)
        )
        path = [zeros]
        for penalty in _PENALTIES:
            path.append(training.fit(penalty, path[-1]))
        losses += [held_out.compute_loss(coefficients)[0] for coefficients in path]
    if not (best := losses.argmin()):
        return zeros
    return _CoxLikelihood(x, times, is_censored).fit(_PENALTIES[best - 1], path[best])


class _CoxLikelihood:
    """Breslow's partial likelihood of the censoring times, for rows in descending time order."""

    def __init__(self, x: np.ndarray, times: np.ndarray, is_censored: np.ndarray) -> None:
        self._x, self._is_censored = x, is_censored
        keys = -times[is_censored]
        # For each censored row, the index of the last row in its risk set.
        self._risk_set_ends = np.flatnonzero(is_censored)[keys.searchsorted(keys, "right") - 1]

    def compute_loss(
        self, coefficients: np.ndarray, penalty: float = 0.0
    ) -> tuple[float, np.ndarray]:
        """Return the penalised negative log-likelihood and its gradient."""
        scores = self._x @ coefficients
        scores = np.maximum(scores - scores.max(), -300)
        hazards = np.exp(scores)
        at_risk = hazards.cumsum()[self._risk_set_ends]
        exposure = np.bincount(self._risk_set_ends, 1 / at_risk, len(scores))[::-1].cumsum()[::-1]
        loss = np.log(at_risk).sum() - scores[self._is_censored].sum()
        loss += penalty * coefficients @ coefficients / 2
        return loss, (hazards * exposure - self._is_censored) @ self._x + penalty * coefficients

    def fit(self, penalty: float, initial: np.ndarray) -> np.ndarray:
        return minimize(self.compute_loss, initial, (penalty,), "L-BFGS-B", jac=True, tol=1e-7).x
