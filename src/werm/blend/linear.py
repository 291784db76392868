"""Fit the linear members: logistic or ridge regression, with a penalty from held-out scores."""

from collections.abc import Iterable, Iterator
from itertools import starmap
from typing import Any

import numpy as np
from scipy.optimize import minimize

from werm.blend.members import Linear, SparseLinear
from werm.blend.stacking import HeldOutSample
from werm.blend.targets import Target, generate_training_samples
from werm.evaluation.folds import FoldPlan

_DENSE_PENALTIES = (30, 3, 0.3)
_SPARSE_PENALTIES = (3, 0.3, 0.03)
_MAX_DENSE_ROW_COUNT, _MAX_SPARSE_ROW_COUNT = 20_000, 200_000
_SOLVER_OPTIONS = {"maxiter": 50, "ftol": 1e-4, "maxcor": 5}


def fit_linear(
    plan: FoldPlan, target: Target, held_out: HeldOutSample, features: np.ndarray
) -> Linear:
    """Fit a model of the dense `features` (rows, width) for each of `plan.folds`."""
    samples = generate_training_samples(target, plan, _MAX_DENSE_ROW_COUNT)
    members = starmap(Linear, _generate_path(samples, features, _DENSE_PENALTIES))
    return held_out.select_candidate(
        (member, held_out.compute_scores(member, features)) for member in members
    )


def fit_sparse_linear(
    plan: FoldPlan, target: Target, held_out: HeldOutSample, features: np.ndarray, sparse: Any
) -> SparseLinear:
    """Fit a model of the CSR block `sparse` (rows, terms) for each of `plan.folds`."""
    # Every further row helps to estimate the frequency of a rare term.
    samples = generate_training_samples(target, plan, _MAX_SPARSE_ROW_COUNT, max_ratio=np.inf)
    members = starmap(SparseLinear, _generate_path(samples, sparse, _SPARSE_PENALTIES))
    return held_out.select_candidate(
        (member, held_out.compute_scores(member, features, sparse)) for member in members
    )


def _generate_path(
    samples: Iterable[Target], inputs: Any, penalties: Iterable[float]
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield the folds' weights and biases for each L2 penalty, starting from the previous ones."""
    samples = [sample.balance_classes(0.5) for sample in samples]
    # The last row of each fold's parameters is the bias.
    parameters = np.zeros((len(samples), inputs.shape[1] + 1, samples[0].output_count))
    parameters[:, -1] = [sample.compute_base_scores() for sample in samples]
    for penalty in penalties:
        for index, sample in enumerate(samples):
            matrix = inputs[sample.rows].astype(float)
            parameters[index] = _minimize_loss(matrix, sample, penalty, parameters[index])
        yield parameters[:, :-1].astype(np.float32), parameters[:, -1].copy()


def _minimize_loss(matrix: Any, sample: Target, penalty: float, start: np.ndarray) -> np.ndarray:
    # Rescaling the parameters by the Hessian's diagonal saves most iterations.
    curvatures = np.append(sample.weights @ matrix**2, sample.weights.sum())
    steps = (curvatures / (5 if sample.class_count else 1) + penalty)[:, None] ** -0.5

    def compute_objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        parameters = steps * values.reshape(start.shape)
        weight = parameters[:-1]
        loss, gradient = sample.compute_loss(matrix @ weight + parameters[-1])
        gradient = np.vstack([matrix.T @ gradient + penalty * weight, gradient.sum(0)])
        return loss + penalty * np.vdot(weight, weight) / 2, (steps * gradient).ravel()

    initial = (start / steps).ravel()
    optimum = minimize(
        compute_objective, initial, jac=True, method="L-BFGS-B", options=_SOLVER_OPTIONS
    )
    return steps * optimum.x.reshape(start.shape)
