"""Groups and time, through `werm train` and the scikit-learn estimators."""

import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import ExtraTreesClassifier

from werm import PUClassifier, ShiftClassifier
from werm.cli import main

pytestmark = pytest.mark.slow

ENTITIES = np.repeat(np.arange(200), 10)
LEARNER = ExtraTreesClassifier(10, min_samples_leaf=2)


def generate_panel(noise=0.05, seed=0):
    """Return features and labels. The labels are random, so the AUC for new entities is 0.5."""
    random = np.random.default_rng(seed)
    values = random.normal(size=(200, 8))[ENTITIES] + random.normal(0, noise, (2000, 8))
    return pd.DataFrame(values).add_prefix("x"), random.integers(2, size=200)[ENTITIES]


def generate_drifting_table():
    """The informative column changes each year, so only rows of the same year predict a label."""
    values = np.random.default_rng(0).normal(size=(2000, 4))
    periods = np.arange(2000) // 500
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(366 * periods, "D")
    table = pd.DataFrame(values).add_prefix("x").assign(day=dates)
    return table, (values[np.arange(2000), periods] > 0).astype(int)


@pytest.fixture
def train_table(run_train, tmp_path):
    def run(table, line=""):
        table.to_csv(tmp_path / "train.csv", index=False)
        base = f"dataset=table dataset.path={tmp_path}/train.csv dataset.label=y fit.steps=200"
        result = run_train(f"{base} {line}")
        result.summary = " ".join(result.out.split())
        return result

    return run


def assert_chance_interval(low, high):
    assert low < 0.5 < high
    assert high - low > 0.12  # 0.06 if the 2,000 rows were counted


@pytest.mark.parametrize(
    ("column", "line", "message"),
    [
        ("customer_id", "", "key: rows with the same 'customer_id'"),
        ("k", "dataset.ignore=k", "key: rows with the same 'k'"),
        ("region", "dataset.group=region", "Rows with the same 'region'"),
        (None, "", "2,000 rows have near-duplicates"),
    ],
)
def test_command_holds_out_entities(train_table, tmp_path, column, line, message):
    features, labels = generate_panel()
    result = train_table(features.assign(y=labels, **({column: ENTITIES} if column else {})), line)
    assert_chance_interval(*result.results[["validation_auc_low", "validation_auc_high"]].iloc[0])
    assert message in result.summary
    assert "200 groups" in result.summary
    features.to_csv(path := tmp_path / "without_key.csv", index=False)
    assert main(["predict", str(result.store.root), str(path), "-o", f"{tmp_path}/p.csv"]) == 0


def test_group_none_treats_rows_as_independent(train_table):
    features, labels = generate_panel()
    result = train_table(features.assign(y=labels, customer_id=ENTITIES), "dataset.group=none")
    assert result.results.validation_auc.item() > 0.7
    assert "held out together" not in result.summary


def test_test_intervals_count_groups_and_shared_entities_are_reported(train_table, tmp_path):
    features, labels = generate_panel(seed=1)
    features.assign(y=labels, user=ENTITIES + 190).to_csv(tmp_path / "test.csv", index=False)
    features, labels = generate_panel()
    table = features.assign(y=labels, user=ENTITIES)
    result = train_table(table, f"dataset.test_path={tmp_path}/test.csv")
    assert_chance_interval(*result.results[["test_auc_low", "test_auc_high"]].iloc[0])
    assert "100 of the 2,000 test rows have a 'user' that occurs in training" in result.summary


def test_key_is_detected_across_a_file_of_positives(train_table, tmp_path):
    features, labels = generate_panel(noise=0.5)
    table = features.assign(user=ENTITIES, y="")
    table[labels == 1].drop(columns="y").to_csv(tmp_path / "positives.csv", index=False)
    line = (
        f"dataset.positives_path={tmp_path}/positives.csv estimator.prior=0.2 dataset.ignore=user"
    )
    result = train_table(table[labels == 0], line)
    assert_chance_interval(*result.results[["validation_auc_low", "validation_auc_high"]].iloc[0])


def test_command_evaluates_forward_in_time_and_ranks_every_row(train_table):
    table, labels = generate_drifting_table()
    flags = labels * (np.arange(2000) % 2)
    table = table.assign(day=table.day.dt.strftime("%d %b %Y"), y=np.where(flags, "1", ""))
    result = train_table(table, "dataset.time=day estimator.prior=0.5 validation.rule=last")
    assert result.results.validation_auc.item() == pytest.approx(0.5, abs=0.1)
    assert "trained on earlier rows only" in result.summary
    ranking = pd.read_csv(next(result.store.root.glob("runs/*/ranking.csv")))
    assert len(ranking) == 2000 - flags.sum()


@pytest.mark.parametrize("line", ["dataset.group=custmer", "dataset.time=custmer"])
def test_unknown_column_is_named(train_table, line):
    features, labels = generate_panel()
    result = train_table(features.assign(y=labels, customer=ENTITIES), line)
    assert result.status == 2
    assert "custmer" in result.err


@pytest.mark.parametrize("learner", [None, LEARNER])
@pytest.mark.parametrize("source", ["groups", "column", "position", "key", "duplicates"])
def test_estimators_hold_out_entities(learner, source):
    X, y = generate_panel()
    if source in ("column", "position", "key"):
        X = X.assign(user=ENTITIES)
    X = X.to_numpy() if source == "position" else X
    parameters = {"learner": learner, "group": {"column": "user", "position": 8}.get(source)}
    model = ShiftClassifier(**parameters) if learner is None else PUClassifier(0.6, **parameters)
    with warnings.catch_warnings(record=True, action="always") as caught:
        model.fit(X, y, groups=ENTITIES if source == "groups" else None)
    assert_chance_interval(*model.estimates_["auc"][1:])
    assert any("200 groups" in sentence for sentence in model.assumptions_)
    assert len(caught) == (source in ("key", "duplicates"))
    assert len(model.predict(X)) == 2000


def test_estimator_evaluates_forward_in_time():
    X, y = generate_drifting_table()
    assert ShiftClassifier(learner=LEARNER).fit(X, y).estimates_["auc"].value > 0.85
    model = ShiftClassifier(learner=LEARNER, time="day").fit(X, y)
    assert model.estimates_["auc"].value == pytest.approx(0.5, abs=0.06)
    assert model.score(X[-500:], y[-500:]) > 0.85


def test_independent_rows_give_the_same_fit_with_and_without_detection():
    random = np.random.default_rng(0)
    codes = random.integers(30, size=2000)
    X = pd.DataFrame(random.normal(size=(2000, 4))).add_prefix("x").assign(a=codes.astype(str))
    y = (codes % 2 == 0) ^ (X.x0 > 1)
    detected, plain = (ShiftClassifier(learner=LEARNER, group=g).fit(X, y) for g in (None, "none"))
    assert detected.estimates_ == plain.estimates_


@pytest.mark.filterwarnings("ignore::werm.errors.PriorWarning")
def test_estimated_prior_matches_that_of_one_row_per_entity():
    random = np.random.default_rng(0)
    entities, labels = np.repeat(np.arange(600), 5), random.random(600) < 0.4
    centres = random.normal(size=(600, 8)) + 5 * np.outer(labels, np.eye(8)[0])
    X = centres[entities] + random.normal(0, 0.05, (3000, 8))
    flags = labels & (random.random(600) < 0.4)
    expected = PUClassifier(learner=LEARNER).fit(centres, flags).prior_
    model = PUClassifier(learner=LEARNER).fit(X, flags[entities], groups=entities)
    assert model.prior_ == pytest.approx(expected, abs=0.03)
    assert model.prior_ > 1.5 * flags.mean()


@pytest.mark.parametrize(("column", "line"), [("family", "dataset.group=family"), ("subject", "")])
def test_key_may_mix_numbers_and_codes(train_table, column, line):
    features, labels = generate_panel()
    keys = np.where(ENTITIES == 136, "136A", ENTITIES.astype(str))
    result = train_table(features.assign(**{column: keys}, y=labels), line)
    assert f"ows with the same {column!r} are held out together" in result.summary
    assert f"Dropped: {column!r} (is the key of the groups)" in result.summary
