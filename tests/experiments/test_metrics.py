"""F1 and the worst stratum's error, against scikit-learn's values and the stored strata."""

import numpy as np
import pytest
from sklearn.metrics import f1_score

from werm.evaluation.sets import LabelledEvaluationSet, PUEvaluationSet
from werm.experiments.results import compute_f1_score


def draw_scores(row_count):
    generator = np.random.default_rng(0)
    labels = (generator.random(row_count) < 0.3).astype(int)
    return labels, generator.normal(2 * labels - 1.2), generator.random(row_count)


def test_weighted_f1_matches_scikit_learn():
    labels, scores, weights = draw_scores(500)
    expected = pytest.approx(f1_score(labels, scores > 0, sample_weight=weights))
    assert compute_f1_score((scores > 0) != labels, labels, weights) == expected
    evaluation_set = LabelledEvaluationSet(np.arange(500), labels, weights)
    f1 = evaluation_set.estimate_metrics(scores[:, None])["f1"]
    assert f1.value == expected
    assert f1.low < f1.value < f1.high


def test_f1_from_pu_labels_covers_the_true_value():
    labels, scores, uniforms = draw_scores(20_000)
    ones, pu_labels = np.ones(20_000), labels * (uniforms < 0.3)
    evaluation_set = PUEvaluationSet(np.arange(20_000), pu_labels, ones, ones > 0, labels.mean())
    f1 = evaluation_set.estimate_metrics(scores[:, None])["f1"]
    assert f1.high - 0.05 < f1.low < f1_score(labels, scores > 0) < f1.high


@pytest.mark.slow
@pytest.mark.parametrize("validation", ["none", "folds"])
def test_run_reports_f1_and_worst_stratum_error(run_train, validation):
    result = run_train(f"PU estimator=nnpu fit.steps=30 validation={validation}")
    (record,) = result.store.read_records()
    metrics, stratum_errors = record.metrics, record.strata["test_error"]
    assert metrics["test_worst_stratum_error"] == max(stratum_errors) > metrics["test_error"]
    # The strata are the digits, and the even ones are positive.
    true_positives = (np.array(record.strata["target_share"]) * np.subtract(1, stratum_errors))[::2]
    expected = 1 / (1 + metrics["test_error"] / (2 * true_positives.sum()))
    assert metrics["test_f1"] == pytest.approx(expected, abs=0.005)
