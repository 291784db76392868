from dataclasses import replace

import numpy as np
import pytest
from scipy.special import expit, logit

from werm.evaluation.sets import LabelledEvaluationSet, PUEvaluationSet, RegressionEvaluationSet
from werm.explanation.curves import (
    estimate_calibration_curve,
    estimate_gain_curve,
    estimate_pu_calibration_curve,
)

PRIOR = 0.2


def draw_pu_set(row_count, is_case_control, seed=0):
    """Return the set, its true log-odds (rows, 1) and its hidden classes."""
    generator = np.random.default_rng(seed)
    classes = generator.random(row_count) < PRIOR
    flags = classes & (generator.random(row_count) < 0.4)
    if is_case_control:
        flags = np.arange(row_count) < row_count // 10
        classes |= flags
    log_odds = 2 * generator.normal(2.0 * classes - 1) + logit(PRIOR)
    is_sampled, rows = ~flags | (not is_case_control), np.arange(row_count)
    evaluation_set = PUEvaluationSet(rows, flags.astype(int), np.ones(row_count), is_sampled, PRIOR)
    return evaluation_set, log_odds[:, None], classes


def hide_labelled_rows(evaluation_set, classes):
    """Return the unlabelled rows with their true classes."""
    weights = 1.0 - evaluation_set.labels
    return LabelledEvaluationSet(evaluation_set.rows, classes.astype(int), weights)


@pytest.mark.parametrize("is_case_control", [False, True])
def test_gain_from_pu_labels_is_that_of_the_hidden_positives(is_case_control):
    evaluation_set, scores, classes = draw_pu_set(40_000, is_case_control)
    is_unlabelled = ~evaluation_set.is_labelled
    curve = estimate_gain_curve(replace(evaluation_set, prior=0.9), scores, is_unlabelled)
    found = classes[is_unlabelled][np.argsort(-scores[is_unlabelled, 0])].cumsum()
    expected = np.interp(curve["x"], np.linspace(0, 1, len(found)), found / found[-1])
    assert curve["y"] == pytest.approx(expected, abs=0.025)


def test_gain_of_tied_scores_is_the_diagonal():
    evaluation_set, scores, _ = draw_pu_set(500, False)
    curve = estimate_gain_curve(evaluation_set, 0 * scores, ~evaluation_set.is_labelled)
    assert curve["x"] == pytest.approx(curve["y"])


def test_gain_uses_the_weights():
    weights, scores = np.array([3.0, 1, 5, 1]), np.array([[4.0], [3], [2], [1]])
    evaluation_set = LabelledEvaluationSet(np.arange(4), np.array([1, 0, 0, 1]), weights)
    curve = estimate_gain_curve(evaluation_set, scores, weights > 0)
    assert np.interp([0.3, 0.9], curve["x"], curve["y"]) == pytest.approx([0.75, 0.75])


@pytest.mark.parametrize("is_case_control", [False, True])
@pytest.mark.parametrize("slope", [1, 2.5])
def test_pu_calibration_shows_the_hidden_proportions(is_case_control, slope):
    evaluation_set, scores, classes = draw_pu_set(100_000, is_case_control)
    curve = estimate_pu_calibration_curve([evaluation_set], slope * scores)
    probabilities = evaluation_set.compute_unlabelled_probabilities(slope * scores)
    hidden_set = hide_labelled_rows(evaluation_set, classes)
    expected = estimate_calibration_curve(hidden_set, logit(probabilities)[:, None])
    assert curve["x"] == pytest.approx(expected["x"])
    assert curve["y"] == pytest.approx(expected["y"], abs=0.06)
    assert (np.abs(np.subtract(curve["y"], curve["x"])).max() > 0.15) == (slope != 1)


@pytest.mark.slow
def test_pu_calibration_intervals_cover_the_diagonal_of_true_probabilities():
    samples = (draw_pu_set(2000, False, seed) for seed in range(30))
    curves = [estimate_pu_calibration_curve([rows], scores) for rows, scores, _ in samples]
    x, low, high = (np.concatenate([c[key] for c in curves]) for key in ("x", "low", "high"))
    assert np.mean((low <= x) & (x <= high)) >= 0.92


def test_pu_calibration_intervals_cover_the_other_priors():
    evaluation_set, scores, _ = draw_pu_set(5000, False)
    variants = [replace(evaluation_set, prior=prior) for prior in (PRIOR, 0.12, 0.3)]
    known, estimated = (estimate_pu_calibration_curve(v, scores) for v in (variants[:1], variants))
    assert estimated["y"] == known["y"]
    assert estimated["low"][5] < 0.5 * known["low"][5]
    assert estimated["high"][5] > 1.5 * known["high"][5]


def test_multiclass_calibration_compares_confidence_with_accuracy():
    generator = np.random.default_rng(0)
    logits = 2 * generator.normal(size=(20_000, 4))
    labels = (logits + generator.gumbel(size=logits.shape)).argmax(axis=1)
    evaluation_set = LabelledEvaluationSet(np.arange(len(labels)), labels, np.ones(len(labels)))
    correct, overconfident = (
        estimate_calibration_curve(evaluation_set, s * logits) for s in (1, 3)
    )
    assert correct["y"] == pytest.approx(correct["x"], abs=0.04)
    assert (np.array(overconfident["high"]) < overconfident["x"]).all()


def test_regression_calibration_ignores_rows_without_weight():
    generator = np.random.default_rng(0)
    predictions = 100 * expit(generator.normal(size=5000))
    labels, weights = 2 * predictions + generator.normal(size=5000), np.arange(5000) % 2.0
    labels[weights == 0] = -1000
    evaluation_set = RegressionEvaluationSet(np.arange(5000), labels, weights)
    curve = estimate_calibration_curve(evaluation_set, predictions[:, None])
    assert curve["y"] == pytest.approx(2 * np.array(curve["x"]), abs=0.3)
