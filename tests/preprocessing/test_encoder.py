"""`TabularPreprocessor`: column types, scaling, dropped columns and storage."""

import datetime
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn import config_context

from werm import migrations
from werm.errors import WermError
from werm.preprocessing.encoder import TabularPreprocessor
from werm.preprocessing.screening import MAX_LEVEL_COUNT

pytestmark = pytest.mark.filterwarnings("error")
ROW_COUNT = 200
STORED_DIRECTORY = Path(__file__).parent.parent / "experiments/stored/preparations"


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def mixed_rows(rng):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(90, size=ROW_COUNT), "D")
    return pd.DataFrame(
        {
            "amount": np.where(rng.random(ROW_COUNT) < 0.1, np.nan, rng.lognormal(size=ROW_COUNT)),
            "flag": rng.random(ROW_COUNT) < 0.5,
            "maybe": pd.array(rng.choice([True, False, None], ROW_COUNT), "boolean"),
            "items": pd.array(rng.choice([1, 2, 3, None], ROW_COUNT), "Int64"),
            "shop": pd.Categorical(rng.choice([10, 20], ROW_COUNT)),
            "town": rng.choice(["Oslo", " Oslo", "Rome", None], ROW_COUNT),
            "typed": rng.choice(["1.5", "2", "", None], ROW_COUNT),
            "when": days,
            "zoned": days.tz_localize("Europe/Paris"),
            "day": [datetime.date(2024, 1, 1 + i % 28) for i in range(ROW_COUNT)],
            "iso": days.strftime("%Y-%m-%d"),
            "same": 1,
            "nothing": None,
        },
        index=rng.permutation(ROW_COUNT),
    )


def test_column_type_is_inferred_for_every_dtype(mixed_rows, capsys):
    with config_context(transform_output="pandas"):
        encoder = TabularPreprocessor.fit(mixed_rows)
        inputs = encoder(mixed_rows)
    assert encoder.columns == (
        dict.fromkeys(["amount", "flag", "maybe", "items", "typed"], "number")
        | dict.fromkeys(["shop", "town"], "category")
        | dict.fromkeys(["when", "zoned", "day", "iso"], "date")
    )
    assert encoder.dropped == {"same": "is constant", "nothing": "is empty"}
    assert encoder.levels["town"] == ["", "Oslo", "Rome"]
    # Nine numbers, four missing-value indicators, five levels, and seven pairs of calendar inputs.
    assert (inputs.shape, inputs.dtype, encoder.width) == ((ROW_COUNT, 32), np.float32, 32)
    assert np.isfinite(inputs).all()
    assert encoder(mixed_rows[:0]).shape == (0, 32)
    np.testing.assert_array_equal(encoder(mixed_rows.iloc[5:6, ::-1]), inputs[5:6])
    assert capsys.readouterr() == ("", "")


def test_pickle_and_save_round_trips_preserve_inputs(mixed_rows, tmp_path):
    for rows in (mixed_rows, mixed_rows[["amount", "flag"]].to_numpy(float), mixed_rows[["town"]]):
        encoder = TabularPreprocessor.fit(rows)
        encoder.save(tmp_path)
        for copy in (pickle.loads(pickle.dumps(encoder)), TabularPreprocessor.load(tmp_path)):
            assert copy.columns == encoder.columns
            np.testing.assert_array_equal(copy(rows), encoder(rows))


@pytest.mark.parametrize(
    ("stored_format", "trailing_mark_inputs"), [("format-1", [0, 0, 1]), ("format-2", [1, 0, 0])]
)
def test_older_stored_formats_give_unchanged_inputs(stored_format, trailing_mark_inputs):
    rows = pd.DataFrame({"amount": [10, None, 19], "town": ["Oslo", "Oslo.", "Bern"]})
    inputs = TabularPreprocessor.load(STORED_DIRECTORY / stored_format)(rows)
    numbers = [[0, 0], [0, 1], [1.20132, 0]]
    np.testing.assert_allclose(
        inputs, np.c_[numbers, [[1, 0, 0], trailing_mark_inputs, [0, 0, 1]]], atol=1e-4
    )


def test_float32_levels_match_numeric_cells():
    rows = pd.DataFrame({"dose": np.float32([0.1, 0.2] * 20)})
    encoder = TabularPreprocessor.fit(rows.astype("category"))
    np.testing.assert_array_equal(encoder(rows), np.tile(np.eye(2), (20, 1)))


def test_nan_is_a_valid_column_name():
    rows = pd.get_dummies(pd.Series([1, 2, np.nan, 2] * 10), dummy_na=True)
    assert (TabularPreprocessor.fit(rows)(rows).argmax(1) == [0, 1, 2, 1] * 10).all()


def test_stored_file_with_untrusted_function_is_rejected(tmp_path):
    with zipfile.ZipFile(STORED_DIRECTORY / "format-1" / migrations.SKOPS_FILE) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    with zipfile.ZipFile(tmp_path / migrations.SKOPS_FILE, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content.replace(b"werm.data.preparation", b"elsewhere"))
    with pytest.raises(WermError, match=r"elsewhere\.squash"):
        TabularPreprocessor.load(tmp_path)


def test_array_and_data_frame_give_equal_inputs(rng):
    rows = np.c_[
        rng.normal(size=ROW_COUNT),
        np.ones(ROW_COUNT),
        np.where(rng.random(ROW_COUNT) < 0.1, np.nan, 2),
    ]
    encoder = TabularPreprocessor.fit(pd.DataFrame(rows, columns=["a", "same", "b"]))
    repeated = np.tile(rows, (100, 1)).astype(np.float32)
    np.testing.assert_array_equal(
        encoder(repeated)[-ROW_COUNT:], encoder(pd.DataFrame(repeated[:ROW_COUNT]))
    )
    with pytest.raises(WermError, match="column a holds an infinite"):
        encoder(np.array([[np.inf, 1, 2]]))


def test_only_the_most_frequent_levels_get_an_input():
    towns = pd.DataFrame(
        {"town": np.repeat([f"t{i}" for i in range(600)], [10] * 101 + [11] * 499)}
    )
    assert TabularPreprocessor.fit(towns)(towns).sum(axis=0).tolist() == [11] * 499 + [1010]


def test_scaling_is_robust_to_units_outliers_and_rare_values(rng):
    rows = np.column_stack(
        [rng.normal(size=ROW_COUNT), np.arange(ROW_COUNT) == 7, rng.normal(size=ROW_COUNT)]
    )
    rows[0, 2] = 1e9
    inputs = TabularPreprocessor.fit(rows)(rows)
    for other in (rows * 1e6 + 5, rows * 1e-6):
        np.testing.assert_allclose(TabularPreprocessor.fit(other)(other), inputs, atol=1e-4)
    assert abs(inputs).max() <= 3
    assert inputs[1:, 2].std() == pytest.approx(inputs[:, 0].std(), rel=0.1)


def test_rare_and_unseen_levels_share_an_input():
    encoder = TabularPreprocessor.fit(pd.DataFrame({"town": ["a", "b"] * 50 + ["c", "d"]}))
    new = pd.DataFrame({"town": ["A ", "c", "d", "new"]})
    assert encoder(new).tolist() == [[1, 0, 0]] + [[0, 0, 1]] * 3


@pytest.mark.parametrize(
    ("name", "generate_column", "is_used"),
    [
        ("x", lambda rng: np.arange(ROW_COUNT), False),
        ("x", lambda rng: np.arange(ROW_COUNT) * 10.0, True),
        ("x", lambda rng: rng.permutation(ROW_COUNT) + 1000, True),
        ("x", lambda rng: np.r_[np.arange(120), np.arange(80)], False),
        ("x", lambda rng: np.sort(rng.choice(3 * ROW_COUNT, ROW_COUNT, replace=False)), True),
        ("x", lambda rng: [f"A{i}" for i in range(ROW_COUNT)], False),
        ("OrderID", lambda rng: rng.integers(10**9, size=ROW_COUNT), False),
        ("Order no.", lambda rng: rng.integers(10**9, size=ROW_COUNT), False),
        ("Unnamed: 0", lambda rng: rng.permutation(8), False),
        ("x", lambda rng: rng.permutation(8), True),
        ("x", lambda rng: rng.choice(10 * ROW_COUNT, ROW_COUNT, replace=False), True),
        ("x", lambda rng: np.sort(rng.integers(10**9, size=ROW_COUNT)), True),
        ("x", lambda rng: np.arange(ROW_COUNT) % 24, True),
        ("year", lambda rng: np.arange(1980, 2025), True),
        ("paid", lambda rng: rng.integers(10**9, size=ROW_COUNT), True),
        ("body mass index", lambda rng: rng.normal(size=ROW_COUNT), True),
        ("heat_index", lambda rng: rng.permutation(ROW_COUNT) * 7, True),
        ("Reynolds number", lambda rng: rng.integers(10**9, size=ROW_COUNT), True),
        ("dose_mg", lambda rng: np.arange(ROW_COUNT), True),
        ("invoice_number", lambda rng: rng.integers(10**9, size=ROW_COUNT), False),
        ("index", lambda rng: rng.permutation(ROW_COUNT), False),
        ("shop_id", lambda rng: rng.integers(5, size=ROW_COUNT), True),
    ],
)
def test_identifiers_are_dropped_and_measurements_are_kept(name, generate_column, is_used, rng):
    rows = pd.DataFrame({name: generate_column(rng)})
    rows["other"] = rng.normal(size=len(rows))
    assert (name in TabularPreprocessor.fit(rows).columns) == is_used


def test_invalid_rows_are_rejected(mixed_rows):
    encoder = TabularPreprocessor.fit(mixed_rows)
    with pytest.raises(WermError, match=r"no column 'amount'.*Did you mean amounts"):
        encoder(mixed_rows.rename(columns={"amount": "amounts"}))
    with pytest.raises(WermError, match="amount holds 'lots'"):
        encoder(mixed_rows.assign(amount="lots"))
    with pytest.raises(WermError, match="infinite"):
        encoder(mixed_rows.assign(amount=np.inf))
    with pytest.raises(WermError, match="'same' is constant"):
        TabularPreprocessor.fit(mixed_rows[["same"]])


@pytest.mark.slow
def test_too_many_levels_are_rejected():
    rows = pd.DataFrame({"town": pd.Categorical(np.arange(MAX_LEVEL_COUNT + 1))})
    with pytest.raises(WermError, match="'town' has 100,001 different values"):
        TabularPreprocessor.fit(rows, include="town")


def test_scaling_is_robust_to_tiny_units_and_a_huge_sentinel(rng):
    values = rng.normal(size=(ROW_COUNT, 1))
    with_sentinel = np.vstack([values[:-1], [[-3.4e38]]])
    expected, tiny_inputs, sentinel_inputs = (
        TabularPreprocessor.fit(x)(x) for x in (values, values * 1e-20, with_sentinel)
    )
    assert tiny_inputs == pytest.approx(expected, abs=1e-5)
    assert sentinel_inputs[:-1] == pytest.approx(expected[:-1], abs=0.1)


def test_integer_column_names_match_by_name(rng):
    rows = pd.DataFrame(rng.normal(size=(ROW_COUNT, 3)))
    encoder = TabularPreprocessor.fit(rows)
    assert (encoder(rows[[2, 0, 1]]) == encoder(rows)).all()
