import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier

from werm import WermError, class_weights, density_ratio_weights, estimate_class_shares

pytestmark = pytest.mark.filterwarnings("error")

METHODS = ["classifier", "kliep", LogisticRegression()]


def make_samples(shift=0.5, sd=1.0, columns=2, rows=600):
    """Return training rows, target rows, and the true weights."""
    rng = np.random.default_rng(0)
    x, target = rng.normal(0, 1, (rows, columns)), rng.normal(shift, sd, (rows, columns))
    true_weights = np.exp((x**2 - ((x - shift) / sd) ** 2).sum(axis=1) / 2)
    return x, target, true_weights / true_weights.mean()


@pytest.mark.parametrize("method", METHODS, ids=str)
@pytest.mark.slow
def test_weights_match_true_ratio_at_any_scale(method):
    x, target, true_weights = make_samples()
    weights = density_ratio_weights(x, target, method=method)
    assert weights.mean() == pytest.approx(1)
    assert np.std(weights - true_weights) < 0.5 * true_weights.std()
    unscaled = (rows * [1e6, 1e-4] + [1e9, 3] for rows in (x, target))
    assert density_ratio_weights(*unscaled, method=method) == pytest.approx(weights, abs=0.01)


@pytest.mark.parametrize("method", METHODS[:2])
@pytest.mark.slow
def test_weights_match_narrower_target(method):
    x, target, true_weights = make_samples(shift=0, sd=0.5)
    assert (
        np.std(density_ratio_weights(x, target, method=method) - true_weights)
        < 0.3 * true_weights.std()
    )


@pytest.mark.parametrize("columns", [3, 100, 300])
@pytest.mark.slow
def test_no_shift_gives_nearly_equal_weights(columns):
    x, target, _ = make_samples(shift=0, columns=columns, rows=200)
    assert density_ratio_weights(x, target).std() < 0.15


def test_overfitting_classifier_is_cross_fitted():
    x, target, true_weights = make_samples()
    weights = density_ratio_weights(x, target, method=DecisionTreeClassifier(random_state=0))
    assert np.corrcoef(weights, true_weights)[0, 1] > 0.1


def test_outlier_does_not_dominate_weights():
    x, target, true_weights = make_samples()
    x[0] = 1e6
    weights = density_ratio_weights(x, target)
    assert weights[0] < 30
    assert np.std(weights[1:] - true_weights[1:]) < 0.5 * true_weights.std()


def test_data_frames_align_by_name_with_text_and_missing_values():
    noise = np.random.default_rng(0).normal(size=2000)
    noise[::7] = np.nan
    x = pd.DataFrame({"town": np.repeat(["a", "b"], [800, 200]), "noise": noise[:1000]})
    target = pd.DataFrame({"noise": noise[1000:], "town": np.repeat(["a", "b"], [500, 500])})
    weights = pd.Series(density_ratio_weights(x, target)).groupby(x.town).mean()
    assert weights.tolist() == pytest.approx([0.625, 2.5], rel=0.05)


@pytest.mark.parametrize("numeric_count", [0, 260])
@pytest.mark.slow
def test_shift_among_rare_levels_is_detected(numeric_count):
    rng = np.random.default_rng(0)
    towns = np.array([f"town {i}" for i in range(100)])

    def make_table(counts):
        town = towns.repeat(np.repeat(counts, [30, 35, 35]))
        return pd.DataFrame(np.zeros((len(town), numeric_count))).assign(town=rng.permutation(town))

    x = make_table([30, 20, 20])
    weights = pd.Series(density_ratio_weights(x, make_table([30, 38, 2]))).groupby(x.town).mean()
    # The true ratios are 1.9 and 0.1.
    assert weights[towns[30:65]].mean() > 1.6
    assert weights[towns[65:]].mean() < 0.3


def test_dates_can_have_different_units():
    x, target = (
        pd.DataFrame({"day": pd.to_datetime((18_000 + 100 * rows[:, 0]).round(), unit="D")})
        for rows in make_samples()[:2]
    )
    mixed = density_ratio_weights(x.astype("datetime64[ns]"), target.astype("datetime64[s]"))
    assert mixed == pytest.approx(density_ratio_weights(x, target))


@pytest.mark.parametrize("method", METHODS, ids=str)
def test_disjoint_target_is_rejected(method):
    x, target, _ = make_samples(shift=0, columns=10, rows=200)
    target[:, 3] += 10
    with pytest.raises(WermError, match="does not overlap the training rows: 100%"):
        density_ratio_weights(x, target, method=method)


def test_partial_overlap_gives_warning():
    x, target, _ = make_samples(shift=0)
    target[:180] += 10
    with pytest.warns(UserWarning, match=r"in part: 3\d%"):
        density_ratio_weights(x, target)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"X_target": np.ones((2, 2))}, "too few"),
        ({"X_target": np.ones((9, 3))}, "column"),
        ({"X_target": np.full((9, 2), np.inf)}, "infinite"),
        ({"method": "kmm"}, "'classifier', 'kliep'"),
        ({"method": LogisticRegression}, r"LogisticRegression\(\)"),
    ],
)
def test_invalid_input_error_names_cause(overrides, message):
    x, target, _ = make_samples()
    with pytest.raises(WermError, match=message):
        density_ratio_weights(**{"X": x, "X_target": target} | overrides)


def make_clusters(counts, seed):
    labels = np.repeat(np.arange(len(counts)), counts)
    return np.random.default_rng(seed).normal(1.5 * np.eye(3)[labels]), labels


@pytest.mark.parametrize(
    ("class_counts", "expected"),
    [([1500, 300], [0.2, 0.8]), ([1500, 500, 200], [0.1, 0.3, 0.6]), ([500] * 3, [0.5, 0.5, 0])],
)
@pytest.mark.slow
def test_class_proportions_are_estimated_for_overlapping_classes(class_counts, expected):
    x, labels = make_clusters(class_counts, 0)
    target, _ = make_clusters([round(2000 * proportion) for proportion in expected], 1)
    y = np.array(["cat", "dog", "eel"])[labels]
    proportions = estimate_class_shares(x * [1, 1e5, 1e-3], y[:, None], target * [1, 1e5, 1e-3])
    # Over samples, a proportion's standard deviation is up to 0.03.
    assert list(proportions.values()) == pytest.approx(expected, abs=0.07)
    assert np.bincount(labels, class_weights(y, proportions)) / len(y) == pytest.approx(
        expected, abs=0.07
    )


def test_class_proportions_reject_invalid_input():
    x, labels = make_clusters([100, 100, 1], 0)
    with pytest.raises(WermError, match="class 2 has fewer than two"):
        estimate_class_shares(x, labels, x)
    with pytest.raises(WermError, match="does not overlap"):
        estimate_class_shares(x[:-1], labels[:-1], x + 20)
    with pytest.raises(WermError, match="X has 201 rows and y has 200"):
        estimate_class_shares(x, labels[:-1], x)
