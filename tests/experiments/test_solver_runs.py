"""Runs with fit=solver."""

import numpy as np
import pytest
import torch
from sklearn.metrics.pairwise import rbf_kernel

import werm
from werm.models.kernel import gaussian_kernel
from werm.runs.tensor_files import load_weights
from werm.training import snapshot
from werm.training.trainer import train_module

pytestmark = pytest.mark.slow

SAMPLE = "PU supervision.unlabelled=300 estimator=upu"


def test_solver_run_stores_solution_and_exact_risk(run_train, build_stack):
    line = f"{SAMPLE} fit=solver loss=squared model=kernel model.centres=30 fit.weight_decay=0.01"
    result, module = run_train(line), build_stack(line)
    [record] = result.store.read_records()
    weights = load_weights(result.store.get_run_directory(record.run))
    model = gaussian_kernel((1, 8, 8), 1, centres=30, bandwidth=1)
    model.load_state_dict(weights)

    gamma = 0.5 / weights["1.sigma"].item() ** 2
    features = rbf_kernel(module.inputs.train.flatten(1), weights["1.centres"], gamma=gamma)
    solution = werm.solve(features, module.samplers[0].rewrite, weight_decay=0.01)
    scores = model(module.inputs.train).detach().numpy()[:, 0]
    assert scores == pytest.approx(solution.scores(features), abs=1e-4)
    penalty = 0.005 * np.square(solution.coefficients).sum()
    assert record.metrics["train_risk"] + penalty == pytest.approx(solution.objectives[0], abs=1e-5)
    assert record.metrics["test_error"] < 0.25


@pytest.mark.parametrize("loss", ["squared", "double_hinge"])
def test_solver_and_adam_minimise_same_objective(build_stack, loss):
    def compute_objective(overrides):
        line = (
            f"{SAMPLE} model=kernel model.centres=10 loss={loss} fit.weight_decay=0.02 {overrides}"
        )
        train_module(module := build_stack(line))
        penalty = 0.01 * snapshot.get_member_weights(module, 0)["2.weight"].square().sum().item()
        classes, weights = map(torch.tensor, module.samplers[0].rewrite.compute_row_terms())
        return (module.loss(module.compute_sample_scores()[0], classes) * weights).sum() + penalty

    adam_objective = compute_objective(
        "fit.steps=300 fit.lr=0.1 fit.batch_size=400 fit.precision=32"
    )
    assert adam_objective - 1e-3 < compute_objective("fit=solver") <= adam_objective + 1e-6


def test_kernel_centres_are_observed_rows_drawn_by_seed(build_stack):
    module = build_stack(f"{SAMPLE} estimator=upu,naive seed=0,1 model=kernel fit.precision=32")
    centres = [snapshot.get_member_weights(module, member)["1.centres"] for member in range(4)]
    observed = module.inputs.train[module.samplers[0].rewrite.rows].flatten(1)
    assert (centres[0][:, None] == observed).all(-1).any(-1).all()
    assert centres[0].equal(centres[2])
    assert not centres[0].equal(centres[1])


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("estimator=upu,nnpu", "non-negative correction"),
        ("model=linear,mlp", "without a hidden layer"),
        ("loss=sigmoid", "No solver takes this loss"),
        ("loss=zero_one", "one feature"),
        ("fit.lr=0.1", "fit=solver has no such setting"),
        ("model=kernel model.centres=301", "only 300 rows"),
        ("regulariser=vat", "no regulariser, augmentation"),
    ],
)
def test_unsolvable_run_is_rejected_before_training(run_train, line, message):
    result = run_train(f"{SAMPLE} fit=solver loss=squared {line}")
    assert result.status == 2
    assert message in result.err
    assert not result.store.read_records()
