"""The test of SCAR, and the bounds on the metrics under biased labelling."""

from dataclasses import replace

import numpy as np
import pytest

from werm.evaluation.selection_bias import (
    SIGNIFICANCE_LEVEL,
    bound_error,
    bound_metrics,
    run_scar_test,
)
from werm.evaluation.sets import PUEvaluationSet


def draw_sample(
    propensity, *, row_count=4000, prior=0.4, separation=2.0, seed=0, is_case_control=False
):
    """Return an evaluation set, the true log-odds (rows, 1) of two normal classes, and classes."""
    generator = np.random.default_rng(seed)
    y = generator.random(row_count) < prior
    x = generator.normal(size=row_count) + separation * (y - 0.5)
    scores = separation * x + np.log(prior / (1 - prior))
    is_labelled = y & (generator.random(row_count) < propensity(scores))
    is_population_sample = np.ones(row_count, bool)
    if is_case_control:
        is_second_half = np.arange(row_count) >= row_count // 2
        is_labelled &= is_second_half
        is_kept = ~is_second_half | is_labelled
        y, scores, is_labelled = y[is_kept], scores[is_kept], is_labelled[is_kept]
        is_population_sample = ~is_labelled
    rows, weights = np.arange(len(y)), np.ones(len(y))
    evaluation_set = PUEvaluationSet(
        rows, is_labelled.astype(int), weights, is_population_sample, prior
    )
    return evaluation_set, scores[:, None], y


@pytest.mark.slow
@pytest.mark.parametrize(
    ("row_count", "prior", "frequency", "is_case_control"),
    [(600, 0.4, 0.2, False), (600, 0.05, 0.9, False), (600, 0.8, 0.5, True)],
)
def test_false_alarms_stay_below_level_for_separable_classes(
    row_count, prior, frequency, is_case_control
):
    options = {"row_count": row_count, "prior": prior, "is_case_control": is_case_control}
    samples = (
        draw_sample(lambda _: frequency, separation=10, seed=seed, **options) for seed in range(60)
    )
    rejections = [run_scar_test(*sample[:2]).is_rejected for sample in samples]
    assert np.mean(rejections) <= SIGNIFICANCE_LEVEL


@pytest.mark.parametrize("is_case_control", [False, True])
def test_bounds_cover_truth_that_scar_estimate_misses(is_case_control):
    evaluation_set, scores, y = draw_sample(
        lambda scores: 0.6 * (scores > 1.5), is_case_control=is_case_control
    )
    test = run_scar_test(evaluation_set, scores)
    is_sampled = evaluation_set.is_population_sample
    y, predictions = y[is_sampled], scores[is_sampled, 0] > 0
    expected = {
        "error": np.mean(predictions != y),
        "recall": predictions[y].mean(),
        "precision": y[predictions].mean(),
        "f1": 2 * predictions[y].sum() / (y.sum() + predictions.sum()),
        "auc": 0.921,  # Φ(2/√2)
    }
    estimate = evaluation_set.estimate_metrics(scores)["error"]
    bounds = bound_metrics(evaluation_set, scores, test)
    assert test.is_rejected
    assert test.max_prior == pytest.approx(np.mean(scores[is_sampled] > 1.5), abs=0.03)
    assert estimate.high < expected["error"] / 2 < bounds["error"].value
    for name, (_, low, high) in bounds.items():
        assert low <= expected[name] <= high, name
    assert bounds["error"].high < 0.5


def test_too_high_prior_is_rejected_and_rounded_prior_is_not():
    evaluation_set, scores, _ = draw_sample(lambda _: 0.5, row_count=100_000, separation=10)
    assert not run_scar_test(replace(evaluation_set, prior=0.415), scores).is_rejected
    test = run_scar_test(replace(evaluation_set, prior=0.5), scores)
    assert test.is_rejected
    assert test.max_prior == pytest.approx(0.4, abs=0.01)


def test_copies_within_groups_add_no_evidence():
    evaluation_set, scores, _ = draw_sample(lambda scores: 0.6 * (scores > 1.5), row_count=300)
    copies = np.repeat(np.arange(300), 20)
    grouped = replace(evaluation_set.select(copies), group_ids=copies)
    expected = run_scar_test(evaluation_set, scores).p_value
    assert np.log(run_scar_test(grouped, scores[copies]).p_value) == pytest.approx(
        np.log(expected), rel=0.1
    )


def test_tied_scores_and_fully_labelled_positives_are_not_rejected():
    evaluation_set, scores, _ = draw_sample(lambda _: 0.3)
    assert not run_scar_test(evaluation_set, np.zeros_like(scores)).is_rejected
    assert not run_scar_test(*draw_sample(lambda _: 1.0, separation=10)[:2]).is_rejected


def test_ratio_of_one_gives_scar_interval():
    evaluation_set, scores, _ = draw_sample(lambda _: 0.3)
    expected = evaluation_set.estimate_metrics(scores)["error"][1:]
    assert bound_error(evaluation_set, scores, [1], True)[0] == pytest.approx(expected)


@pytest.mark.parametrize("is_prior_known", [True, False])
def test_upper_limit_is_attained_by_extreme_propensity(is_prior_known):
    evaluation_set, scores, y = draw_sample(
        lambda scores: np.where(scores > 0, 0.4, 0.1), row_count=200_000
    )
    if not is_prior_known:
        estimated_prior = evaluation_set.is_labelled.mean() / 0.4
        evaluation_set = replace(evaluation_set, prior=estimated_prior)
    error = np.mean((scores[:, 0] > 0) != y)
    (_, too_low), (low, high) = bound_error(evaluation_set, scores, [3, 4], is_prior_known)
    assert max(low, too_low) < error <= high < error + 0.015
