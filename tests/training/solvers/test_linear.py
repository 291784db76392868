import itertools
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.linear_model import Ridge
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.svm import SVC

import werm
from werm import Rewrite, WermError
from werm.risk import losses
from werm.risk.correction import Correction
from werm.risk.mixing import pu as pu_mixing
from werm.risk.rewrite import Refresh, compute_partial_risks
from werm.training.solvers.quadratic_program import (
    Hinges,
    minimize_hinge_losses,
    solve_quadratic_program,
)

generator = np.random.default_rng(0)
Y = (generator.random(120) < 0.4).astype(int)
X = generator.normal(size=(120, 3)) + Y[:, None]
ROWS, POSITIVES = np.arange(120), np.flatnonzero(Y)[:25]
REWRITES = {
    "weighted": Rewrite(ROWS, Y, np.array([0.3, 0.7]), generator.uniform(0, 2, 120)),
    "pu": Rewrite.of_groups([POSITIVES, ROWS], pu_mixing(0.4)),
    "uu": Rewrite.of_groups(np.split(np.argsort(Y + X[:, 0]), 2), [[0.8, -0.1], [-0.2, 0.5]]),
}
SIGNED = replace(REWRITES["weighted"], weights=generator.choice([-1.0, 1.0], 120))


def compute_objective(rewrite, loss, theta, decay, decay_biases=False, features=X):
    scores = (torch.tensor(features) @ theta[:-1] + theta[-1])[rewrite.rows, None]
    margin = losses.Margin(getattr(losses, loss))
    risk = compute_partial_risks(
        margin, scores, *map(torch.tensor, rewrite.compute_row_terms())
    ).sum()
    return risk + decay / 2 * (theta if decay_biases else theta[:-1]).square().sum()


def get_parameters(solution):
    return torch.tensor([*solution.coefficients, solution.bias], dtype=torch.float64)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["squared", "double_hinge"])
@pytest.mark.parametrize(
    ("name", "decay_biases"), [("weighted", False), ("pu", True), ("uu", False)]
)
def test_convex_solver_is_no_worse_than_gradient_descent(name, decay_biases, loss):
    rewrite, theta = REWRITES[name], torch.zeros(4, dtype=torch.float64, requires_grad=True)
    optimizer, objectives = torch.optim.Adam([theta]), []
    for step in range(300):
        optimizer.param_groups[0]["lr"] = 0.1 * (1 - step / 300)
        optimizer.zero_grad()
        (value := compute_objective(rewrite, loss, theta, 0.05, decay_biases)).backward()
        optimizer.step()
        objectives.append(value.item())
    solution = werm.solve(X, rewrite, loss, weight_decay=0.05, decay_biases=decay_biases)
    minimum = compute_objective(rewrite, loss, get_parameters(solution), 0.05, decay_biases).item()
    assert solution.objectives == pytest.approx([minimum])
    assert min(objectives) - 1e-3 < minimum <= min(objectives) + 1e-8


@pytest.mark.parametrize("rewrite", [*REWRITES.values(), SIGNED])
def test_cccp_decreases_to_a_local_minimum(rewrite):
    features = rbf_kernel(X, X[:20], gamma=0.3)
    solution = werm.solve(features, rewrite, "ramp", weight_decay=1e-4)
    assert (np.diff(solution.objectives) < 1e-8).all()
    assert solution.objectives[-1] < solution.objectives[0] - 1e-3
    for step in 1e-4 * torch.cat([torch.eye(21), -torch.eye(21)]):
        neighbour_objective = compute_objective(
            rewrite, "ramp", get_parameters(solution) + step, 1e-4, features=features
        )
        assert neighbour_objective > solution.objectives[-1] - 1e-8


def test_one_hinge_per_row_matches_svm():
    hinges = Hinges(ROWS, 2 * Y - 1, np.full(120, 1 / 120))
    theta = minimize_hinge_losses(
        np.c_[X, np.ones(120)], hinges, 0 * ROWS, np.array([0.1] * 3 + [0])
    )
    svm = SVC(kernel="linear", C=1 / 12, tol=1e-9).fit(X, Y)
    assert theta == pytest.approx([*svm.coef_[0], *svm.intercept_], abs=1e-4)


def test_squared_error_matches_weighted_ridge_regression():
    targets, weights = X @ [1, 2, 3] + Y, REWRITES["weighted"].weights
    rewrite = Rewrite.of_groups([ROWS], [1], weights=weights, targets=targets)
    ridge = Ridge(alpha=120 * 0.2 / 2).fit(X, targets, weights)
    solution = werm.solve(X, rewrite, "squared_error", weight_decay=0.2)
    assert solution.scores(X) == pytest.approx(ridge.predict(X))


def test_closed_form_supports_large_collinear_columns():
    duplicated = np.c_[X[:, [0, 0]] * 1e7, X[:, 1]]
    original = np.c_[X[:, 0] * 1e7, X[:, 1]]
    expected = werm.solve(original, REWRITES["pu"]).scores(original)
    assert werm.solve(duplicated, REWRITES["pu"]).scores(duplicated) == pytest.approx(
        expected, abs=1e-5
    )


def test_closed_form_supports_a_large_column_mean():
    shifted, expected = X + np.array([1e7, 0, 0]), werm.solve(X, REWRITES["pu"]).scores(X)
    assert werm.solve(shifted, REWRITES["pu"]).scores(shifted) == pytest.approx(expected, abs=1e-5)


def test_data_frame_may_have_a_boolean_column():
    table = pd.DataFrame({"a": X[:, 0], "b": X[:, 1] > 0})
    actual, expected = (
        werm.solve(t, REWRITES["pu"]).scores(t) for t in (table, table.astype(float))
    )
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("basis", ["lm", "gauss"])
def test_closed_form_matches_pywsl(basis):
    peer = pytest.importorskip("pywsl.pul.pu_mr").PU_SL(0.4, sigma=1, lam=0.2, basis=basis)
    peer.fit(np.r_[X[POSITIVES], X], np.repeat([1, 0], [25, 120]))
    features = X if basis == "lm" else rbf_kernel(X, peer._x_c, gamma=0.5)
    if basis == "gauss":
        # pywsl's kernel model has no bias. With such large features, the penalty removes werm's.
        solution = werm.solve(1e6 * features, REWRITES["pu"], weight_decay=1e11, decay_biases=True)
        coefficients = 1e6 * solution.coefficients
    else:
        # pywsl's λ is twice werm's.
        coefficients = get_parameters(
            werm.solve(X, REWRITES["pu"], weight_decay=0.1, decay_biases=True)
        )
    assert np.abs(np.asarray(coefficients) - peer.coef_).max() < 1e-9


@pytest.mark.parametrize("rewrite", [*REWRITES.values(), SIGNED])
@pytest.mark.parametrize("column", [X[:, :1], -X[:, :1].round(), np.ones((120, 1))])
def test_zero_one_solver_matches_exhaustive_search(rewrite, column):
    thresholds = itertools.product([1, -1], [-99, *(np.unique(column) + 1e-9)])
    thetas = [
        torch.tensor([sign, -sign * threshold], dtype=torch.float64)
        for sign, threshold in thresholds
    ]
    minimum = min(
        compute_objective(rewrite, "zero_one", theta, 0, features=column) for theta in thetas
    )
    assert werm.solve(column, rewrite, "zero_one").objectives == pytest.approx([minimum.item()])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"rewrite": replace(REWRITES["pu"], correction=Correction())}, "nonnegative=false"),
        ({"rewrite": replace(REWRITES["pu"], term=print)}, "additional term"),
        ({"rewrite": replace(REWRITES["pu"], refresh=Refresh((0.5,), print))}, "refreshed"),
        ({"rewrite": replace(REWRITES["weighted"], offsets=np.zeros(2))}, "offsets"),
        ({"rewrite": SIGNED}, "not convex"),
        ({"rewrite": SIGNED, "loss": "double_hinge"}, "not convex"),
        ({"rewrite": Rewrite.of_groups([ROWS], [[-1, 2]]), "loss": "double_hinge"}, "a minimum"),
        ({"rewrite": Rewrite(ROWS, ROWS % 3, np.ones(3))}, "for two classes"),
        ({"loss": "logistic"}, "Choose from squared"),
        ({"loss": "squared_error"}, "real target"),
        ({"loss": "zero_one"}, "one feature"),
        ({"X": np.zeros((120, 2001)), "loss": "ramp"}, "2,000 features at most"),
        ({"X": X[:50]}, "indices into the 50 rows"),
        ({"X": X * np.nan}, "finite numbers"),
        ({"X": pd.DataFrame(X).assign(town="a")}, "finite numbers"),
        ({"X": X[:, [0, 0]] * 1e15}, "Standardise"),
        ({"X": X * 1e200}, "Standardise"),
        ({"weight_decay": 0}, "above 0"),
    ],
)
def test_unsupported_problem_is_rejected(overrides, message):
    with pytest.raises(WermError, match=message):
        werm.solve(**{"X": X, "rewrite": REWRITES["pu"]} | overrides)


def test_closed_form_accumulates_several_row_blocks():
    generator = np.random.default_rng(1)
    table, targets, weights = (
        generator.normal(size=(2500, 3)),
        generator.normal(size=2500),
        generator.random(2500),
    )
    rows = generator.permutation(2500)[:2300]
    rewrite = Rewrite(rows, 0 * rows, np.ones(1), weights[rows], targets=targets[rows])
    ridge = Ridge(2300 * 0.1 / 2).fit(table[rows], targets[rows], weights[rows])
    solution = werm.solve(table, rewrite, "squared_error", weight_decay=0.1)
    assert get_parameters(solution).tolist() == pytest.approx([*ridge.coef_, ridge.intercept_])


@pytest.mark.parametrize("decay", [1e-5, 0.1])
@pytest.mark.parametrize("has_initial", [False, True])
@pytest.mark.parametrize("loss", ["hinge", "double_hinge"])
def test_working_set_gives_the_full_programs_minimum(loss, has_initial, decay):
    generator = np.random.default_rng(0)
    signs, rows = np.where(generator.random(600) < 0.3, 1, -1), np.arange(600)
    features = np.c_[generator.normal(size=(600, 2)) + 0.75 * signs[:, None], np.ones(600)]
    hinges, slopes = Hinges(rows, signs, np.full(600, 1 / 600)), np.zeros(600)
    if loss == "double_hinge":
        hinges = Hinges(np.tile(rows, 2), np.repeat([1, -1], 600), np.full(1200, 1 / 1200))
        slopes = -signs / 1200
    problem = features, hinges, slopes, np.array([decay, decay, 0])

    def evaluate_solution(theta):
        scores = features @ theta
        slacks = np.maximum(1 - hinges.signs * scores[hinges.rows], 0)
        return hinges.weights @ slacks + slopes @ scores + decay * np.square(theta[:2]).sum() / 2

    theta = minimize_hinge_losses(*problem, np.array([2.0, -1, 0]) if has_initial else None)
    expected = evaluate_solution(solve_quadratic_program(*problem))
    assert evaluate_solution(theta) == pytest.approx(expected, abs=1e-7)
