import bz2
import datetime
import gzip
import json
import lzma

import duckdb
import numpy as np
import openpyxl
import pytest

from werm import WermError
from werm.data.tables import reader
from werm.data.tables.reader import open_table
from werm.data.tables.schema import read_frame
from werm.data.tables.writer import compute_digest, validate_output_path, write_table
from werm.preprocessing.type_inference import infer_column_types

HEADER = ["code", "amount", "day", "région"]
ROWS = [
    ["007", 1.234, datetime.date(2024, 2, 1), "Île, Nord"],
    ["008", 3, datetime.date(2024, 2, 13), "Süd"],
    ["009", None, None, "Süd"],
]
CSV = 'code,amount,day,région\n007,1.234,2024-02-01,"Île, Nord"\n008,3,2024-02-13,Süd\n009,,,Süd\n'
JSON_LINES = "".join(
    json.dumps(dict(zip(HEADER, row, strict=True)), default=str, ensure_ascii=False) + "\n"
    for row in ROWS
)


def write_workbook(path, **sheets):
    workbook = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = workbook.create_sheet(name)
        sheet.sheet_state = "hidden" if name == "hidden" else "visible"
        for row in rows:
            sheet.append(row)
    workbook.save(path)
    return path


def write_file(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def copy_table(path, output, required_columns=("amount",)):
    """Write the table with one more column, and return the output without that column."""
    with open_table(path, required_columns) as table:
        write_table(table, {"added": np.zeros(table.row_count, int)}, output)
    lines = output.read_text(encoding="utf-8-sig").splitlines()
    return "".join(line.rpartition(",")[0] + "\n" for line in lines)


def assert_reads_as_csv(path):
    with open_table(path, ["amount"]) as table:
        frame = read_frame(table, infer_column_types(table, HEADER, ()))
    assert frame.code.tolist() == ["007", "008", "009"]
    np.testing.assert_array_equal(frame.amount, [1.234, 3, np.nan])
    assert frame.day.dt.day.tolist()[:2] == [1, 13]
    assert copy_table(path, path.with_name("copy.csv")) == CSV


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.csv.gz", gzip.compress(CSV.encode("cp1252"))),
        ("t.csv.bz2", bz2.compress(CSV.encode())),
        ("t.tsv.xz", lzma.compress(CSV.encode())),
        ("t.jsonl", JSON_LINES),
        ("t.json", JSON_LINES.replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("t.ndjson", JSON_LINES.replace('"amount": null, ', "").encode("utf-16")),
        ("t.jsonl.gz", gzip.compress(JSON_LINES.encode())),
    ],
    ids=lambda value: value if isinstance(value, str) and len(value) < 20 else "",
)
def test_compressed_and_json_files_read_as_csv(tmp_path, name, content):
    assert_reads_as_csv(write_file(tmp_path / name, content))


def test_workbook_sheet_is_found_by_its_columns(tmp_path):
    rows = [[], [None, "Orders; 2024"], *([None, *row] for row in [HEADER, *ROWS])]
    path = write_workbook(tmp_path / "t.xlsx", notes=[["About"]], hidden=[HEADER], data=rows)
    assert_reads_as_csv(path)
    with open_table(path, ["amount"]) as table:
        assert "read the sheet 'data'" in table.notes[0]
        assert table.locate_row(1) == f"{path}, line 5"


def test_cell_merged_down_a_column_fills_its_rows(tmp_path):
    workbook = openpyxl.load_workbook(write_workbook(tmp_path / "t.xlsx", data=[HEADER, *ROWS]))
    workbook["data"].merge_cells("D3:D4")
    workbook.save(tmp_path / "t.xlsx")
    assert_reads_as_csv(tmp_path / "t.xlsx")


def test_workbook_with_two_matching_sheets_is_rejected(tmp_path):
    path = write_workbook(tmp_path / "t.xlsx", train=[HEADER, *ROWS], test=[HEADER, *ROWS])
    with pytest.raises(WermError, match="any of the sheets 'train', 'test'"):
        copy_table(path, tmp_path / "copy.csv")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (gzip.compress(CSV.encode())[:-12], "truncated or damaged"),
        (JSON_LINES + '\n{"amount": \n' + JSON_LINES, "line 5: .* is not a JSON object"),
        (JSON_LINES + "[1]\n", "line 4: .* is not a JSON object"),
        ('[\n {"amount": 1}]', "is a JSON array"),
    ],
    ids=["gzip", "truncated line", "array line", "array file"],
)
def test_invalid_file_error_names_the_cause(tmp_path, content, message):
    with pytest.raises(WermError, match=message):
        copy_table(write_file(tmp_path / "table", content), tmp_path / "copy.csv")


def test_size_limit_applies_to_decompressed_bytes(tmp_path, monkeypatch):
    monkeypatch.setattr(reader, "MAX_BYTE_COUNT", 1000)
    path = write_file(tmp_path / "t.csv.gz", gzip.compress(CSV.encode() * 100))
    with pytest.raises(WermError, match="over 1,000 bytes when decompressed"):
        copy_table(path, tmp_path / "copy.csv")


@pytest.fixture
def partitioned_path(tmp_path):
    root = tmp_path / "amount=0" / "orders"
    root.parent.mkdir()
    rows = "FROM (VALUES (1, '10', 'a/b'), (2, '9', 'c'), (3, '007', NULL)) t(amount, shop, area)"
    duckdb.sql(f"COPY ({rows}) TO '{root}' (FORMAT parquet, PARTITION_BY (shop, area))")
    (root / "_SUCCESS").touch()
    return root


def test_partition_keys_become_columns(partitioned_path, tmp_path):
    expected = "amount,shop,area\n3,007,\n2,9,c\n1,10,a/b\n"
    assert copy_table(partitioned_path, tmp_path / "copy.csv") == expected
    digest = compute_digest(partitioned_path)
    (partitioned_path / "shop=9").rename(partitioned_path / "shop=8")
    assert compute_digest(partitioned_path) != digest


def test_partitioned_input_rejects_other_files(partitioned_path, tmp_path):
    with pytest.raises(WermError, match="would become a part of the input"):
        validate_output_path(partitioned_path / "out.parquet", [partitioned_path])
    write_file(partitioned_path / "more.csv", CSV)
    with pytest.raises(WermError, match=r"more\.csv in it is not Parquet"):
        copy_table(partitioned_path, tmp_path / "copy.csv")


def test_names_that_differ_in_case_are_never_renamed(tmp_path):
    parquet = tmp_path / "t.parquet"
    duckdb.sql("SELECT {'a': [1]} AS nested, 1 AS KEY, 2 AS kez").write_parquet(str(parquet))
    parquet.write_bytes(parquet.read_bytes().replace(b"kez", b"key"))
    assert copy_table(parquet, tmp_path / "copy.csv", ["key"]).startswith("nested,KEY,key\n")
    json_lines = write_file(tmp_path / "t.jsonl", '{"KEY": 1, "key": 2, "a/b": 3}')
    assert copy_table(json_lines, tmp_path / "copy.csv", ["key"]) == "KEY,key,a/b\n1,2,3\n"
    with pytest.raises(WermError, match="'KEY', 'key' cannot be written"):
        copy_table(json_lines, tmp_path / "copy.parquet", ["key"])
    assert not (tmp_path / "copy.parquet").exists()
