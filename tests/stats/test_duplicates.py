import numpy as np
import pytest

from werm.preprocessing.grouping import Grouping
from werm.stats.duplicates import group_near_duplicates

ROWS = np.arange(2000)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize(
    ("width", "noise", "size", "rate"),
    [
        (8, 0.05, 10, 0.5),
        (4, 0.02, 2, 0.5),
        (200, 0.3, 10, 0.5),
        (8, 0, 50, 0.5),
        (8, 0.05, 10, 0.03),
    ],
)
def test_near_duplicates_are_grouped(rng, width, noise, size, rate):
    entities = ROWS // size
    features = rng.normal(size=(2000, width))[entities] + rng.normal(0, noise, (2000, width))
    labels = (rng.random(2000) < rate)[entities].astype(int)
    group_ids = group_near_duplicates(features, ROWS, labels)
    assert np.mean(group_ids == group_ids[entities * size]) > 0.98
    assert len(np.unique(group_ids)) == pytest.approx(2000 / size, rel=0.05)


@pytest.mark.parametrize("width", [1, 3, 8, 100])
@pytest.mark.parametrize("distribution", ["continuous", "integer", "clustered"])
def test_independent_rows_are_not_grouped(rng, width, distribution):
    features = rng.normal(size=(2000, width))
    labels = (features.sum(1) > 0).astype(int)
    if distribution == "integer":
        features = features.round()
        labels = features.sum(1).astype(int) % 2
    elif distribution == "clustered":
        labels = ROWS % 40
        features += 50 * rng.normal(size=(40, width))[labels]
    assert group_near_duplicates(features, ROWS, labels) is None


@pytest.mark.parametrize("labelled_count", [30, 60])
@pytest.mark.parametrize("cluster_count", [1, 3])
def test_isolated_rare_class_is_not_grouped(rng, labelled_count, cluster_count):
    features = rng.normal(size=(2000, 4))
    features[ROWS[:60], ROWS[:60] % cluster_count] += 20
    assert group_near_duplicates(features, ROWS, (labelled_count > ROWS).astype(int)) is None


def test_independent_sample_has_one_row_per_group_and_represents_rows():
    group_ids = np.repeat(np.arange(2000), np.where(np.arange(2000) < 1000, 1, 9))
    rows = Grouping(group_ids=group_ids).sample_independent_rows(np.arange(10_000), seed=0)
    assert len(np.unique(group_ids[rows])) == len(rows)
    assert np.mean(rows < 1000) == pytest.approx(0.1, abs=0.03)
