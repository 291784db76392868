import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path
from types import SimpleNamespace

import duckdb
import numpy as np
import pandas as pd
import pytest

import werm
from werm.cli import main

SURVEY = "id,region\n1,North\n2,North\n3,South\n4,North\n"
TARGET = "region,share\nNorth,0.375\nSouth,0.625\n"
EXPECTED_WEIGHTS = [0.5, 0.5, 2.5, 0.5]
STRATA_ARGUMENTS = "in.csv --by region --target target.csv -o out.csv"
CENSORING_ARGUMENTS = "in.csv --time t --event e -o out.csv"


@pytest.fixture
def run_weights(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "temp").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temp"))

    def run_command(line=STRATA_ARGUMENTS, table=SURVEY, target=TARGET):
        Path("in.csv").write_bytes(table if isinstance(table, bytes) else table.encode())
        Path("target.csv").write_text(target)
        status = main(["weights", *shlex.split(line)])
        assert not list(Path("temp").iterdir())
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run_command


def read_weights():
    return pd.read_csv("out.csv").weight.tolist()


def test_summary_is_printed_and_cells_are_kept(run_weights):
    result = run_weights(table=SURVEY.replace("\n1,", "\n001,"))
    assert (result.status, result.err) == (0, "")
    assert result.out.splitlines() == [
        "Rows: 4",
        "Effective sample size: 2.3 (57.1% of the rows)",
        "Largest weight: 2.500",
        "Design effect: 1.75",
        "Weights: min 0.500, 5% 0.500, 25% 0.500, median 0.500, 75% 1.000, 95% 2.200, max 2.500",
        "",
        "Variable    Level      Sample    Weighted    Target    SMD before    SMD after",
        "----------  -------  --------  ----------  --------  ------------  -----------",
        "region      North       75.0%       37.5%     37.5%         0.816        0.000",
        "region      South       25.0%       62.5%     62.5%        -0.816        0.000",
        "",
        "Written to out.csv",
    ]
    expected = "id,region,weight\n001,North,0.5\n2,North,0.5\n3,South,2.5\n4,North,0.5\n"
    assert Path("out.csv").read_text() == expected


@pytest.mark.slow
def test_strata_weights_load_neither_pandas_nor_a_framework(run_weights):
    run_weights()
    arguments = ["weights", *STRATA_ARGUMENTS.split()]
    code = f"import sys, werm.cli; werm.cli.main({arguments}); print(*sys.modules)"
    output = subprocess.check_output([sys.executable, "-c", code], text=True)
    assert "Written to" in output
    modules = set(output.split())
    assert "duckdb" in modules
    assert not modules & {"pandas", "torch", "hydra", "omegaconf", "pytorch_lightning", "sklearn"}


@pytest.mark.parametrize(
    ("target", "note"),
    [
        (TARGET, ""),
        ("Census\n\nPeople;REGION\n5 000;South\n3 000;North\n", "header is line 3"),
        ("region;share\nNorth;37,5%\nSouth;62,5%\nTotal;100%\n", "last row is a total"),
        ("region,year,Share\nNorth,2020,3\nSouth,2020,5\nWest,2020,0\n", ""),
        ("region,share\n north ,3\nSOUTH,5\n", "counted 'North' as 'north'"),
        ("region,share\nNorth,30%\nSouth,50%\n", "add up to 80.0%"),
    ],
)
def test_target_variants_give_the_same_weights(run_weights, target, note):
    result = run_weights(target=target)
    assert read_weights() == pytest.approx(EXPECTED_WEIGHTS)
    assert note in result.err if note else not result.err


def test_multiple_columns_match_strata_weights(run_weights):
    rng = np.random.default_rng(0)
    rows = pd.DataFrame({"a": rng.choice(["x", "X", "NA"], 5000), "b": rng.integers(3, size=5000)})
    strata = list(zip(rows.a, rows.b, strict=True))
    proportions = {stratum: i + 1 for i, stratum in enumerate(sorted(set(strata)))}
    target = "b,a,n\n" + "".join(f"{b},{a},{n}\n" for (a, b), n in proportions.items())
    run_weights(STRATA_ARGUMENTS.replace("region", "a b"), rows.to_csv(index=False), target)
    assert read_weights() == pytest.approx(werm.strata_weights(strata, proportions))


def test_common_case_variants_of_a_stratum_are_ambiguous(run_weights):
    table = "region\n" + "North\n" * 3 + "NORTH\n" * 3 + "South\n" * 2
    assert re.search("'North' .* 'NORTH' .*--case-sensitive=true", run_weights(table=table).err)
    assert (
        "no proportion for 'NORTH'"
        in run_weights(f"{STRATA_ARGUMENTS} --case-sensitive=true", table).err
    )
    run_weights(f"{STRATA_ARGUMENTS} --case-sensitive=false", table)
    assert read_weights() == [0.5] * 6 + [2.5] * 2


def test_case_variants_of_a_flag_are_one_stratum(run_weights):
    run_weights(table="region\n" + "Yes\nyes\nyes\nno\n" * 2, target="region,share\nyes,3\nno,5\n")
    assert read_weights() == [0.5, 0.5, 0.5, 2.5] * 2


def test_codes_match_across_formats(run_weights):
    duckdb.sql("SELECT unnest([7, 7, 8, 7])::DOUBLE AS region").write_parquet("in.parquet")
    run_weights(
        STRATA_ARGUMENTS.replace("in.csv", "in.parquet"), target="region,share\n07,3\n08,5\n"
    )
    assert read_weights() == EXPECTED_WEIGHTS


@pytest.mark.parametrize("flags", ["1,1,0,1", "Yes,yes ,NO,yes", "1,1,,1", "1.0,1.0,-1,1.0"])
def test_censoring_weights_with_tied_times(run_weights, flags):
    rows = zip([1, 2, 2, 3], flags.split(","), strict=True)
    result = run_weights(
        CENSORING_ARGUMENTS, "t,e\n" + "".join(f"{time},{flag}\n" for time, flag in rows)
    )
    assert "Rows with weight 0: 1\n" in result.out
    assert read_weights() == [1, 1, 0, 2]


def test_base_weights_act_as_repeated_rows_under_censoring(run_weights):
    run_weights(f"{CENSORING_ARGUMENTS} --base-weight n", "t,e,n\n1,1,1\n2,0,3\n3,1,2\n")
    repeated = werm.censoring_weights([1, 2, 2, 2, 3, 3], [1, 0, 0, 0, 1, 1])
    assert read_weights() == pytest.approx(np.bincount([0, 1, 1, 1, 2, 2], repeated) / 2)


def test_suggested_horizon_resolves_the_tail_warning(run_weights):
    table = "t,e\n1,1\n2,0\n3,1\n5,0\n5,0\n"
    suggested_option = re.search(r"--horizon=\d+", run_weights(CENSORING_ARGUMENTS, table).err)[0]
    assert not run_weights(f"{CENSORING_ARGUMENTS} {suggested_option}", table).err
    expected = werm.censoring_weights([1, 2, 3, 5, 5], [1, 0, 1, 0, 0], horizon=5)
    assert read_weights() == pytest.approx(expected)


def test_output_keeps_the_input_dialect(run_weights):
    run_weights(table="größe;region\r\n1,5;North\r\n2;South\r\n".encode("cp1252"))
    expected = "größe;region;weight\n1,5;North;0,75\n2;South;1,25\n"
    assert Path("out.csv").read_bytes() == expected.encode("utf-8-sig")
    run_weights(STRATA_ARGUMENTS.replace("out.csv", "out.tsv"))
    assert Path("out.tsv").read_text().startswith("id\tregion\tweight\n1\tNorth\t0.5\n")


def test_existing_weight_column_requires_another_name(run_weights):
    table = SURVEY.replace("id", "Weight")
    assert "--name=weight_2" in run_weights(table=table).err
    run_weights(f"{STRATA_ARGUMENTS} --name=weight_2", table)
    assert pd.read_csv("out.csv").to_dict("list") == {
        "Weight": [1, 2, 3, 4],
        "region": ["North", "North", "South", "North"],
        "weight_2": EXPECTED_WEIGHTS,
    }


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (
            {"table": SURVEY + "5,Nroth\n"},
            "line 6: .* no proportion for 'Nroth'. Did you mean 'North'",
        ),
        ({"table": SURVEY + "\n5, \n"}, "in.csv, line 7: region is blank"),
        ({"target": TARGET + "West,0.25\n"}, r"'West' \(20.00%\)"),
        ({"target": TARGET + "North,1\n"}, "line 4: 'North' is listed twice"),
        ({"target": TARGET + ",0.2\n"}, "target.csv, line 4: region is blank"),
        ({"target": TARGET + "West,-1\n"}, "line 4: share is '-1'"),
        ({"target": "region,n\nNorth,0\nSouth,0\n"}, "no proportion above 0"),
        ({"target": "region,a,b\nNorth,1,2\nSouth,2,1\n"}, "any of 'a', 'b'"),
        ({"target": "region\nNorth\nSouth\n"}, "no column of proportions"),
        ({"target": "region,n\nNorth,1,5\n"}, "target.csv, line 2: the header has 2"),
        ({"target": "region;n\nNorth;1,500\nSouth;2\n"}, "--target-decimal=comma"),
        ({"line": CENSORING_ARGUMENTS, "table": "t,e\n1,1\n-2,0\n"}, "line 3: t is '-2'"),
        (
            {"line": CENSORING_ARGUMENTS, "table": "i,t,e\na,1,1\nb,2,\nTotal,3,\n"},
            "as a row of totals",
        ),
        ({"line": CENSORING_ARGUMENTS, "table": "t,e\n1,1\n,0\n"}, "line 3: t is blank"),
        ({"line": CENSORING_ARGUMENTS, "table": "t,e\n1,1\n2,dead\n"}, "line 3: e holds 'dead'"),
        ({"line": CENSORING_ARGUMENTS, "table": "t,e\n1,1\n2,0\n3,\n"}, "line 4: e is blank"),
        ({"line": f"{CENSORING_ARGUMENTS} --horizon 0", "table": "t,e\n1,1\n"}, "horizon is 0"),
        ({"line": f"{STRATA_ARGUMENTS} --horizon 3"}, "cannot be combined"),
        ({"line": "in.csv --by region -o out.csv"}, "either --target or --target-sample"),
        ({"line": f"{STRATA_ARGUMENTS} --by Region"}, "one column twice"),
        ({"line": f"{STRATA_ARGUMENTS} --name =w"}, "formula"),
        ({"line": f"{STRATA_ARGUMENTS} --encoding utf9"}, "unknown encoding"),
        ({"line": f"{STRATA_ARGUMENTS} -o out.xlsx"}, "unsupported suffix"),
        ({"line": f"{STRATA_ARGUMENTS} -o temp/../in.csv"}, "overwrite the input"),
        ({"line": f"{STRATA_ARGUMENTS} -o target.csv"}, "overwrite the input"),
        ({"line": f"{STRATA_ARGUMENTS} --target absent.csv"}, "absent.csv does not exist"),
    ],
)
def test_bad_input_gives_an_error_and_no_output(run_weights, inputs, message):
    result = run_weights(**inputs)
    assert result.status == 2
    assert re.search(message, result.err)
    assert {path.name for path in Path().iterdir()} == {"in.csv", "target.csv", "temp"}


def test_full_disk_preserves_the_previous_output(run_weights, monkeypatch):
    def raise_disk_full(_):
        raise OSError(28, "No space left on device")

    Path("out.csv").write_text("old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    assert "No space left" in run_weights().err
    assert Path("out.csv").read_text() == "old"
