import math

import pytest
import torch
import torch.nn.functional as F
from sklearn.neighbors import NearestNeighbors

from werm.risk import smoothness


@pytest.fixture(autouse=True)
def set_torch_seed():
    torch.manual_seed(0)


def test_single_score_equals_difference_of_two_logits():
    logits, other = torch.randn(2, 5, 2)
    torch.testing.assert_close(smoothness.probabilities(logits.diff()), logits.softmax(-1))
    expected = F.kl_div(other.log_softmax(-1), logits.softmax(-1), reduction="none").sum(-1)
    torch.testing.assert_close(smoothness.kl_divergence(logits, other), expected)
    torch.testing.assert_close(smoothness.kl_divergence(logits.diff(), other.diff()), expected)


def test_ramp_up_matches_formula():
    progress = torch.tensor([0, 0.2, 0.4, 0.9])
    expected = [math.exp(-5), math.exp(-1.25), 1, 1]
    assert smoothness.ramp_up(progress, 0.4).tolist() == pytest.approx(expected)
    assert smoothness.ramp_up(progress, 0).tolist() == [1] * 4


@pytest.mark.slow
def test_neighbours_match_scikit_learn_far_from_origin():
    points = torch.randn(4200, 4) + 1000  # enough rows for two chunks
    expected = NearestNeighbors(n_neighbors=3).fit(points.double()).kneighbors()[0]
    distances = (points[smoothness.nearest_neighbours(points, 3)] - points[:, None]).norm(dim=-1)
    assert distances.numpy() == pytest.approx(expected, abs=1e-4)


def test_manifold_penalty_equals_laplacian_form():
    graph, values = smoothness.nearest_neighbours(torch.randn(30, 2), 4), torch.randn(30, 3)
    edges = torch.zeros(30, 30).scatter(1, graph, 1)
    laplacian = (edges + edges.T).sum(1).diag() - edges - edges.T
    penalty = smoothness.manifold_penalty(values, values[graph])
    torch.testing.assert_close(4 * penalty.sum(), (values.T @ laplacian @ values).trace())


@pytest.mark.parametrize("bias", [0.0, -60.0])
def test_worst_perturbation_of_linear_model_follows_weights(bias):
    """With a bias of −60, the gradient's square underflows."""
    layer, rows, inputs = torch.nn.Linear(20, 1), torch.randn(8, 20), []

    def model(x):
        inputs.append(x.detach())
        return layer(x) + bias

    penalty = smoothness.virtual_adversarial_penalty(model, rows, 0.5)
    projections = (inputs[-1] - rows) @ F.normalize(layer.weight.detach()).T
    torch.testing.assert_close(projections.abs(), torch.full((8, 1), 0.5))
    assert layer.weight.grad is None
    torch.testing.assert_close(penalty, smoothness.kl_divergence(model(rows), model(inputs[2])))


def test_constant_model_has_no_adversarial_penalty():
    penalty = smoothness.virtual_adversarial_penalty(lambda x: 0 * x, torch.randn(4, 3), 1)
    assert penalty.tolist() == [0] * 4


def test_ensembled_equals_bias_corrected_mean():
    mean, uncorrected = torch.zeros(2, 4, 3)
    for visit, predictions in enumerate(torch.rand(5, 4, 3), 1):
        mean = smoothness.ensembled(mean, predictions, torch.full((4,), float(visit)), 0.6)
        uncorrected = 0.6 * uncorrected + 0.4 * predictions
        torch.testing.assert_close(mean, uncorrected / (1 - 0.6**visit))
