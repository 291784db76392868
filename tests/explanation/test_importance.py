from dataclasses import replace
from functools import partial

import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import roc_auc_score

from werm.classifiers.inputs import EncodedSample, build_observed
from werm.evaluation.folds import build_fold_plan
from werm.evaluation.problem import Problem
from werm.explanation.columns import Column, ColumnModel
from werm.explanation.estimates import compute_criterion
from werm.explanation.held_out import HeldOutRows, Sample
from werm.explanation.importance import estimate_importance
from werm.preprocessing.encoder import EncodedRows
from werm.preprocessing.grouping import Grouping
from werm.preprocessing.labels.meaning import UNLABELLED, LabelMeaning
from werm.risk.estimators.auto import build_auto_rewrite

PRIOR = 0.19


def compute_log_odds(features):
    return 2 * features[:, 0] + features[:, 1] * features[:, 2] - 2.5


def draw_table(row_count, width=4, seed=0):
    generator = np.random.default_rng(seed)
    features = generator.normal(size=(row_count, width)).astype(np.float32)
    classes = generator.random(row_count) < expit(compute_log_odds(features))
    return features, classes, classes & (generator.random(row_count) < 0.25)


def build_rows(features, labels, is_pu=True, score=None, columns=None, group_ids=None):
    def score_rows(features, sparse=None, fold=None):
        return compute_log_odds(features)[:, None].astype(float)

    sample = EncodedSample(features, None, Grouping(group_ids=group_ids))
    labels = np.where(labels, 1, UNLABELLED if is_pu else 0)
    observed = build_observed(sample, labels, (0, 1), LabelMeaning(), 0)
    estimator = partial(build_auto_rewrite, prior=PRIOR) if is_pu else build_auto_rewrite
    plan = build_fold_plan(Problem.from_estimator(observed, estimator), 5, None)
    columns = columns or [Column(i, "number", np.array([i])) for i in range(features.shape[1])]
    return HeldOutRows(ColumnModel(score or score_rows, columns), plan, EncodedRows(features, None))


def count_scores(rows):
    """Return `rows` with a model that appends the size of each call to the returned list."""
    sizes = []

    def score(features, sparse=None, fold=None):
        sizes.append(len(features))
        return rows.model.score(features)

    return replace(rows, model=replace(rows.model, score=score)), sizes


@pytest.mark.parametrize("is_pu", [True, False])
@pytest.mark.parametrize("rule", ["auc", "error", "log_loss"])
def test_criterion_is_that_of_cross_validation(rule, is_pu):
    features, classes, flags = draw_table(3000)
    rows = build_rows(features, flags if is_pu else classes, is_pu)
    evaluation_set, scores = rows.evaluation_set, rows.model.score(features)
    sample = Sample(np.arange(len(scores)), evaluation_set.weights)
    expected_loss = {
        "auc": evaluation_set.compute_rank_loss,
        "error": lambda values: evaluation_set.estimate_metrics(values)["error"].value,
        "log_loss": evaluation_set.compute_log_loss,
    }[rule]
    worse = scores + 2 * features[:, 3:]
    first, second = (compute_criterion(evaluation_set, rule, sample, s) for s in (worse, scores))
    expected = expected_loss(worse) - expected_loss(scores)
    assert first.subtract(second).value == pytest.approx(expected)


def test_interacting_columns_matter_and_an_unused_one_does_not():
    features, classes, _ = draw_table(4000)
    importance = estimate_importance(build_rows(features, classes, False), "log_loss", 40_000)
    assert importance.index[0] == 0
    assert (importance["low"][[0, 1, 2]] > 0).all()
    assert importance.loc[3].tolist() == [0, 0, 0]


@pytest.mark.slow
def test_intervals_from_pu_labels_cover_the_population_value():
    features, _, flags = draw_table(400_000, seed=1000)
    baseline, expected = roc_auc_score(flags, compute_log_odds(features)), []
    for index in range(2):
        permuted = features.copy()
        permuted[:, index] = np.roll(permuted[:, index], 1)
        expected.append(baseline - roc_auc_score(flags, compute_log_odds(permuted)))
    tables = (draw_table(2000, seed=seed) for seed in range(40))
    frames = [estimate_importance(build_rows(x, flags), "auc", 5000) for x, _, flags in tables]
    values, lows, highs = np.array([frame.loc[[0, 1]] for frame in frames]).transpose(2, 0, 1)
    assert values.mean(axis=0) == pytest.approx(expected, abs=0.01)
    assert np.mean((lows <= expected) & (expected <= highs)) >= 0.9
    assert ((highs - lows).mean(axis=0) < 7 * values.std(axis=0)).all()


def test_dependent_rows_widen_the_interval():
    features, _, flags = (np.repeat(array, 10, axis=0) for array in draw_table(1000))
    widths = []
    for group_ids in (None, np.arange(len(flags)) // 10):
        frame = estimate_importance(build_rows(features, flags, group_ids=group_ids), "auc", 40_000)
        widths.append(frame["high"][0] - frame["low"][0])
    assert widths[1] > 1.5 * widths[0]


def test_each_fold_scores_only_its_held_out_rows_and_inputs_move_together():
    features, _, flags = draw_table(500)
    features[:, 1] = features[:, 2] = features[:, 3] = np.arange(500)
    calls = []

    def score(features, sparse=None, fold=None):
        calls.append((fold, features))
        return features[:, :1].astype(float)

    columns = [Column("a", "number", np.array([0, 1])), Column("b", "date", np.array([2, 3]))]
    rows = build_rows(features, flags, score=score, columns=columns)
    estimate_importance(rows, "auc", 3000)
    assert {fold for fold, _ in calls} == set(range(5))
    for fold, inputs in calls:
        assert np.isin(inputs[:, 1:], rows.plan.folds[fold].held_out).all()
        assert (inputs[:, 2] == inputs[:, 3]).all()
        assert (inputs[:, 1] != inputs[:, 2]).any()


def test_subsample_keeps_every_row_of_the_rare_label():
    features, _, flags = draw_table(50_000)
    flags[np.flatnonzero(flags)[300:]] = False
    rows, sizes = count_scores(build_rows(features, flags))
    sample = rows.sample_by_label(1000)
    assert set(np.flatnonzero(flags)) <= set(sample.indices)
    assert np.bincount(flags[sample.indices], sample.weights) == pytest.approx([49_700, 300])
    estimate_importance(rows, "auc", 5000)
    assert sum(sizes) <= 5000


@pytest.mark.slow
def test_wide_table_is_screened_without_losing_an_interaction():
    features, classes, _ = draw_table(2000, width=400)
    columns = [Column(i, "number", np.array([i])) for i in reversed(range(400))]
    rows, sizes = count_scores(build_rows(features, classes, False, columns=columns))
    importance = estimate_importance(rows, "log_loss", 40_000)
    assert set(importance.index[:3]) == {0, 1, 2}
    assert importance["importance"].notna().sum() == 100
    assert sum(sizes) <= 40_000 + 40 * 401
