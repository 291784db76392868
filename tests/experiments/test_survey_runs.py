"""`werm train` with given weights, margins, a target sample, regression and censored times."""

import json

import numpy as np
import pandas as pd
import pytest

from werm import ShiftRegressor, load_model
from werm.cli import main
from werm.runs.selection import select_final_run
from werm.stats.balance import Balance

pytestmark = pytest.mark.slow

REGRESSION = "dataset.task=regression dataset.label=income"


def generate_people(seed, row_count, female_proportion):
    """The noise of income is 2,000 for men and 8,000 for women, so its RMSE depends on the mix."""
    rng = np.random.default_rng(seed)
    is_female, age = rng.random(row_count) < female_proportion, rng.integers(20, 60, row_count)
    income = 30_000 + 500 * age + rng.normal(size=row_count) * np.where(is_female, 8000, 2000)
    table = pd.DataFrame(
        {"sex": np.where(is_female, "F", "M"), "age": age, "income": income.round()}
    )
    return table.assign(
        pw=np.where(is_female, 0.2 / female_proportion, 0.8 / (1 - female_proportion))
    )


SAMPLE = generate_people(0, 900, 0.7)
POPULATION_RMSE = np.sqrt(0.2 * 8000**2 + 0.8 * 2000**2)
MARGINS = "variable,level,share\nsex,F,20\nsex,M,80\nage,mean,39.5\n"


@pytest.fixture
def train_table(run_train, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "margins.csv").write_text(MARGINS)
    generate_people(1, 1500, 0.2)[["sex", "age"]].to_csv("population.csv", index=False)

    def run(line, table=SAMPLE):
        table.to_csv("sample.csv", index=False)
        result = run_train(
            f"dataset=table dataset.path=sample.csv fit.steps=60 fit.evaluations=3 {line}"
        )
        result.message = " ".join(result.err.split())
        if not result.status:
            result.metrics = result.results.iloc[0]
            result.directory = result.store.get_run_directory(select_final_run(result.store))
        return result

    return run


def read_balance(result):
    content = json.loads((result.directory / "balance.json").read_text())
    return Balance.from_dict(content).to_frame().set_index(["variable", "level"])


@pytest.mark.parametrize(
    "line",
    [
        "dataset.weight=pw",
        "dataset.ignore=pw dataset.target=margins.csv",
        "dataset.weight=pw dataset.target={sex:{F:20,M:80},age:39.5} estimator=raking",
        "dataset.ignore=pw dataset.target_path=population.csv estimator=density_ratio",
        "dataset.ignore=pw dataset.strata=sex dataset.target={F:20,M:80}",
    ],
)
def test_regression_metrics_are_for_the_target(train_table, line):
    generate_people(2, 900, 0.7).to_csv("test.csv", index=False)
    result = train_table(f"{REGRESSION} dataset.test_path=test.csv {line}")
    for split in ("validation", "test"):
        low, high = result.metrics[[f"{split}_rmse_low", f"{split}_rmse_high"]]
        assert 0.8 * POPULATION_RMSE < low < POPULATION_RMSE < high < 1.25 * POPULATION_RMSE
    assert "pw" not in json.loads((result.directory / "columns.json").read_text())["columns"]


def test_balance_shows_whether_the_estimator_meets_the_margins(train_table):
    line = f"{REGRESSION} dataset.ignore=pw dataset.target=margins.csv"
    balance = read_balance(train_table(line))
    assert balance.weighted.tolist() == pytest.approx([0.2, 0.8, 39.5])
    unweighted = read_balance(train_table(f"{line} estimator=uniform"))
    assert unweighted.weighted["sex", "F"] == pytest.approx((SAMPLE.sex == "F").mean())


def test_command_estimator_and_loaded_run_predict_alike(train_table):
    table = SAMPLE.assign(income=SAMPLE.income.mask(SAMPLE.index % 50 == 0))
    table.loc[1, "income"] = -1
    result = train_table(f"{REGRESSION} dataset.weight=pw dataset.target=margins.csv", table)
    assert result.metrics.rows == table.income.count()
    assert main(["predict", "out", "population.csv", "-o", "predicted.csv"]) == 0
    predicted = pd.read_csv("predicted.csv")
    assert predicted.columns.tolist() == ["sex", "age", "prediction"]
    assert np.abs(predicted.prediction - 30_000 - 500 * predicted.age).mean() < 1000
    X = predicted[["sex", "age"]]
    assert load_model("out").predict(X) == pytest.approx(predicted.prediction, rel=1e-5)
    model = ShiftRegressor(
        {"sex": {"F": 20, "M": 80}, "age": 39.5}, missing_values=[], max_steps=60
    )
    model.fit(table[["sex", "age"]], table.income, sample_weight=table.pw)
    assert model.predict(X) == pytest.approx(predicted.prediction, rel=0.02)


def test_regression_folds_respect_groups_and_time(train_table):
    table = SAMPLE.assign(household=SAMPLE.index // 3, day=SAMPLE.index)
    line = "dataset.weight=pw dataset.group=household dataset.time=day"
    metrics = train_table(f"{REGRESSION} {line}", table).metrics
    assert metrics.validation_rmse == pytest.approx(POPULATION_RMSE, rel=0.2)
    assert 0.7 * POPULATION_RMSE < metrics.validation_rmse_low < metrics.validation_rmse


def test_separate_positives_need_no_weights_but_a_prior(train_table):
    positives = generate_people(3, 900, 0.2).query("income > 55_000")
    positives.drop(columns="pw").to_csv("positives.csv", index=False)
    line = "dataset.positives_path=positives.csv dataset.weight=pw"
    result = train_table(f"{line} estimator.prior={len(positives) / 900}")
    assert result.metrics.validation_auc > 0.9
    assert "has no column 'pw'" in " ".join(result.out.split())
    assert "The prior could not be estimated" in " ".join(train_table(line).out.split())


def test_pu_labels_are_weighted_to_margins(train_table):
    table = SAMPLE.assign(flag=np.where((SAMPLE.income > 55_000) & (SAMPLE.index % 2), 1, None))
    line = "dataset.label=flag dataset.ignore=pw dataset.target=margins.csv estimator.prior=0.22"
    result = train_table(line, table)
    assert read_balance(result).weighted["sex", "F"] == pytest.approx(0.2)
    assert result.metrics.validation_auc > 0.9


@pytest.mark.parametrize("task", ["classification", "regression"])
def test_censored_times_give_unbiased_predictions(train_table, task):
    rng = np.random.default_rng(0)
    x = rng.integers(2, size=3000)
    times, censoring_times = rng.exponential(1 + x), rng.exponential(1.5, 3000)
    events = np.where(times <= censoring_times, "yes", "no")
    table = pd.DataFrame({"x": x, "years": np.minimum(times, censoring_times), "died": events})
    line = "dataset.label=years dataset.event=died dataset.horizon=2 fit.steps=300"
    train_table(f"{REGRESSION if task == 'regression' else ''} {line}", table)
    model, scales = load_model("out"), np.array([1, 2])
    X, probabilities = pd.DataFrame({"x": [0, 1]}), 1 - np.exp(-2 / scales)
    if task == "regression":
        assert model.predict(X) == pytest.approx(scales * probabilities, abs=0.07)
    else:
        assert model.predict_proba(X)[:, 1] == pytest.approx(probabilities, abs=0.04)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dataset.label=income", "dataset.task=regression"),
        ("dataset.label=income dataset.target=margins.csv", "dataset.task=regression"),
        (f"{REGRESSION} dataset.label=sex", "line 2"),
        (f"{REGRESSION} dataset.weight=sex", "is not a number"),
        (f"{REGRESSION} dataset.weight=pww", "pww"),
        (f"{REGRESSION} dataset.positive=1", "dataset.positive is for classes"),
        (f"{REGRESSION} estimator.prior=0.3", "estimator.prior is for PU labels"),
        (f"{REGRESSION} estimator=raking", "needs the target's margins"),
        (f"{REGRESSION} validation.rule=auc", "is for classes"),
        (f"{REGRESSION} validation=none", "Use validation=folds"),
        (f"{REGRESSION} dataset.bounds=[0.5,2]", "dataset.bounds needs margins"),
        (f"{REGRESSION} dataset.target=margins.csv dataset.bounds=[0.9,1.1]", "sex"),
        (f"{REGRESSION} dataset.target=margins.csv dataset.strata=sex", "dataset.target_columns"),
        (f"{REGRESSION} dataset.target=margins.csv dataset.target_path=population.csv", "both set"),
        (f"{REGRESSION} dataset.target={{a:1,b:2}}", "has no margins"),
        (f"{REGRESSION} dataset.target_path=population.csv estimator=kliep", "estimator=auto"),
        (f"{REGRESSION} dataset.horizon=3", "dataset.event"),
        (f"{REGRESSION} dataset.event=sex", "not a flag"),
        ("dataset.label=age dataset.event=sex", "dataset.horizon"),
    ],
)
def test_invalid_combinations_name_the_cause(train_table, line, message):
    result = train_table(line)
    assert (result.status, result.results) == (2, None)
    assert message in result.message


@pytest.mark.parametrize(
    ("target", "message"),
    [(SAMPLE.sex.value_counts().reset_index(), "table of counts"), (SAMPLE, "unequal weights")],
)
def test_frequency_table_and_weighted_target_are_rejected(train_table, target, message):
    target.to_csv("target.csv", index=False)
    result = train_table(f"{REGRESSION} dataset.weight=pw dataset.target_path=target.csv")
    assert result.status == 2
    assert message in result.message


def test_design_weights_behind_calibrated_weights_are_not_features(train_table):
    table = SAMPLE.assign(inflation=np.random.default_rng(0).uniform(5, 50, len(SAMPLE)).round(2))
    table["weight"] = table.inflation * np.where(table.age > 40, 0.03, 0.05)
    result = train_table(f"{REGRESSION} dataset.weight=weight", table)
    columns = json.loads((result.directory / "columns.json").read_text())["columns"]
    assert list(columns) == ["sex", "age"]


def test_regression_rejects_a_copy_of_the_label_unless_included(train_table):
    table, line = SAMPLE.assign(thousands=SAMPLE.income / 1000), f"{REGRESSION} dataset.weight=pw"
    assert "'thousands' leaks the label" in train_table(line, table).message
    assert train_table(f"{line} dataset.include=thousands", table).status == 0
