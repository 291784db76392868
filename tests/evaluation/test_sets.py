from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import expit, logit
from sklearn.metrics import f1_score, roc_auc_score

from werm.evaluation.ranking import rank_unlabelled_rows
from werm.evaluation.sets import LabelledEvaluationSet, PUEvaluationSet
from werm.risk import mixing
from werm.risk.losses import compute_zero_one_loss
from werm.risk.rewrite import Rewrite, compute_partial_risks

NO_ROWS = np.arange(0)


def make_pu_sample(seed, rows, prior=0.3, label_frequency=0.25, separation=2.0):
    """Return a PU set of two normal classes, its true log-odds (rows, 1) and its true classes."""
    rng = np.random.default_rng(seed)
    is_positive = rng.random(rows) < prior
    log_odds = separation * (rng.normal(size=rows) + separation * (is_positive - 0.5)) + logit(
        prior
    )
    is_labelled = is_positive & (rng.random(rows) < label_frequency)
    evaluation_set = PUEvaluationSet(
        np.arange(rows), is_labelled * 1, np.ones(rows), np.ones(rows, bool), prior
    )
    return evaluation_set, log_odds[:, None], is_positive


def compute_true_metrics(log_odds, is_positive):
    predictions = log_odds[:, 0] > 0
    return {
        "error": np.mean(predictions != is_positive),
        "auc": roc_auc_score(is_positive, log_odds),
        "precision": is_positive[predictions].mean(),
        "recall": predictions[is_positive].mean(),
        "f1": f1_score(is_positive, predictions),
    }


def test_error_equals_pu_risk_with_zero_one_loss():
    evaluation_set, log_odds, _ = make_pu_sample(0, 2000)
    rewrite = Rewrite.of_groups(
        [evaluation_set.is_labelled, evaluation_set.is_population_sample], mixing.pu(0.3)
    )
    terms = map(torch.tensor, rewrite.compute_row_terms())
    risk = compute_partial_risks(
        compute_zero_one_loss, torch.tensor(log_odds[rewrite.rows]), *terms
    ).sum()
    assert evaluation_set.estimate_metrics(log_odds)["error"].value == pytest.approx(float(risk))


@pytest.mark.parametrize(
    ("rows", "prior", "label_frequency"), [(400, 0.3, 0.25), (5000, 0.02, 0.4)]
)
@pytest.mark.slow
def test_intervals_have_nominal_coverage(rows, prior, label_frequency):
    expected = compute_true_metrics(*make_pu_sample(0, 400_000, prior)[1:])
    covered = []
    for seed in range(1, 151):
        evaluation_set, log_odds, _ = make_pu_sample(seed, rows, prior, label_frequency)
        estimates = evaluation_set.estimate_metrics(log_odds)
        covered.append(
            [
                estimates[k].low <= expected[k] <= estimates[k].high
                for k in expected
                if k in estimates
            ]
        )
    assert np.mean(covered, axis=0) == pytest.approx(0.95, abs=0.045)


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("label_type", ["pu", "classes"])
@pytest.mark.slow
def test_calibration_recovers_log_odds_at_any_scale(label_type, outputs):
    evaluation_set, log_odds, is_positive = make_pu_sample(1, 100_000)
    if label_type == "classes":
        evaluation_set = LabelledEvaluationSet(
            evaluation_set.rows, is_positive * 1, evaluation_set.weights
        )
    scores = np.hstack([np.full_like(log_odds, 3), 0.01 * log_odds + 7])[:, -outputs:]
    calibrated = evaluation_set.fit_calibration(scores)(scores)
    calibrated = calibrated[:, -1] - calibrated[:, 0] * (outputs - 1)
    assert np.abs(expit(calibrated) - expit(log_odds[:, 0])).mean() < 0.01


def test_separate_positives_give_true_metrics():
    _, log_odds, is_positive = make_pu_sample(2, 30_000)
    scores = np.vstack(
        [log_odds, make_pu_sample(3, 3000, prior=1 - 1e-9)[1] - logit(1 - 1e-9) + logit(0.3)]
    )
    is_labelled = np.arange(len(scores)) >= len(log_odds)
    evaluation_set = PUEvaluationSet(
        np.arange(len(is_labelled)), is_labelled * 1, np.ones(len(is_labelled)), ~is_labelled, 0.3
    )
    estimates = {
        name: interval.value for name, interval in evaluation_set.estimate_metrics(scores).items()
    }
    assert estimates == pytest.approx(compute_true_metrics(log_odds, is_positive), abs=0.02)


def test_positives_at_k_match_true_count():
    evaluation_set, log_odds, is_positive = make_pu_sample(
        4, 20_000, prior=0.1, label_frequency=0.5
    )
    ranking = rank_unlabelled_rows(evaluation_set, log_odds, NO_ROWS)
    assert sorted(ranking.rows) == np.flatnonzero(~evaluation_set.is_labelled).tolist()
    assert ranking.probabilities.sum() == pytest.approx(2000 - evaluation_set.is_labelled.sum())
    for k in (200, 1000, 5000):
        expected, low, high = ranking.estimate_positives_at_k(k)
        assert low <= is_positive[ranking.rows[:k]].sum() <= high
        assert is_positive[ranking.rows[:k]].sum() == pytest.approx(expected, rel=0.1)


def test_labelled_negatives_are_omitted_and_positive_count_is_preserved():
    evaluation_set, log_odds, is_positive = make_pu_sample(5, 5000)
    negatives = np.flatnonzero(~is_positive)[:2000]
    ranking = rank_unlabelled_rows(evaluation_set, log_odds, negatives)
    assert not np.isin(ranking.rows, negatives).any()
    assert ranking.probabilities.sum() == pytest.approx(1500 - evaluation_set.is_labelled.sum())


@pytest.mark.parametrize("set_class", [LabelledEvaluationSet, PUEvaluationSet])
def test_repeated_rows_within_groups_do_not_narrow_intervals(set_class):
    rng = np.random.default_rng(0)
    labels = (rng.random(1000) < 0.2).astype(int)
    scores = (rng.normal(size=1000) + 1.5 * labels - 0.7)[:, None]
    extra = (np.ones(1000, bool), 0.3) if set_class is PUEvaluationSet else ()
    evaluation_set = set_class(np.arange(1000), labels, np.ones(1000), *extra)
    copies = np.repeat(np.arange(1000), 10)
    repeated = replace(evaluation_set.select(copies), group_ids=copies).estimate_metrics(
        scores[copies]
    )
    for name, expected in evaluation_set.estimate_metrics(scores).items():
        assert repeated[name] == pytest.approx(expected, abs=0.005)


@pytest.mark.parametrize("group_count", [15, 100])
@pytest.mark.slow
def test_intervals_cover_with_unequal_groups(group_count):
    rng = np.random.default_rng(0)
    expected, covered = {"auc": 0.8556, "error": 0.2266, "recall": 0.7734}, []
    for _ in range(200):
        group_ids = np.repeat(np.arange(group_count), rng.integers(1, 30, group_count))
        labels = group_ids % 2
        noise = 0.8 * rng.normal(size=group_count)[group_ids]
        scores = noise + 0.6 * rng.normal(size=len(labels)) + 1.5 * labels - 0.75
        evaluation_set = LabelledEvaluationSet(
            np.arange(len(labels)), labels, np.ones(len(labels)), group_ids=group_ids
        )
        estimates = evaluation_set.estimate_metrics(scores[:, None])
        covered.append([estimates[n].low <= v <= estimates[n].high for n, v in expected.items()])
    assert np.mean(covered, axis=0).min() >= 0.92
