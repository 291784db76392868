"""The members' arrays reproduce LightGBM and scikit-learn, and their targets the risk."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.sparse import csr_array
from sklearn.linear_model import LogisticRegression, Ridge

from werm.blend import linear, trees
from werm.blend.stacking import HeldOutSample
from werm.blend.targets import Target, build_target, can_blend
from werm.risk.rewrite import Refresh, Rewrite

GENERATOR = np.random.default_rng(0)
ROWS = np.arange(400)
X = GENERATOR.normal(size=(400, 4)).astype(np.float32)
SIGNAL = X[:, 0] + X[:, 1] * X[:, 2] + GENERATOR.normal(0, 0.5, 400)
WEIGHTS = GENERATOR.uniform(0.5, 1.5, 400)
TARGETS = {
    "regression": Target(ROWS, SIGNAL, WEIGHTS, 0),
    "binary": Target(ROWS, (SIGNAL > 0).astype(int), WEIGHTS, 2),
    "multiclass": Target(ROWS, np.digitize(SIGNAL, [-1, 1]), WEIGHTS, 3),
}


@pytest.mark.parametrize("task", TARGETS)
def test_tree_arrays_predict_as_lightgbm_does(task):
    parameters = [{"num_leaves": 12, "min_data_in_leaf": count} for count in (3, 60)]
    boosters = [trees._create_booster(TARGETS[task], X, each) for each in parameters]
    member = trees._grow_trees(boosters, 4)
    thresholds = member.thresholds[np.isfinite(member.thresholds)]
    boundaries = np.append(thresholds, np.nextafter(thresholds, np.inf))
    features = np.vstack([X, np.tile(boundaries[:, None], 4)])
    expected = [
        each.predict(features, raw_score=True).reshape(len(features), -1) for each in boosters
    ]
    np.testing.assert_allclose(member.folds[1](features, None), expected[1], atol=1e-12)
    np.testing.assert_allclose(member(features, None), np.mean(expected, axis=0), atol=1e-12)


def test_trees_without_a_possible_split_are_constant():
    booster = trees._create_booster(TARGETS["binary"], 0 * X, {"num_leaves": 4})
    for _ in range(2):
        assert np.ptp(trees._grow_trees([booster], 3)(X, None)) == 0


@pytest.mark.parametrize("convert", [np.asarray, csr_array])
@pytest.mark.parametrize("task", TARGETS)
def test_linear_solver_agrees_with_scikit_learn(task, convert):
    target = TARGETS[task]
    start = np.zeros((5, target.output_count))
    actual = linear._minimize_loss(convert(X.astype(float)), target, 1, start)[:-1]
    reference = LogisticRegression() if target.class_count else Ridge()
    expected = np.atleast_2d(reference.fit(X, target.labels, WEIGHTS).coef_).T
    np.testing.assert_allclose(actual, expected, atol=0.03)


@pytest.mark.parametrize("prior", [0.25, 0.9])
def test_pu_target_is_labelled_against_the_rest_for_any_prior(prior):
    rewrite = Rewrite.of_groups([[2, 5], np.arange(8)], [[-prior, prior], [1, 0]])
    target = build_target(rewrite, 2)
    assert target.rows.tolist() == list(range(8))
    assert target.rows[target.labels == 1].tolist() == [2, 5]
    assert target.weights == pytest.approx(1)


def test_diagonal_target_has_the_importance_weights():
    weights = np.array([2.0, 0, 1])
    target = build_target(Rewrite.of_groups([[3, 4], [5]], [0.2, 0.8], weights=weights), 2)
    assert (target.rows.tolist(), target.labels.tolist()) == ([3, 5], [0, 1])
    assert target.weights == pytest.approx([0.6, 2.4])


@pytest.mark.parametrize(
    "change",
    [
        {"term": print},
        {"refresh": Refresh((0.5,), print)},
        {"offsets": np.zeros(2)},
        {"threshold": np.median},
        {"weights": np.array([1.0, -1, 1])},
        {"mixing": np.ones((2, 3))},
    ],
)
def test_risks_beyond_weighted_labels_are_not_blended(change):
    rewrite = Rewrite.of_groups([[3, 4], [5]], [0.5, 0.5])
    assert can_blend(rewrite)
    assert not can_blend(replace(rewrite, **change))


def test_subsample_keeps_small_classes_heavy_rows_and_total_weights():
    rows = np.arange(20_000)
    target = Target(rows, (rows < 30).astype(int), np.where(rows == 99, 500.0, 1), 2)
    sample = target.subsample(2000, np.random.default_rng(0))
    assert sample.sum_by_class().tolist() == [pytest.approx(2000, rel=0.1), 30]
    assert sample.weights[sample.rows == 99].tolist() == [500]
    assert sample.sum_by_class(sample.weights) == pytest.approx([20_469, 30], rel=0.05)


@pytest.mark.parametrize("task", ["regression", "binary"])
def test_stacking_follows_the_evidence_and_otherwise_the_prior(task):
    scores, counts = [X[:, 3:], 1000 * SIGNAL[:, None] + 500 * X[:, 1:2]], np.array([4, 2])
    assert HeldOutSample(TARGETS[task], {}).fit_stacking(scores, counts).weights[1] > 0.75
    small = HeldOutSample(TARGETS[task].select(ROWS < 6), {})
    equal = small.fit_stacking([X[:6, :1], 9 * X[:6, :1]], counts)
    assert equal.weights == pytest.approx([2 / 3, 1 / 3], abs=0.01)
