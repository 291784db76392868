import csv

import duckdb
import numpy as np
import pandas as pd
import pytest

from werm.data.datasets import table as table_module
from werm.data.features import Columns
from werm.data.tables.reader import open_table
from werm.data.tables.schema import TableEncoder, read_frame
from werm.errors import WermError
from werm.preprocessing.labels.meaning import UNLABELLED
from werm.preprocessing.type_inference import infer_column_types, match_column_types

ROW_COUNT = 40
NAN = float("nan")


@pytest.fixture
def save_csv(tmp_path):
    def write_columns(columns, name="t.csv", separator=","):
        with (tmp_path / name).open("w", newline="", encoding="utf-8") as file:
            rows = zip(*columns.values(), strict=True)
            csv.writer(file, delimiter=separator).writerows([list(columns), *rows])
        return tmp_path / name

    return write_columns


@pytest.fixture
def orders():
    rng = np.random.default_rng(0)
    return {
        "": range(ROW_COUNT),
        "order_id": [f"{i:05}" for i in range(ROW_COUNT)],
        "amount": [f"{value:.2f}" for value in rng.lognormal(4, size=ROW_COUNT)],
        "region": ["North"] * 3 * (ROW_COUNT // 4) + ["South"] * (ROW_COUNT // 4),
        "fraud": ["yes"] * 5 + [""] * (ROW_COUNT - 5),
    }


@pytest.fixture
def load_columns(save_csv):
    def save_and_load(columns, label="fraud", **keys):
        return table_module.load_table(None, path=str(save_csv(columns)), label=label, **keys)

    return save_and_load


def parse_column(save_csv, cells, separator=",", trained=None):
    """Parse `cells` with the column type that is inferred from `trained`, or from themselves."""

    def open_cells(cells):
        return open_table(save_csv({"x": cells, "y": "y" * len(cells)}, separator=separator), ["x"])

    with open_cells(trained or cells) as table:
        column_types = infer_column_types(table, ["x"], ())
    with open_cells(cells) as table:
        return read_frame(table, match_column_types(table, column_types, separator)).x


def test_table_with_pu_labels(load_columns, orders, tmp_path):
    dataset = load_columns(orders)
    train = dataset.train
    assert dataset.classes == ("no", "yes")
    assert train.labels.tolist() == [1] * 5 + [UNLABELLED] * (ROW_COUNT - 5)
    assert (dataset.strata, dataset.strata_shares.tolist()) == (("all",), [1])
    assert np.isnan(dataset.class_shares).all()
    assert [part.shape for part in Columns(dataset, tmp_path).load()] == [(ROW_COUNT, 3), (0, 3)]
    assert dataset.user_data.sample_size == ROW_COUNT
    notes = " ".join(dataset.user_data.notes)
    assert "Dropped: 'order_id'" in notes
    assert "column 1 has no name" in notes
    assert (
        load_columns(orders | {"order_id": orders["order_id"][::-1]}).fingerprint
        != dataset.fingerprint
    )


@pytest.mark.parametrize(
    ("cells", "positive", "classes", "labels"),
    [
        ("1,0,,NA", None, ("0", "1"), [1, 0, -1, -1]),
        ("1.0,-1.0,1,-1.0", None, ("-1.0", "1.0"), [1, 0, 1, 0]),
        ("True,None,True,", None, ("False", "True"), [1, -1, 1, -1]),
        ("x,,X ,", None, ("not x", "x"), [1, -1, 1, -1]),
        ("yes,no,no,", False, ("yes", "no"), [0, 1, 1, -1]),
        ("1,0,-1,", 1, ("0", "1"), [1, 0, 0, -1]),
        ("bad,ok,fine,", "BAD", ("not bad", "bad"), [1, 0, 0, -1]),
        ("a,b,c,", ["a", "c"], ("b", "a+c"), [1, 0, 1, -1]),
        ("10,9,2,", None, ("2", "9", "10"), [2, 1, 0, -1]),
    ],
)
def test_label_parsing(load_columns, cells, positive, classes, labels):
    dataset = load_columns({"x": [0.5, 1, 2, 3], 7: cells.split(",")}, label=7, positive=positive)
    assert (dataset.classes, dataset.train.labels.tolist()) == (classes, labels)
    assert dataset.user_data.label_meaning.has_positive == (len(classes) == 2)


@pytest.mark.parametrize(
    ("cells", "separator", "values"),
    [
        (["1.234", " -2 ", "N/A", "-", "1e2"], ",", [1.234, -2, NAN, NAN, 100]),
        (["1.234", "12,5", "null"], ";", [1234, 12.5, NAN]),
        (["$1,234.50", "($3.00)", "-$2", "7"], ",", [1234.5, -3, -2, 7]),
        (["12,50 €", "3 €"], ";", [12.5, 3]),
        (["12 kg", "3kg"], ",", [12, 3]),
        (["－１．５", "２"], ",", [-1.5, 2]),
        (["12%", "0"], ",", [0.12, 0]),
        (["01234", "99999"], ",", ["01234", "99999"]),
        (["a", "NA", "None"], ",", ["a", "NA", "None"]),
    ],
)
def test_number_parsing(save_csv, cells, separator, values):
    assert parse_column(save_csv, cells, separator).tolist() == pytest.approx(values, nan_ok=True)


@pytest.mark.parametrize(
    "cells",
    [
        ["2024-02-01", "2024-02-13T01:00:00+01:00"],
        ["01/02/2024", "13/02/2024 00:00"],
        ["2/1/24", "2/13/24 12:00 AM"],
        ["1 Feb 2024", "February 13, 2024"],
    ],
)
def test_date_parsing(save_csv, cells):
    expected = pd.to_datetime(["2024-02-01", "2024-02-13", None])
    np.testing.assert_array_equal(parse_column(save_csv, [*cells, ""]), expected)


@pytest.mark.parametrize(
    ("cells", "trained", "message"),
    [
        (["1", "2", "1O"], None, "line 4: x is '1O', which is not a number.*leave it blank"),
        (["1", "2", "tbd", "tbd", "tbd"], None, "x is 'tbd'"),
        (["1,234", "5"], None, "x is '1,234', whose mark could be"),
        (["1.234", "12,5"], None, "whose mark could be"),
        (["1.5", "2.5", "12,5"], None, "x is '12,5', but other rows have another decimal mark"),
        (["$1", "€2"], None, "Use one unit"),
        (["5%", "0.3"], None, "Write all with % or none"),
        (["01/02/2024", "03/04/2024"], None, "day or the month first"),
        (["2024-01-01", "2024-01-02", "2024-02-30"], None, "'2024-02-30', which is not a date"),
        (["many"], ["1", "2"], "x is 'many', which is not a number"),
        (["12"], ["5%", "6%"], "in training it was written with %"),
        (["12 lb"], ["5 kg", "6 kg"], "in training it was written with kg"),
    ],
)
def test_ambiguous_cell_error_includes_value(save_csv, cells, trained, message):
    with pytest.raises(WermError, match=message):
        parse_column(save_csv, cells, trained=trained)


def test_training_format_resolves_ambiguous_cells(save_csv):
    assert parse_column(save_csv, ["1.234"], ";", trained=["12,5"]).tolist() == [1234]
    assert parse_column(save_csv, ["1.234"], ";", trained=["12.5"]).tolist() == [1.234]
    assert parse_column(save_csv, ["7"], trained=["a", "b"]).tolist() == ["7"]
    assert parse_column(save_csv, ["02/01/2024"], trained=["12/31/2024"]).dt.month.tolist() == [2]


def test_explicit_decimal_mark_applies_to_later_files(load_columns, save_csv, tmp_path):
    rows = {"x": ["1.200", "3.400", "999"], "Fraud": "aab", "fraud": "100"}
    dataset = load_columns(rows, decimal="comma")
    dataset.user_data.encoder.save(tmp_path)
    encoder = TableEncoder.load(tmp_path)
    with open_table(save_csv(rows), ["x"]) as table:
        (frame,) = encoder.iterate_frames(table)
    assert frame.to_dict("list") == {"x": [1200, 3400, 999], "Fraud": list("aab")}
    np.testing.assert_array_equal(encoder.preprocessor(frame), dataset.train.inputs)


def test_other_file_formats_give_the_same_inputs(load_columns, save_csv, orders, tmp_path):
    del orders[""]
    clean = load_columns(orders).train
    duckdb.read_csv(tmp_path / "t.csv").to_parquet(str(tmp_path / "t.parquet"))
    amounts = [cell.replace(".", ",") + " €" for cell in orders["amount"]]
    german = save_csv(orders | {"amount": amounts}, "german.csv", ";")
    german.write_bytes(("Bestellungen\n\n" + german.read_text()).encode("cp1252"))
    for path in (german, tmp_path / "t.parquet"):
        train = table_module.load_table(None, path=str(path), label="Fraud").train
        np.testing.assert_array_equal(train.inputs, clean.inputs)
        np.testing.assert_array_equal(train.labels, clean.labels)


def test_held_out_file_uses_the_training_encoder(load_columns, save_csv, orders):
    test = {"fraud": ["TRUE", "0", ""], "region": ["south", "West", "North"]}
    test["amount"] = [orders["amount"][-1], "1e9", ""]
    dataset = load_columns(orders, test_path=str(save_csv(test, "test.csv")), strata="region")
    np.testing.assert_array_equal(dataset.train.inputs, load_columns(orders).train.inputs)
    np.testing.assert_array_equal(dataset.test.inputs[0], dataset.train.inputs[-1])
    assert dataset.test.labels.tolist() == [1, 0, UNLABELLED]
    assert dataset.strata == ("North", "South", "West")
    assert dataset.test.strata.tolist() == [1, 2, 0]
    assert dataset.strata_shares == pytest.approx([1 / 3] * 3)


def test_mistyped_test_label_does_not_become_the_negative_class(load_columns, save_csv, orders):
    test = save_csv(orders | {"fraud": ["yse", *orders["fraud"][1:]]}, "test.csv")
    with pytest.raises(WermError, match=r"test\.csv, line 2: fraud is 'yse'"):
        load_columns(orders, test_path=str(test))
    test = save_csv(orders | {"fraud": [cell or "fine" for cell in orders["fraud"]]}, "test.csv")
    assert load_columns(orders, test_path=str(test)).classes == ("fine", "yes")


def test_trailing_punctuation_is_ignored(load_columns, orders):
    keys = {"strata": "region", "target": {"North": 1, "South": 3}}
    clean = load_columns(orders, **keys)
    for name, cell in (("region", "North. "), ("fraud", "yes,")):
        orders[name][0] = cell
    dotted = load_columns(orders, **keys)
    assert (dotted.classes, dotted.strata) == (clean.classes, clean.strata)
    for part in ("inputs", "labels", "strata"):
        np.testing.assert_array_equal(getattr(dotted.train, part), getattr(clean.train, part))


def test_target_proportions(load_columns, save_csv, orders):
    assert np.isnan(load_columns(orders, strata="region").strata_shares).all()
    census = save_csv({"region": ["south", "North"], "share": ["75%", "25%"]}, "census.csv")
    for target in (str(census), {"south": 3, "North": 1}):
        dataset = load_columns(orders, strata=["region"], target=target, ignore="region")
        assert dataset.strata_shares.tolist() == [0.75, 0.25]
        assert dataset.train.strata[[0, -1]].tolist() == [1, 0]
        assert dataset.train.inputs.shape == (ROW_COUNT, 1)
    orders["sex"] = "FM" * (ROW_COUNT // 2)
    proportions = {"North/F": 1, "North/M": 1, "South/F": 1, "South / M": 5}
    assert (
        load_columns(orders, strata=["region", "sex"], target=proportions).strata_shares[3] == 5 / 8
    )
    assert load_columns(orders, target={True: "10%", "no": "90%"}).class_shares.tolist() == [
        0.9,
        0.1,
    ]


def test_separate_file_of_positives(load_columns, save_csv, orders):
    del orders["fraud"]
    positives = save_csv(
        {"region": ["South", "North"], "amount": ["1", orders["amount"][0]]}, "p.csv"
    )
    dataset = load_columns(orders, label=None, positives_path=str(positives))
    assert (dataset.classes, dataset.user_data.sample_size) == (("negative", "positive"), ROW_COUNT)
    assert dataset.train.labels.tolist() == [UNLABELLED] * ROW_COUNT + [1, 1]
    np.testing.assert_array_equal(dataset.train.inputs[-1], dataset.train.inputs[0])


@pytest.mark.parametrize(("last", "zero"), [("0", UNLABELLED), ("", 0)])
def test_zero_beside_separate_positives_is_negative_only_with_blanks(
    load_columns, save_csv, orders, last, zero
):
    positives = save_csv({"region": ["South"], "amount": ["1"]}, "p.csv")
    dataset = load_columns(
        orders | {"fraud": ["1", *"0" * (ROW_COUNT - 2), last]}, positives_path=str(positives)
    )
    assert dataset.train.labels.tolist() == [1, *[zero] * (ROW_COUNT - 2), UNLABELLED, 1]


def test_rows_are_written_as_typed(load_columns, orders, tmp_path):
    user_data = load_columns(
        orders | {"Rank": ["=a", "b,c"] * (ROW_COUNT // 2)}, ignore="amount"
    ).user_data
    added = {"rank": np.array([1, 2]), "probability": np.array([0.5, 0.25])}
    user_data.write_rows(np.array([39, 6]), added, tmp_path / "ranking.csv")
    assert (tmp_path / "ranking.csv").read_text().splitlines() == [
        ",order_id,amount,region,fraud,Rank,rank_2,probability",
        f'39,00039,{orders["amount"][39]},South,,"b,c",1,0.5',
        f"6,00006,{orders['amount'][6]},North,,=a,2,0.25",
    ]
    load_columns(orders)
    with pytest.raises(WermError, match="changed while it was in use"):
        user_data.write_rows(np.array([0]), {}, tmp_path / "ranking.csv")


@pytest.mark.parametrize(
    ("changes", "keys", "message"),
    [
        ({}, {"label": None}, "dataset.label=fraud"),
        ({}, {"label": "frauds"}, "Did you mean fraud"),
        ({}, {"ignore": ["regoin"]}, "Did you mean region"),
        ({}, {"positive": "maybe"}, "never has maybe.*Choose from yes"),
        ({}, {"label": "amount"}, "regression"),
        ({}, {"strata": "fraud"}, "dataset.target alone"),
        ({}, {"target": {"yes": 0.1}}, "no proportion for the class 'no'"),
        ({}, {"target": {"North": 1}}, "'North' is not a class"),
        (
            {},
            {"strata": "region", "target": {"North": 1}},
            "dataset.target gives no proportion for 'So",
        ),
        ({"": [*range(ROW_COUNT - 1), "Total"]}, {}, "line 41: the last row begins with 'Total'"),
        ({"fraud": ["0", ""] * (ROW_COUNT // 2)}, {}, "marks no training row as positive"),
        ({"fraud": ["0", "1", "-1", ""] * (ROW_COUNT // 4)}, {}, "both 0 and -1"),
    ],
)
def test_invalid_input_is_rejected(load_columns, orders, changes, keys, message):
    with pytest.raises(WermError, match=message):
        load_columns(orders | changes, **keys)


def test_size_limits_and_missing_path(load_columns, orders, monkeypatch):
    with pytest.raises(WermError, match=r"dataset\.path="):
        table_module.load_table(None, label="fraud")
    for limit, message in (
        ("MAX_INPUT_VALUE_COUNT", "120 inputs"),
        ("MAX_CELL_COUNT", "200 cells"),
    ):
        monkeypatch.setattr(table_module, limit, 100)
        with pytest.raises(WermError, match=message):
            load_columns(orders)


def test_include_keeps_an_identifier(load_columns, orders):
    orders["row"] = range(ROW_COUNT)
    assert load_columns(orders, include="Row").train.inputs.shape[1] == 4
    assert "name it in dataset.include" in " ".join(load_columns(orders).user_data.notes)
    with pytest.raises(WermError, match=r"dataset\.include names 'row'"):
        load_columns(orders, include="row", ignore="row")


def test_group_key_is_no_feature_unless_included(load_columns, save_csv, orders):
    test_path = str(save_csv(orders, "test.csv"))
    orders["shop"] = np.arange(ROW_COUNT) // 2
    dataset = load_columns(orders, group="shop", test_path=test_path)
    assert dataset.train.grouping.group_ids.tolist() == orders["shop"].tolist()
    assert dataset.train.inputs.shape[1] == dataset.test.inputs.shape[1] == 3
    assert load_columns(orders, group="shop", include="shop").train.inputs.shape[1] == 4


def test_positives_in_another_letter_case_add_no_input(load_columns, save_csv, orders):
    positives = save_csv({"region": ["NORTH"] * 20, "amount": range(20)}, "p.csv")
    assert load_columns(orders, positives_path=str(positives)).train.inputs.shape == (
        ROW_COUNT + 20,
        3,
    )


def test_strata_that_differ_in_case_need_case_sensitive(load_columns, orders):
    orders["region"] = ["A", "a", "b", "b"] * (ROW_COUNT // 4)
    with pytest.raises(WermError, match=r"dataset\.case_sensitive"):
        load_columns(orders, strata="region")
    assert load_columns(orders, strata="region", case_sensitive=True).strata == ("A", "a", "b")
    assert load_columns(orders, strata="region", case_sensitive=False).strata == ("A", "b")


def test_invalid_feature_cell_suggests_the_training_options(load_columns, orders):
    with pytest.raises(WermError, match=r"not a number.*dataset\.categories"):
        load_columns(orders | {"amount": ["1O", *orders["amount"][1:]]})
