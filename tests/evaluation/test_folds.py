import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from werm.errors import WermError
from werm.evaluation.folds import assign_folds, plan_folds
from werm.evaluation.problem import Problem
from werm.evaluation.sets import LabelledEvaluationSet
from werm.preprocessing.grouping import Grouping
from werm.risk.estimators.shift import build_uniform_rewrite
from werm.risk.observed import Observed
from werm.stats.duplicates import group_equal_rows
from werm.stats.sampling import assign_round_robin_folds

ROWS = np.arange(2000)
ENTITIES = ROWS // 10
# At least two rows of each of two classes, which is the minimum for cross-validation.
LABELS = st.lists(st.integers(0, 3), max_size=60).map(lambda rest: np.array([0, 0, 1, 1, *rest]))
FOLD_COUNTS, SEEDS = st.integers(2, 8), st.integers(0, 1000)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def make_evaluation_set(labels, group_ids=None):
    rows, weights = np.arange(len(labels)), np.ones(len(labels))
    return LabelledEvaluationSet(rows, labels, weights, group_ids=group_ids)


def make_plan(labels, **grouping):
    observed = Observed(
        labelled=ROWS,
        labels=labels.astype(int),
        strata=np.zeros(len(ROWS), int),
        unlabelled=ROWS[:0],
        class_names=("a", "b"),
        stratum_names=("all",),
        class_shares=np.full(2, np.nan),
        stratum_shares=np.ones(1),
        grouping=Grouping(**grouping),
    )
    return plan_folds(
        Problem(observed, build_uniform_rewrite(observed)), 5, ROWS[:, None].astype(float)
    )


@pytest.mark.parametrize("rare_label", [0, 1])
def test_groups_share_fold_and_rare_label_is_spread(rare_label):
    is_rare = (ROWS % 10 == 0) & (ENTITIES < 10)
    plan = make_plan(is_rare == rare_label, group_ids=ENTITIES)
    assert [len(np.unique(ENTITIES[fold.held_out])) for fold in plan.folds] == [40] * 5
    assert [is_rare[fold.held_out].sum() for fold in plan.folds] == [2] * 5


def test_class_within_single_group_is_rejected():
    with pytest.raises(WermError, match="single group"):
        make_plan(ENTITIES == 0, group_ids=ENTITIES)


@pytest.mark.parametrize("group_ids", [None, ENTITIES])
@pytest.mark.parametrize("time_count", [2, 7, 2000])
def test_forward_folds_train_on_earlier_rows_of_other_groups(rng, group_ids, time_count):
    times = rng.permutation(ROWS % time_count).astype(float)
    plan = make_plan(rng.integers(2, size=2000), times=times, group_ids=group_ids)
    forward = plan.folds[plan.ensemble_size :]
    for held_out, excluded in forward:
        training = np.delete(ROWS, excluded)
        assert times[training].max() < times[held_out].min()
        if group_ids is not None:
            assert not np.isin(group_ids[held_out], group_ids[training]).any()
    scored = np.concatenate([fold.held_out for fold in forward])
    assert sorted(scored) == np.flatnonzero(times >= np.median(times)).tolist()
    assert plan.forward_set.rows.tolist() == scored.tolist()


@pytest.mark.parametrize("times", [np.zeros(2000), ROWS])
def test_time_order_without_valid_fold_is_rejected(times):
    with pytest.raises(WermError, match="Forward-in-time folds"):
        make_plan(ROWS < 300, times=times)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(LABELS, FOLD_COUNTS, SEEDS)
def test_folds_partition_rows_and_are_stratified(labels, max_count, seed):
    folds = assign_folds(make_evaluation_set(labels), max_count, seed)
    assert sorted(np.concatenate(folds)) == list(range(len(labels)))
    assert len(folds) == min(max_count, np.sort(np.bincount(labels))[-2])
    counts = np.array([np.bincount(labels[fold], minlength=4) for fold in folds])
    assert np.ptp(counts, axis=0).max() <= 1
    assert np.ptp(counts.sum(axis=1)) <= 1
    repeated = assign_folds(make_evaluation_set(labels), max_count, seed)
    assert all(map(np.array_equal, folds, repeated))


@settings(derandomize=True, deadline=None, max_examples=50)
@given(LABELS, FOLD_COUNTS, SEEDS, st.data())
def test_folds_partition_groups(labels, max_count, seed, data):
    size = len(labels) - 4
    ids = data.draw(st.lists(st.integers(0, 12), min_size=size, max_size=size))
    group_ids = np.array([0, 1, 2, 3, *ids])
    folds = assign_folds(make_evaluation_set(labels, group_ids), max_count, seed)
    assert sorted(np.concatenate(folds)) == list(range(len(labels)))
    fold_groups = [np.unique(group_ids[fold]) for fold in folds]
    assert sorted(np.concatenate(fold_groups)) == sorted(set(group_ids))
    assert all(map(len, fold_groups))
    assert np.ptp([len(groups) for groups in fold_groups]) <= 1


@settings(derandomize=True, deadline=None, max_examples=50)
@given(LABELS, FOLD_COUNTS)
def test_round_robin_folds_are_balanced(labels, fold_count):
    folds = assign_round_robin_folds(len(labels), fold_count)
    assert np.ptp(np.bincount(folds, minlength=fold_count)) <= 1
    folds = assign_round_robin_folds(len(labels), fold_count, labels)
    for label in set(labels):
        assert np.ptp(np.bincount(folds[labels == label], minlength=fold_count)) <= 1


def test_class_with_single_row_is_rejected():
    with pytest.raises(WermError, match="none of its rows can be held out"):
        assign_folds(make_evaluation_set(np.arange(9) // 8), 3, seed=0)


@pytest.mark.parametrize(("distinct_count", "expected_fold_count"), [(300, 1), (2, 5)])
def test_equal_rows_share_fold_unless_value_is_common(rng, distinct_count, expected_fold_count):
    evaluation_set, features = make_evaluation_set(rng.integers(2, size=900)), ROWS % distinct_count
    duplicate_ids = group_equal_rows(features[:, None], evaluation_set.rows)
    folds = assign_folds(evaluation_set, 5, 0, duplicate_ids)
    values = np.concatenate([np.unique(features[fold]) for fold in folds])
    assert np.bincount(values).max() == expected_fold_count
    assert sorted(np.concatenate(folds)) == list(range(900))
