import _thread
import threading

import numpy as np
import pytest

from werm import WermError
from werm.data.tables.dialect import BLOCK_SIZE
from werm.data.tables.reader import open_table
from werm.preprocessing.cell_source import ReadOptions

CLEAN_CSV = "id,région,days\n007,Île,12.5\n008,Süd,3\n"
SEMICOLON_CSV = CLEAN_CSV.replace(",", ";").replace(".", ",")


@pytest.fixture
def write_file(tmp_path):
    def write(content, name="table.csv"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


FILE_VARIANTS = {
    "clean": CLEAN_CSV,
    "byte-order mark": CLEAN_CSV.encode("utf-8-sig"),
    "German Excel": SEMICOLON_CSV.replace("\n", "\r\n").encode("cp1252"),
    "Unicode text": CLEAN_CSV.replace(",", "\t").encode("utf-16"),
    "pipes": CLEAN_CSV.replace(",", "|"),
    "CR line ends": CLEAN_CSV.replace("\n", "\r"),
    "mixed line ends": CLEAN_CSV.replace("12.5\n", "12.5\r\n"),
    "no last line end": CLEAN_CSV.strip(),
    "titles": "Survey, 2024\nRégion,,\n\n" + CLEAN_CSV,
    "separator line": "sep=;\n" + SEMICOLON_CSV,
    "empty rows": CLEAN_CSV.replace("12.5\n", "12.5\n\n,,\n") + "\n",
    "a line of spaces": CLEAN_CSV.replace("12.5\n", "12.5\n   \n"),
    "trailing commas": CLEAN_CSV.replace("12.5\n", "12.5,\n"),
    "header's case and spaces": CLEAN_CSV.replace("région", " RÉGION "),
    "quotes after spaces": CLEAN_CSV.replace("région", ' "région"').replace("Île", ' "Île"'),
}


@pytest.mark.parametrize("content", FILE_VARIANTS.values(), ids=FILE_VARIANTS)
def test_variant_reads_as_the_clean_file(write_file, content):
    with open_table(write_file(content), ["région"]) as table:
        assert table.read_categories("id").cells == ["007", "008"]
        assert table.read_categories("région").cells == ["Île", "Süd"]
        assert table.read_numbers("days").tolist() == [12.5, 3]


def test_notes_report_encoding_and_skipped_lines(write_file):
    with open_table(write_file(CLEAN_CSV), ["id"]) as table:
        assert table.notes == []
    with open_table(write_file(f"Title\n{CLEAN_CSV},,\n".encode("cp1252")), ["id"]) as table:
        encoding, title, empty = table.notes
    assert "Windows-1252" in encoding
    assert "header is line 2" in title
    assert "2 rows on 3 lines" in empty


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("offset", [0, 1])
def test_encoding_is_detected_across_a_later_block_boundary(write_file, encoding, offset):
    ascii_rows = ("x" * 1023 + "\n") * (2 * BLOCK_SIZE // 1024 - 1)
    cell = "x" * offset + "é" * 1024
    with open_table(write_file(f"name\n{ascii_rows}{cell}\n".encode(encoding)), ["name"]) as table:
        assert table.read_categories("name").cells[-1] == cell


@pytest.mark.parametrize(("line_end", "line_break"), [("\r\n", "\n"), ("\n", "\r\n"), ("\n", "\r")])
def test_line_break_in_first_row_may_differ_from_line_end(write_file, line_end, line_break):
    lines = ["id,note", f'1,"a{line_break}b"', "2,c", ""]
    with open_table(write_file(line_end.join(lines)), ["note"], load=True) as table:
        assert table.read_categories("note").cells == [f"a{line_break}b", "c"]


def test_undetected_encoding_requires_the_option(write_file):
    path = write_file("city\nŁódź\nŤ\n".encode("cp1250"))
    with pytest.raises(WermError, match="--encoding=cp1250"), open_table(path, ["city"]):
        pass
    with open_table(path, ["city"], ReadOptions("cp1250")) as table:
        assert table.read_categories("city").cells[0] == "Łódź"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('Title\na,b\n"x\ny",1\n\n2\n', "line 6: the header has 2 cells and this row has 1"),
        ("a,b\n" + "1,2\n" * 30_000 + "1,2,3\n", "line 30002: .* this row has 3"),
        ('a,b\n1,2\n3,"4\n5,6\n', "line 3: a quoted cell is not closed"),
        ("a,b,a\n1,2,3\n", "2 columns named 'a'"),
        ("a,b\n\n", "no rows"),
        ("\n", "is empty"),
        (b"PK\x03\x04....", "workbook"),
        (b"PAR1\x15\x04 cut short", "could not be processed"),
        ("a,b\n1,2\n".encode("utf-16-le"), "zero bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_malformed_file_error_names_the_cause(write_file, content, message):
    with pytest.raises(WermError, match=message), open_table(write_file(content), ["a"]):
        pass


def test_missing_column_error_suggests_header_spelling(write_file):
    path = write_file("Title\nREGION;X;Y\nNorth;1,5;2,5\n")
    with pytest.raises(WermError, match=r"Did you mean REGION\?"), open_table(path, ["regoin"]):
        pass


def test_invalid_byte_error_names_the_byte(write_file):
    path = write_file(CLEAN_CSV.encode("cp1252"))
    with (
        pytest.raises(WermError, match="the byte 0xe9 is not valid"),
        open_table(path, ["id"], ReadOptions("utf-8")),
    ):
        pass


def parse_numbers(write_file, cells, separator=",", decimal=None):
    rows = "".join(f'{i}{separator}"{cell}"\n' for i, cell in enumerate(cells))
    with open_table(
        write_file(f"i{separator}x\n{rows}"), ["x"], ReadOptions(decimal=decimal)
    ) as table:
        return table.read_numbers("x")


@pytest.mark.parametrize(
    ("cells", "separator", "decimal", "expected"),
    [
        (["1.234", " 2 ", "−3", "1e3", ".5"], ",", None, [1.234, 2, -3, 1000, 0.5]),
        (["1,234.5", "1,000", "1\u202f000", "1'000"], ",", None, [1234.5, 1000, 1000, 1000]),
        (["1.234,5", "1.000", "0,125"], ";", None, [1234.5, 1000, 0.125]),
        (["１２．５", "５０"], ",", None, [12.5, 50]),
        (["12.5", "75.125"], ";", None, [12.5, 75.125]),
        (["12,5", "1,234"], "\t", None, [12.5, 1.234]),
        (["12%", "7,5 %", "0"], ";", None, [0.12, 0.075, 0]),
        (["1,234"], ";", "comma", [1.234]),
        (["1,234"], ";", "point", [1234]),
    ],
)
def test_number_notations_are_parsed(write_file, cells, separator, decimal, expected):
    np.testing.assert_array_equal(parse_numbers(write_file, cells, separator, decimal), expected)


@pytest.mark.parametrize(
    ("cells", "separator", "message"),
    [
        (["1", "n/a"], ",", "line 3: x is 'n/a', which is not a number"),
        (["1", "-", "", "1e999"], ",", "first of 3 such rows.*'-'"),
        (["1", "inf", "1 2", "3 kg"], ",", "first of 3 such rows.*'inf'"),
        (["1", "1,234"], ",", "'1,234'.*--decimal=point"),
        (["1", "1.234"], ";", "'1.234'.*--decimal=point"),
        (["1.234", "12,5"], ",", "'1.234'.*--decimal=point"),
        (["1.5", "2,5", "3.5"], ";", "'2,5', but other rows have another decimal mark"),
        (["12%", "0.3"], ",", "'0.3', but others are percentages"),
    ],
)
def test_invalid_or_ambiguous_number_error_includes_value(write_file, cells, separator, message):
    with pytest.raises(WermError, match=message):
        parse_numbers(write_file, cells, separator)


@pytest.mark.parametrize(
    "limit",
    [
        "reader.MAX_BYTE_COUNT",
        "reader.MAX_ROW_COUNT",
        "reader.MAX_COLUMN_COUNT",
        "table.MAX_CATEGORY_COUNT",
    ],
)
def test_size_limits_are_enforced(write_file, monkeypatch, limit):
    monkeypatch.setattr(f"werm.data.tables.{limit}", 1)
    with (
        pytest.raises(WermError, match="limit"),
        open_table(write_file(CLEAN_CSV), ["id"]) as table,
    ):
        table.read_categories("id")


def test_signal_during_query_raises_keyboard_interrupt(write_file):
    def run_interrupted_query():
        with open_table(write_file(CLEAN_CSV), ["id"]) as table:
            threading.Timer(0.05, _thread.interrupt_main).start()
            table.fetch_row("SELECT max(hash(range)) FROM range(10_000_000_000)")

    with pytest.raises(KeyboardInterrupt):
        run_interrupted_query()


def test_runtime_error_outside_a_query_propagates(write_file):
    with pytest.raises(RuntimeError), open_table(write_file(CLEAN_CSV), ["id"]):
        raise RuntimeError("Query interrupted")


def test_extensions_are_never_downloaded(write_file):
    with open_table(write_file(CLEAN_CSV), ["id"]) as table:
        query = "SELECT current_setting('autoinstall_known_extensions')"
        assert table.fetch_row(query) == (False,)
