"""`werm weights` with margins, a target sample, estimates and a report."""

import io
import re
import shlex
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import werm
from werm.cli import main

SURVEY = """\
region,sex,age,pw,school,income,owner
North,F,30,1,a,10,yes
North,F,50,2,a,20,no
North,M,40,1,b,,yes
North,F,60,3,b,40,yes
South,F,20,1,c,30,no
South,M,45,2,c,60,no
South,M,25,1,d,50,
North,M,55,1,d,20,yes
"""
SAMPLE = pd.read_csv(io.StringIO(SURVEY))
HEADER = "variable,level,share\n"
MARGINS = HEADER + "region,North,0.4\nregion,South,0.6\nsex,F,0.5\nsex,M,0.5\n"
MAPPING = {"region": {"North": 0.4, "South": 0.6}, "sex": {"F": 0.5, "M": 0.5}}
CELL_COUNTS = "region,sex,persons\nNorth,F,10\nNorth,M,30\nSouth,F,25\nSouth,M,35\n"
BY = "--target target.csv --by region sex"


@pytest.fixture
def run_weights(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)

    def run_command(line=BY, target=MARGINS, table=SURVEY):
        Path("in.csv").write_text(table, "utf-8")
        Path("target.csv").write_text(target, "utf-8")
        status = main(["weights", "in.csv", "-o", "out.csv", *shlex.split(line)])
        out, err = capsys.readouterr()
        weights = pd.read_csv("out.csv").weight.to_numpy() if Path("out.csv").exists() else None
        return SimpleNamespace(status=status, out=re.sub(" +", " ", out), err=err, weights=weights)

    return run_command


@pytest.mark.parametrize(
    "target",
    [
        MARGINS,
        MARGINS.replace("sex,F", "Sex.,F"),
        MARGINS.replace("0.5", "50%") + "age,mean,41.5\n",
        "Census\n\nShare;Level;VARIABLE\n40,0%;north;Region\n50%;F;sex\n"
        "60%;South;region\n50%;M;sex\n",
        "variable,level,n\nregion,North,4 000\n,South,6000\n,Total,10000\nsex,F,5000\n,M,5000\n",
    ],
)
def test_margins_file_variants_equal_the_function(run_weights, target):
    result = run_weights(f"{BY} --base-weight pw", target)
    assert result.weights == pytest.approx(werm.calibrate_weights(SAMPLE, MAPPING, SAMPLE.pw))


@pytest.mark.parametrize("separator", [":", " / "])
def test_joint_margin_mean_and_bounds_equal_the_function(run_weights, separator):
    joint = {("North", "F"): 3, ("North", "M"): 3, ("South", "F"): 1, ("South", "M"): 3}
    rows = "".join(f"region{separator}sex,{separator.join(k)},{n}\n" for k, n in joint.items())
    result = run_weights(f"{BY} age --bounds 0.5 1.6", f"{HEADER}{rows}age,Mean,40\n")
    margins = {("region", "sex"): joint, "age": 40}
    assert result.weights == pytest.approx(
        werm.calibrate_weights(SAMPLE, margins, None, (0.5, 1.6))
    )


def test_joint_table_takes_base_weights_and_can_have_a_level_column(run_weights):
    table, target = "level,pw\n1,1\n1,3\n2,1\n", "level,share\n1,2\n2,1\n"
    result = run_weights("--target target.csv --by level --base-weight pw", target, table)
    assert result.weights == pytest.approx([0.5, 1.5, 1])


def test_balance_shows_variables_that_were_not_weighted_on(run_weights):
    result = run_weights("--target target.csv --by region", MARGINS + "height,mean,170\n")
    assert "region South 37.5% 60.0% 60.0% -0.462 0.000" in result.out
    assert "sex F 50.0% 44.0% 50.0% 0.000 -0.120" in result.out
    assert "standard deviations in sex" in result.err
    assert "The balance of height is not shown" in result.err


@pytest.mark.slow
def test_estimates_and_report(run_weights):
    table, target = (text.replace("North", "<b>") for text in (SURVEY, MARGINS))
    line = f"{BY} --estimate income owner"
    result = run_weights(f"{line} --group school --report r.html", target, table)
    is_known = SAMPLE.income.notna()
    mean = np.average(SAMPLE.income[is_known], weights=result.weights[is_known])
    assert re.search(rf"income mean {mean:.2f} [\d.]+ [\d.]+ to [\d.]+ 7\n", result.out)
    is_known = SAMPLE.owner.notna()
    proportion = np.average(SAMPLE.owner[is_known] == "yes", weights=result.weights[is_known])
    assert f"owner yes {proportion:.2%}" in result.out
    assert run_weights(line, target, table).out.split("\n\n")[2] != result.out.split("\n\n")[2]
    page = Path("r.html").read_text("utf-8")
    assert page.count("data:image/png") == 2
    assert f"{mean:.2f}" in page
    assert "&lt;b&gt;" in page
    assert "<b>" not in page


@pytest.mark.slow
def test_target_sample_equals_reweighter_and_leaves_out_the_outcome(run_weights):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame(
        {"sex": rng.choice(["F", "M"], 400), "age": rng.normal(40, 9, 400).round(1)}
    )
    rows["income"] = (rows.age + rng.normal(size=400)).round(1)
    sample = rows[rng.random(400) < rows.age / 90].assign(pw=2)
    line = "--target-sample target.csv --base-weight pw --estimate income"
    target = rows.rename(columns=str.upper).to_csv(index=False, sep=";", decimal=",")
    result = run_weights(line, target, sample.to_csv(index=False))
    expected = werm.Reweighter().fit(sample[["sex", "age"]], rows[["sex", "age"]]).weights_
    assert result.weights == pytest.approx(expected)
    assert "Weighting on sex, age." in result.err
    assert f" {rows.income.mean():.6g} " in result.out
    # Nearly all of the variance is that of the target sample's mean age.
    error = float(re.findall(r"income mean \S+ (\S+)", result.out)[-1])
    assert error == pytest.approx(rows.income.sem(), rel=0.1)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"target": MARGINS.replace("0.6", "0.4")}, "target.csv: .* region adds up to 0.8"),
        ({"target": MARGINS.replace("M,0.5", "M,0.4\nsex,X,0.1")}, r"sex level 'X' \(10.00%\)"),
        (
            {"line": "--target target.csv --by sex", "target": HEADER + "sex,F,71\nsex,M,12\n"},
            "sex adds up to 83, as .* a missing level",
        ),
        ({"target": MARGINS.replace("South", "Sotuh")}, "line 6: .* 'South' of region"),
        ({"target": MARGINS + "sex,F,0.1\n"}, "line 6: 'F' of sex is listed twice"),
        ({"target": MARGINS + "sex,X,-1\n"}, "line 6: share is '-1'"),
        ({"target": MARGINS.replace("F,0.5", "F,50%")}, "line 5: .* others are percentages"),
        ({"target": MARGINS + "sex,,0.1\n"}, "line 6: sex is blank"),
        ({"target": MARGINS + "region:sex,a:b:c,1\n"}, "line 6: the level 'a:b:c' must have"),
        ({"target": MARGINS.replace("level", "levle")}, "no column 'level'"),
        ({"line": "--target target.csv", "target": CELL_COUNTS}, "joint table, name .* with --by"),
        ({"line": f"{BY} age"}, "no margin for 'age'"),
        ({"line": f"{BY} --bounds 0.9 1.1"}, "infeasible for region: .* 'North'"),
        ({"line": f"{BY} --bounds 3 0.3"}, "low < 1 < high"),
        ({"line": f"{BY} --base-weight income"}, "line 4: income is blank"),
        (
            {"line": f"{BY} --base-weight pw", "table": SURVEY.replace("30,1,", "30,-1,")},
            "line 2: pw is '-1'",
        ),
        ({"line": f"{BY} --estimate incme"}, "Did you mean income"),
        ({"line": f"{BY} --estimate age --group owner"}, "line 8: owner is blank"),
        ({"line": f"{BY} --estimate age --group region"}, "standard error would be 0"),
        ({"line": f"{BY} --group school"}, "Add --estimate"),
        ({"line": f"{BY} --report in.csv"}, "overwrite the input"),
        ({"line": f"{BY} --report out.csv"}, "unsupported suffix"),
        ({"line": f"{BY} --target-sample target.csv"}, "cannot be combined"),
        ({"line": "--time age --event owner --bounds 0.5 2"}, "cannot be combined"),
        ({"line": "--target-sample target.csv"}, "Give it as --target"),
        (
            {"line": "--target-sample target.csv", "target": CELL_COUNTS},
            "table of counts or proportions in the column 'persons'",
        ),
        (
            {"line": "--target-sample target.csv --base-weight pw", "target": SURVEY},
            "unequal weights in the column 'pw'",
        ),
        ({"line": "--target-sample target.csv", "target": "a,b\n1,2\n"}, "share no column"),
    ],
)
def test_bad_input_gives_an_error_and_no_output(run_weights, inputs, message):
    result = run_weights(**inputs)
    assert (result.status, result.weights) == (2, None)
    assert re.search(message, result.err)


def test_interval_of_a_rare_level_is_within_0_and_100_percent(run_weights):
    result = run_weights(f"{BY} --estimate owner", table=SURVEY.replace("yes", "no", 3))
    low, high = map(float, re.search(r"owner yes \S+ \S+ (\S+)% to (\S+)%", result.out).groups())
    assert 0 < low < high < 100


def test_all_margins_are_used_without_by(run_weights):
    expected = werm.calibrate_weights(SAMPLE, MAPPING)
    assert run_weights("--target target.csv").weights == pytest.approx(expected)


def test_invalid_outcome_cell_suggests_no_training_option(run_weights):
    table = SURVEY + SURVEY.partition("\n")[2] * 20 + "North,F,30,1,a,DK,yes\n"
    error = run_weights(f"{BY} --estimate income", table=table).err
    assert "leave it blank" in error
    assert "dataset." not in error
