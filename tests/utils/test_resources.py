import duckdb
import numpy as np
import pandas as pd
import pytest

from werm import WermError
from werm.cli import main, weights
from werm.data.tables.reader import open_table
from werm.data.tables.schema import read_frame
from werm.preprocessing.column_types import ColumnSpec
from werm.preprocessing.encoder import TabularPreprocessor
from werm.utils import resources


def test_limit_of_an_ancestor_cgroup_applies(tmp_path):
    (tmp_path / "proc/self").mkdir(parents=True)
    (tmp_path / "proc/self/cgroup").write_text("0::/job/step\n")
    (job := tmp_path / "sys/fs/cgroup/job").joinpath("step").mkdir(parents=True)
    (job / "step/memory.max").write_text("max\n")
    assert resources.get_available_memory(tmp_path) > 0
    (job / "memory.max").write_text("1000\n")
    assert resources.get_available_memory(tmp_path) == 0


def test_only_allocations_above_the_available_memory_are_rejected():
    resources.require_memory(10**8, "Reading")
    with pytest.raises(WermError, match=r"Reading needs about 1,000,000\.0 GB .* fewer rows"):
        resources.require_memory(10**15, "Reading")


@pytest.mark.slow
def test_reading_and_encoding_check_the_available_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(resources, "get_available_memory", lambda: 0)
    path = tmp_path / "large.parquet"
    duckdb.sql("SELECT 1.5 AS x FROM range(5000000)").to_parquet(str(path))
    with open_table(path, ["x"]) as table, pytest.raises(WermError, match="Reading 5,000,000 rows"):
        read_frame(table, {"x": ColumnSpec("number")})
    frame = pd.DataFrame({"x": pd.Categorical(np.arange(300_000) % 100)})
    with pytest.raises(WermError, match=r"Encoding 300,000 rows .* 0\.0 GB is available"):
        TabularPreprocessor.fit(frame)(frame)


def test_failed_allocation_suggests_a_fix(monkeypatch, capsys):
    monkeypatch.setattr(weights, "run_weights", lambda options: np.empty(10**17))
    assert main(["weights", "in.csv", "-o", "out.csv"]) == 2
    assert "out of memory. Use fewer rows" in capsys.readouterr().err
