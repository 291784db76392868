from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression

from werm import PUClassifier, WermError, estimate_prior
from werm.data.datasets import digits
from werm.data.simulation import labelling
from werm.preprocessing.validation import read_flags
from werm.risk.priors import estimate_prior_metrics
from werm.stats.prior import estimate_mixture_proportion

pytestmark = pytest.mark.filterwarnings("error")


def make_gaussians(rows=600, prior=0.3, separation=6.0, labelled_count=60):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(rows, 3)), np.arange(rows) < rows * prior
    X[y, 0] += separation
    return X, np.arange(rows) < labelled_count


@pytest.mark.parametrize(
    "labels",
    [
        [1, 0],
        [1, -1],
        [True, False],
        ["Yes", " no"],
        ["TRUE", "false"],
        [1, np.nan],
        ["1", ""],
        ["yes", np.nan],
        pd.Series([True, None], dtype="boolean"),
        pd.DataFrame({"flag": [1.0, None]}),
    ],
)
def test_labels_can_have_any_boolean_spelling(labels):
    assert read_flags(labels, "labeled").tolist() == [True, False]


@pytest.mark.parametrize(("rows", "prior", "labelled_count"), [(150, 0.3, 25), (3000, 0.01, 20)])
@pytest.mark.slow
def test_small_tables_and_rare_positives_are_estimated(rows, prior, labelled_count):
    estimate = estimate_prior(*make_gaussians(rows, prior, labelled_count=labelled_count))
    assert float(estimate) == pytest.approx(prior, rel=0.25)
    assert labelled_count / rows <= estimate.low <= prior <= estimate.high < 1.5 * prior


@pytest.mark.slow
def test_real_table_estimate_ignores_scale_and_missing_values():
    X, benign = load_breast_cancer(return_X_y=True)
    rng = np.random.default_rng(0)
    labeled = (benign == 0) & (rng.random(len(X)) < 0.4)
    X[rng.random(X.shape) < 0.1] = np.nan
    estimate = float(estimate_prior(X, labeled))
    assert estimate == pytest.approx(1 - benign.mean(), abs=0.05)
    rescaled = X * 10.0 ** rng.integers(-6, 7, X.shape[1]) + 1000
    assert float(estimate_prior(rescaled, labeled)) == pytest.approx(estimate, abs=0.005)


@pytest.mark.slow
def test_categorical_signal_is_found_among_mixed_columns():
    X, labeled = make_gaussians(separation=0)
    table = pd.DataFrame(X).assign(
        kind=np.where(np.arange(600) < 180, "fraud", None),
        name=[f"row {i}" for i in range(600)],
        text=X[:, 1].astype(str),
        day=pd.to_datetime(X[:, 2] * 1e15),
        wait=pd.to_timedelta(X[:, 2], unit="D"),
        count=pd.array([1, None, 3] * 200, dtype="Int64"),
        empty=np.nan,
    )
    with pytest.warns(UserWarning, match="Dropped: 'name'"):
        assert float(estimate_prior(table, labeled)) == pytest.approx(0.3, abs=0.03)


@pytest.mark.slow
def test_separate_positives_are_excluded_from_prior():
    X, labeled = make_gaussians(prior=0.4, labelled_count=150)
    table = pd.DataFrame(X, columns=list("abc"))
    estimate = estimate_prior(table[~labeled], positives=table.loc[labeled, list("cba")])
    assert float(estimate) == pytest.approx(90 / 450, abs=0.03)


@pytest.mark.slow
def test_estimate_depends_only_on_seed():
    first, again, other = (estimate_prior(*make_gaussians(), seed=seed) for seed in (1, 1, 2))
    assert first == again != other


@pytest.mark.slow
def test_overlap_gives_upper_bound():
    with pytest.warns(UserWarning, match="Only an upper bound"):
        estimate = estimate_prior(*make_gaussians(2000, separation=1.5, labelled_count=200))
    assert (estimate.upper_bound_only, estimate.informative, estimate.low) == (True, True, 0.1)
    assert 0.3 < estimate.high < 0.7


@pytest.mark.slow
def test_no_signal_gives_uninformative_estimate():
    with pytest.warns(UserWarning, match="has no information"):
        estimate = estimate_prior(*make_gaussians(separation=0))
    assert (estimate.informative, estimate.low, estimate.high) == (False, 0.1, 1)


@pytest.mark.parametrize(("prior", "positive_count"), [(0.02, 30), (0.3, 30), (0.8, 500)])
def test_interval_covers_prior_for_perfect_ranking(prior, positive_count):
    rng = np.random.default_rng(0)
    proportions = rng.binomial(2000, prior, 300) / 2000
    results = [
        estimate_mixture_proportion(rng.uniform(0, proportion, (5, positive_count)), 2000)
        for proportion in proportions
    ]
    assert np.mean([result.low <= prior <= result.high for result in results]) > 0.92
    assert np.mean([result.upper_bound_only for result in results]) < 0.1


@pytest.mark.parametrize("separation", np.arange(0.5, 6.5, 0.5))
@pytest.mark.parametrize(("prior", "positive_count"), [(0.3, 30), (0.3, 100), (0.05, 50)])
def test_interval_covers_at_every_separation(separation, prior, positive_count):
    rng, covered_count = np.random.default_rng(0), 0
    for _ in range(300):
        unlabelled = rng.normal(size=2000) + separation * (rng.random(2000) < prior)
        positives = rng.normal(separation, size=positive_count)
        ranks = (np.sort(-unlabelled).searchsorted(-positives) + rng.random(positive_count)) / 2001
        result = estimate_mixture_proportion(ranks[None], 2000)
        covered_count += result.low <= prior <= result.high
    assert covered_count >= 0.93 * 300


X, LABELED = make_gaussians()


@pytest.mark.slow
def test_format_spec_applies_to_value():
    estimate = estimate_prior(X, LABELED)
    assert f"{estimate:.2f}" == f"{estimate.prior:.2f}"
    assert f"{estimate}" == str(estimate)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"labeled": None}, "known positives once"),
        ({"positives": X}, "known positives once"),
        ({"labeled": LABELED[1:]}, "600 rows and labeled has 599"),
        ({"labeled": LABELED * 2}, "holds 2, which is not a flag"),
        ({"labeled": X}, "one flag for each row"),
        ({"labeled": np.arange(600) < 3}, "3 known positives"),
        ({"labeled": np.ones(600)}, "0 other rows"),
        ({"labeled": None, "positives": X[:, :2]}, "has the column 2"),
        ({"X": csr_array(X)}, "sparse"),
        ({"X": np.ones((600, 2))}, "0 is constant"),
        ({"X": np.where(X > 8, np.inf, X)}, "column 0 holds an infinite"),
        ({"X": ["12,5", *map(str, X[1:, 0])]}, "holds '12,5'"),
    ],
)
def test_invalid_input_error_names_cause(overrides, message):
    with pytest.raises(WermError, match=message):
        estimate_prior(**{"X": X, "labeled": LABELED} | overrides)


@pytest.mark.parametrize("disjoint", [False, True])
@pytest.mark.slow
def test_metrics_are_scaled_and_ignore_true_prior(disjoint):
    dataset = digits.load_digit_images(None, positive=[0, 2, 4, 6, 8], uniform_target=False)
    rows = np.arange(len(dataset.train.labels))
    observed = labelling.simulate_pu_labels(dataset, rows, 0, positives=200, disjoint=disjoint)
    pixels = dataset.train.inputs.reshape(len(rows), -1).astype(np.float32)
    observed = replace(observed, features=pixels.__getitem__)
    metrics = estimate_prior_metrics(observed)
    truth = dataset.train.labels[observed.unlabelled].mean()
    assert metrics["prior"] == pytest.approx(truth, abs=0.04)

    scaled = estimate_prior_metrics(replace(observed, class_shares=np.array([0.9, 0.1])), scale=0.5)
    for key in ("prior", "prior_low", "prior_high"):
        assert scaled[key] == pytest.approx(metrics[key] / 2)
    assert scaled["prior_error"] == pytest.approx(scaled["prior"] - 0.1)
    assert estimate_prior_metrics(observed, min_prior=0.7)["prior"] == 0.7
    with pytest.warns(UserWarning, match="reaches 1"):
        assert estimate_prior_metrics(observed, scale=9)["prior_is_unknown"]


@pytest.mark.slow
def test_train_warns_if_prior_is_upper_bound(run_train, write_plugin):
    source = """
from dataclasses import replace
from werm.risk.estimators.pu import build_nnpu_rewrite

def estimator(observed):
    one_pixel = lambda rows: observed.features(rows)[:, [20]]
    return build_nnpu_rewrite(replace(observed, features=one_pixel), prior="auto")
"""
    result = run_train("PU estimator=nnpu estimator.prior=auto fit.steps=2")
    assert result.results.prior_error.item() < 0.06
    assert "upper bound" not in result.err

    files = {"blurred.py": source, "estimator/blurred.yaml": "_target_: blurred.estimator"}
    result = run_train(
        "PU estimator=blurred fit.steps=2", *write_plugin(files), output_name="blurred"
    )
    assert result.results.prior_is_upper_bound.item() == 1
    assert "give the prior if you know it" in result.err


def make_panel(noise):
    """Return 8 rows of each of 400 entities. 40% of the entities are positive, and 15% labelled."""
    rng, entities = np.random.default_rng(0), np.repeat(np.arange(400), 8)
    centres = rng.normal(size=(400, 6)) + 2 * (np.arange(400) < 160)[:, None]
    values = centres[entities] + rng.normal(0, noise, (len(entities), 6))
    return pd.DataFrame(values).add_prefix("x"), entities < 60, entities


def assert_near_panel_prior(prior, low, high):
    assert prior == pytest.approx(0.4, abs=0.06)
    assert low < 0.4 < high


@pytest.mark.slow
def test_prior_counts_near_duplicates_once():
    X, labels, _ = make_panel(noise=0.05)
    estimate = estimate_prior(X, labels)
    assert_near_panel_prior(estimate.prior, estimate.low, estimate.high)
    assert estimate_prior(X, labels, group="none").high < 0.2


@pytest.mark.slow
def test_classifier_prior_counts_near_duplicates_once():
    X, labels, _ = make_panel(noise=0.05)
    with pytest.warns(UserWarning, match="near-duplicates"):
        model = PUClassifier(learner=LogisticRegression()).fit(X, labels)
    assert model.prior_ == pytest.approx(0.4, abs=0.06)


@pytest.mark.slow
def test_prior_counts_each_entity_once():
    X, labels, entities = make_panel(noise=0.4)
    with pytest.warns(UserWarning, match="Detected an entity key"):
        estimate = estimate_prior(X.assign(customer_id=entities), labels)
    assert_near_panel_prior(estimate.prior, estimate.low, estimate.high)
    assert estimate_prior(X, labels, groups=entities) == estimate
    assert estimate_prior(X.assign(k=entities), labels, group="k") == estimate
