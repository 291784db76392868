import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import werm
from werm.cli import main
from werm.explanation import run as run_module
from werm.explanation.storage import read_explanation

pytestmark = pytest.mark.slow

FORMULA_NAME = "=plan <b>$\\frac$"
REASON_COLUMNS = ["reason_1", "reason_2", "reason_3"]


@pytest.fixture
def train(tmp_path, run_train):
    """Train on a table whose label follows its price, its plan, its weekday and a word."""
    generator, row_count = np.random.default_rng(0), 1200
    prices, plans = generator.uniform(0, 4000, row_count), generator.choice(["A", "B"], row_count)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(
        generator.integers(700, size=row_count), "D"
    )
    words = [f"word{letter}" for letter in "abcdefghijklmn"] + ["refund"]
    notes = pd.Series([" ".join(generator.choice(words, 4)) for _ in range(row_count)])
    log_odds = prices / 600 + 3 * (plans == "B") + 4 * (days.day_of_week == 6) - 8
    log_odds += 4 * notes.str.contains("refund").to_numpy()
    classes = generator.random(row_count) < expit(log_odds)
    labels = {
        "flags": (classes & (generator.random(row_count) < 0.6)).astype(int),
        "few_flags": (classes & (classes.cumsum() < 7)).astype(int),
        "grades": np.array(["low", "mid", "high"])[np.digitize(log_odds, [-3, 0])],
        "amounts": 100 * log_odds,
    }
    frame = pd.DataFrame(
        {
            "price": [f"${price:,.2f}" for price in prices],
            FORMULA_NAME: plans,
            "day": days.strftime("%d/%m/%Y"),
            "note": notes,
        }
    )

    def run(label, overrides="", **options):
        frame.assign(label=labels[label]).to_csv(path := tmp_path / "rows.csv", index=False)
        line = f"dataset=table dataset.path={path} dataset.label=label fit.steps=60 {overrides}"
        result = run_train(line.replace("PRIOR", f"estimator.prior={classes.mean()}"), **options)
        assert result.status == 0
        result.directory = result.store.get_run_directory(result.results["run"][0])
        result.explanation, result.path = read_explanation(result.directory), path
        return result

    return run


def list_figures(result):
    paths = (result.store.root / "figures").glob("*-selected-*.png")
    return {path.stem.split("-")[-1] for path in paths}


def test_ranking_and_predictions_quote_cells_as_written(train, tmp_path):
    result = train("flags", "PRIOR")
    output = tmp_path / "scored.csv"
    command = ["predict", str(result.store.root), str(result.path), "-o", str(output)]
    assert main([*command, "--reasons"]) == 0
    for path in (result.directory / "ranking.csv", output):
        table = pd.read_csv(path, dtype=str, keep_default_na=False)
        table = table.sort_values("probability", key=pd.to_numeric)
        assert table["reason_1"].iloc[:100].str.contains(r"\(-").all()
        assert table["reason_1"].iloc[-100:].str.contains(r"\(\+").all()
        for row in table.to_dict("records"):
            starts = [f"{name} = {row[name]} (" for name in ("price", "day")]
            starts += [f"'{FORMULA_NAME} = {row[FORMULA_NAME]} (", "note "]
            assert all(row[name].startswith(tuple(starts)) for name in REASON_COLUMNS if row[name])
    assert table["reason_1"].str.startswith("note has 'refund'").any()

    reasons = werm.load_model(result.directory).explain_rows(pd.read_csv(result.path)[:20], 1)
    for reason, name in zip(table.sort_index()["reason_1"], reasons["column"], strict=False):
        assert reason.removeprefix("'").startswith(name)
    assert main(command) == 0
    assert pd.read_csv(output).columns[-1] == "probability"


def test_responses_are_in_original_units_and_levels(train):
    responses = train("amounts", "dataset.task=regression").explanation["responses"]
    curves = {
        (each["column"], each["view"]): pd.Series(np.ravel(each["response"]), each["values"])
        for each in responses
    }
    prices = curves["price", "number"]
    assert np.polyfit(prices.index, prices, 1)[0] == pytest.approx(100 / 600, rel=0.2)
    assert next(each["unit"] for each in responses if each["column"] == "price") == "$"
    plans = curves[FORMULA_NAME, "level"]
    assert plans["B"] - plans["A"] == pytest.approx(300, rel=0.2)
    assert curves["day", "weekday"].idxmax() == "Sun"
    assert curves["note", "term"].idxmax() == "refund"


def test_report_is_rebuilt_from_the_stored_run_and_escapes_names(train):
    result = train("flags", "PRIOR")
    result.path.unlink()
    assert main(["report", str(result.store.root)]) == 0
    assert list_figures(result) == {"importance", "gain", "calibration", "responses"}
    html = (result.store.root / "report.html").read_text()
    assert "=plan &lt;b&gt;$\\frac$" in html
    assert "<b>" not in html


@pytest.mark.parametrize(
    ("label", "overrides"), [("grades", ""), ("amounts", "dataset.task=regression")]
)
def test_gain_curve_needs_two_classes(train, label, overrides):
    result = train(label, overrides, with_report=True)
    assert list_figures(result) == {"importance", "calibration", "responses"}


def test_unknown_prior_withholds_only_probabilities(train):
    result = train("few_flags", "estimator.prior=auto", with_report=True)
    assert list_figures(result) == {"importance", "gain", "responses"}
    assert result.explanation["response_name"] == "score"
    assert "do not identify the prior" in (result.store.root / "report.html").read_text()
    assert pd.read_csv(result.directory / "ranking.csv")["reason_1"].notna().all()


def test_large_ranking_has_reasons_for_its_top_rows(train, monkeypatch):
    monkeypatch.setattr(run_module, "_REASON_VALUE_COUNT", 1_000_000)
    result = train("flags", "PRIOR model=linear")
    [count] = re.findall(r"reasons for its top (\d+) rows", " ".join(result.out.split()))
    has_reason = pd.read_csv(result.directory / "ranking.csv")["reason_1"].notna()
    assert has_reason.tolist() == (has_reason.index < int(count)).tolist()


def test_older_run_reports_and_says_why_it_has_no_reasons(tmp_path, capsys):
    stored = Path(__file__).parents[1] / "experiments/stored"
    directory = shutil.copytree(stored / "format-2-table", tmp_path / "out")
    assert main(["report", str(directory)]) == 0
    assert "What the model uses" not in (directory / "report.html").read_text()
    paths = [str(directory), str(directory / "new.csv"), "-o", str(tmp_path / "scored.csv")]
    assert main(["predict", *paths, "--reasons"]) == 2
    assert "has no explanation.json" in capsys.readouterr().err
