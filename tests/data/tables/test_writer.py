import csv

import duckdb
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from werm.data.tables.reader import open_rows, open_table
from werm.data.tables.writer import write_table

SPECIAL_CELLS = ["007", "1.50", " x ", "NULL", "", "#1", "=1+1", 'a"b', "a,b", "a\r\nb", "\\N"]
# Every encoding under test can represent these characters.
CELLS = st.sampled_from(SPECIAL_CELLS) | st.text("aé€0.,;|\t \"'\\\r\n", max_size=6)


def write_csv(path, rows, encoding="utf-8", **dialect):
    with path.open("w", newline="", encoding=encoding) as file:
        csv.writer(file, **dialect).writerows(rows)


def read_csv(path, **dialect):
    with path.open(newline="", encoding="utf-8-sig") as file:
        return list(csv.reader(file, **dialect))


@pytest.mark.slow
@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    cells=st.lists(st.tuples(CELLS, CELLS), min_size=1, max_size=6),
    separator=st.sampled_from(",;\t|"),
    line_terminator=st.sampled_from(["\n", "\r\n", "\r"]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
)
def test_csv_round_trip_preserves_cells(
    tmp_path_factory, cells, separator, line_terminator, quoting, encoding
):
    directory = tmp_path_factory.mktemp("round-trip")
    path, output = directory / "in.txt", directory / "out.txt"
    rows = [["first", "id", "last"], *([a, str(i), b] for i, (a, b) in enumerate(cells))]
    write_csv(
        path, rows, encoding, delimiter=separator, lineterminator=line_terminator, quoting=quoting
    )
    with open_table(path, ["id"]) as table:
        write_table(table, {"index": np.arange(table.row_count)}, output)
    expected = [[*rows[0], "index"], *([*row, row[1]] for row in rows[1:])]
    assert read_csv(output, delimiter=separator) == expected


@pytest.mark.parametrize("last_line", ["", " \n"])
def test_special_cells_and_duplicate_names_are_preserved(tmp_path, last_line):
    cells = [*SPECIAL_CELLS, "a\nb"]
    rows = [["key", "", "same", "same"]] + [[cell, "1", cell, "é"] for cell in cells]
    path = tmp_path / "id=1" / "it's [a]*.csv"
    path.parent.mkdir()
    write_csv(path, rows)
    path.write_bytes(path.read_bytes() + last_line.encode())
    with open_table(path, ["key"]) as table:
        write_table(table, {"n": np.arange(table.row_count)}, tmp_path / "out.csv")
    expected = [[*row, str(index - 1) if index else "n"] for index, row in enumerate(rows)]
    assert read_csv(tmp_path / "out.csv") == expected


def test_selected_rows_are_written_in_the_given_order(tmp_path):
    with open_rows("rows", ["rank"], [["a"], ["b"], ["c"]]) as table:
        write_table(table, {"rank": np.array([1, 2])}, tmp_path / "out.csv", np.array([2, 0]))
    assert read_csv(tmp_path / "out.csv") == [["rank", "rank_2"], ["c", "1"], ["a", "2"]]


@pytest.mark.slow
def test_parquet_keeps_types_and_order_across_row_groups(tmp_path):
    path, output = tmp_path / "a[1].parquet", tmp_path / "out.parquet"
    rows = "SELECT -i AS x, DATE '2024-01-31' AS day, [i] AS list FROM range(150000) AS t(i)"
    duckdb.sql(rows).write_parquet(str(path), row_group_size=10_000)
    duckdb.sql("SELECT 1 AS x").write_parquet(str(tmp_path / "a1.parquet"))
    with open_table(path, ["x"]) as table:
        write_table(table, {"copy": table.read_numbers("x")}, output)
    written = duckdb.read_parquet(str(output))
    assert list(map(str, written.types)) == ["BIGINT", "DATE", "BIGINT[]", "DOUBLE"]
    for column in written.select("x, copy").fetchnumpy().values():
        np.testing.assert_array_equal(column, -np.arange(150_000))
