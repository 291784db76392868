"""Files and data frames get the same types, levels and dropped columns."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import werm
from werm import WermError
from werm.data.tables.reader import open_table
from werm.data.tables.schema import read_frame
from werm.preprocessing.cell_source import ReadOptions
from werm.preprocessing.encoder import TabularPreprocessor
from werm.preprocessing.samples import align_spellings
from werm.preprocessing.type_inference import infer_column_types

pytestmark = pytest.mark.filterwarnings("error")
ROW_COUNT = 200
NAN = float("nan")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture(params=[pytest.param("file", marks=pytest.mark.slow), "data frame"])
def fit_rows(request, tmp_path):
    """Return the rows as the encoder receives them from either source, and the fitted encoder."""

    def fit(columns, **options):
        rows = pd.DataFrame(columns)
        if request.param == "file":
            rows.assign(padding=0).to_csv(tmp_path / "rows.csv", index=False)
            read_options = ReadOptions(missing_values=options.get("missing_values"))
            with open_table(tmp_path / "rows.csv", list(rows), read_options) as table:
                rows = read_frame(table, infer_column_types(table, list(rows), ()))
        return rows, TabularPreprocessor.fit(rows, **options)

    return fit


def repeat_values(counts):
    return [value for value, count in counts.items() for _ in range(count)]


def get_levels(encoder, spellings):
    _, (codes,) = encoder.parse_rows(pd.DataFrame({"x": spellings}))
    return [encoder.levels["x"][code] if code >= 0 else None for code in codes]


@pytest.mark.parametrize(
    ("cells", "column_type", "expected"),
    [
        (["$1,234.50", "($3.00)", "N/A", None], "number", [1234.5, -3, NAN, NAN]),
        (["$1,200", "$950"], "number", [1200, 950]),
        (["12,5 €", "3 €", "3 €"], "number", [12.5, 3, 3]),
        (["12%", "50%"], "number", [0.12, 0.5]),
        (["12 kg", "3 kg"], "number", [12, 3]),
        ([1.5, "2", None], "number", [1.5, 2, NAN]),
        (["02/01/1970", "13/01/1970", ""], "date", [86_400, 12 * 86_400, NAN]),
        (["Jan 2, 1970", "1970-01-01T02:00:00+01:00"], "date", [86_400, 3600]),
    ],
)
def test_text_is_parsed(fit_rows, cells, column_type, expected):
    rows, encoder = fit_rows({"x": cells})
    assert encoder.columns == {"x": column_type}
    np.testing.assert_allclose(encoder.parse_rows(rows)[0][:, 0], expected)


@pytest.mark.parametrize(
    "cells",
    [
        ["007", "123"] * 5,
        repeat_values({"0": 50, "1": 20, "2": 20, "3+": 10}),
        repeat_values({"100m": 20, "200m": 20, "Mile": 10}),
        [*map(str, range(60)), *(f"PC {i}" for i in range(15))] * 2,
        ["2010-11", "2011-12", "2012-13"] * 10,
    ],
    ids=["leading zeros", "open-ended count", "named distance", "alphanumeric", "seasons"],
)
def test_codes_are_categories(fit_rows, cells):
    assert sorted(fit_rows({"x": cells})[1].levels["x"]) == sorted(set(cells))


@pytest.mark.parametrize(
    ("cells", "quoted"),
    [
        (repeat_values({"1": 50, "2": 50, "2O": 1}), "'2O', which is not a number"),
        ([*(f"{i}.5" for i in range(80)), *["<0.5"] * 20], "'<0.5', which is not a number"),
        (["1,234", "5"], "'1,234', whose mark could be"),
        (["01/02/2024", "03/04/2024"], "'01/02/2024', which could have the day or the month"),
    ],
)
def test_ambiguous_cell_error_includes_value(fit_rows, cells, quoted):
    with pytest.raises(WermError, match=quoted):
        fit_rows({"x": cells})


def test_new_rows_use_the_training_notation():
    rows = pd.DataFrame({"day": ["13/01/1970", "02/01/1970"], "size": ["1,234.5 kg", "1,000 kg"]})
    encoder = TabularPreprocessor.fit(rows)
    assert encoder.parse_rows(rows[1:])[0].tolist() == [[86_400, 1000]]
    with pytest.raises(WermError, match=r"row 0, the column size holds '3 lb'.* with kg"):
        encoder(rows.assign(size="3 lb"))


def test_undecodable_text_is_a_category():
    rows = pd.DataFrame({"x": ["a1\udc80", "b2"] * 5}, dtype=object)
    assert TabularPreprocessor.fit(rows).levels == {"x": ["a1\udc80", "b2"]}


@pytest.mark.parametrize(
    ("trained", "cells"),
    [
        (["$1,200.50", "$3"], ["$1,200", "$1,000,000.25", "7", "$0.5", None]),
        (["1,200.50", "3"], ["1,200", "1.200"]),
        (["31/12/2020", "01/01/2021"], ["1/2/2024", "29.02.2024", "2024-01-02", None]),
        (["12/31/2020", "01/01/2021"], ["01/02/2024", "2-29-2024"]),
    ],
)
def test_trained_notation_is_parsed_without_duckdb(monkeypatch, trained, cells):
    encoder, rows = (
        TabularPreprocessor.fit(pd.DataFrame({"x": trained})),
        pd.DataFrame({"x": cells}),
    )
    # Any marker sends the column to DuckDB.
    expected = replace(encoder, missing_values=("refused",)).parse_rows(rows)[0]
    monkeypatch.delattr("werm.preprocessing.frame_cells.open_frame")
    np.testing.assert_array_equal(encoder.parse_rows(rows)[0], expected)


def test_new_date_order_applies_to_all_columns():
    dates = ["31/12/2020", "01/01/2021"]
    encoder = TabularPreprocessor.fit(pd.DataFrame({"a": dates, "b": dates}))
    numbers, _ = encoder.parse_rows(pd.DataFrame({"a": ["01/13/1970"], "b": ["01/02/1970"]}))
    assert numbers.tolist() == [[12 * 86_400, 86_400]]


def test_fast_path_equals_duckdb():
    days = ["2024-02-29", "1969-12-31 23:59", "2024-01-01T10:00:00.25", None, ""]
    rows = pd.DataFrame({"day": days, "size": ["1.234", "-2", "007", "", None]})
    encoder = TabularPreprocessor.fit(rows)
    # Trailing spaces send the cells to DuckDB.
    np.testing.assert_array_equal(encoder.parse_rows(rows)[0], encoder.parse_rows(rows + " ")[0])
    with pytest.raises(WermError, match="'2023-02-29', which is not a date"):
        encoder(rows.assign(day="2023-02-29"))


def test_frequent_spellings_are_separate_levels(fit_rows):
    counts = {"CC": 60, "Cc": 60, "cc": 60, "TT": 60, "tt": 1, "NA": 30, "": 30, "yes": 30}
    _, encoder = fit_rows({"x": repeat_values(counts), "constant": 1})
    assert sorted(encoder.levels["x"]) == ["", "CC", "Cc", "NA", "TT", "cc", "yes"]
    spellings = ["Cc ", "tt", "Tt.", "na", "TRUE", "cC", "GG"]
    assert get_levels(encoder, spellings) == ["Cc", "TT", "TT", "NA", "yes", None, None]


def test_rare_spellings_are_counted_together(fit_rows):
    rows, encoder = fit_rows({"x": repeat_values({"a": 1990, "Bern": 6, "BERN": 5, "c": 1})})
    assert encoder(rows).sum(axis=0).tolist() == [1990, 11, 1]


@pytest.mark.parametrize(
    ("case_sensitive", "expected"), [(True, ["CC", "cc", "tt"]), (False, ["CC", "CC", "TT"])]
)
def test_case_sensitive_overrides_frequency(fit_rows, case_sensitive, expected):
    cells = repeat_values({"CC": 70, "cc": 60, "TT": 60, "tt": 1})
    _, encoder = fit_rows({"x": cells}, case_sensitive=case_sensitive)
    assert get_levels(encoder, ["CC", "cc", "tt"]) == expected


def test_missing_values_apply_to_numbers_and_categories(fit_rows, tmp_path):
    columns = {"age": ["30", "-999.0", "refused", "NA", "41"], "x": ["NA", "refused", "", *"ab"]}
    rows, encoder = fit_rows(columns, missing_values=("-999", "refused"))
    encoder.save(tmp_path)
    for copy in (encoder, TabularPreprocessor.load(tmp_path)):
        numbers, (codes,) = copy.parse_rows(rows)
        np.testing.assert_array_equal(numbers[:, 0], [30, NAN, NAN, NAN, 41])
        assert [copy.levels["x"][code] for code in codes] == ["NA", "", "", "a", "b"]


def test_spellings_are_aligned_to_the_reference():
    reference = pd.DataFrame({"x": ["North", "CC", "cc", None] * 5, "size": 1.5})
    rows = pd.DataFrame({"x": ["NORTH", "cc", "Cc", "n/a"], "size": 2})
    assert align_spellings(rows, reference).x.tolist() == ["North", "cc", "Cc", ""]


def test_identifier_is_reported_and_include_keeps_it(fit_rows, rng):
    columns = {"step": np.arange(ROW_COUNT), "x": rng.permutation(ROW_COUNT)}
    _, encoder = fit_rows(columns)
    dropped, kept = encoder.format_warnings("include")
    assert list(encoder.columns) == ["x"]
    assert dropped.startswith("Dropped: 'step' (is an identifier). To use")
    assert kept.startswith("Used as a feature: 'x'")
    _, encoder = fit_rows(columns, include=["step", "x"])
    assert (list(encoder.columns), encoder.format_warnings("include")) == (["step", "x"], [])
    with pytest.raises(WermError, match=r"include names 'stepp'.*Did you mean step"):
        fit_rows(columns, include="stepp")


@pytest.fixture
def weights(rng):
    times, censoring_times = rng.exponential(size=(2, ROW_COUNT))
    with pytest.warns(UserWarning, match="horizon"):
        censoring = werm.censoring_weights(
            np.minimum(times, censoring_times).clip(0, 1), times < censoring_times.clip(0, 1)
        )
    strata = werm.strata_weights(rng.choice([*"aaabc"], ROW_COUNT), {"a": 1, "b": 1, "c": 1})
    return {"strata": strata, "censoring": censoring}


@pytest.mark.parametrize("method", ["strata", "censoring"])
@pytest.mark.parametrize("row_count", [ROW_COUNT, ROW_COUNT // 2])
def test_weight_column_is_dropped(fit_rows, rng, weights, method, row_count):
    columns = {"weight": weights[method][:row_count], "x": rng.normal(size=row_count)}
    (warning,) = fit_rows(columns)[1].format_warnings("include")
    assert warning.startswith("Dropped: 'weight' (holds row weights")
    assert "weight" in fit_rows(columns, include="weight")[1].columns


def test_renamed_or_filtered_weights_are_reported(fit_rows, weights):
    uncensored = weights["censoring"][weights["censoring"] > 0]
    for columns in ({"adjustment": weights["strata"]}, {"weight": uncensored}):
        (warning,) = fit_rows(columns)[1].format_warnings("include")
        assert "resembles the row weights" in warning


def test_rounded_weight_with_mean_near_one_is_kept(fit_rows, rng):
    _, encoder = fit_rows({"weight": rng.gamma(2, 0.45, ROW_COUNT).round(1) + 0.1})
    (warning,) = encoder.format_warnings("include")
    assert warning.startswith("Used as a feature: 'weight'")


@pytest.mark.parametrize("mean", [0.4, 1, 3.2, 70])
def test_measured_weight_is_a_feature(fit_rows, rng, mean):
    columns = {
        "weight": (mean * rng.lognormal(0, 0.2, ROW_COUNT)).round(3),
        "low weight": rng.integers(2, size=ROW_COUNT),
    }
    _, encoder = fit_rows(columns)
    assert (list(encoder.columns), encoder.format_warnings("include")) == (list(columns), [])
