"""The hour, the weekday and the month of date columns."""

import json

import numpy as np
import pandas as pd
import pytest

from werm.preprocessing.encoder import PREPROCESSOR_FILE, TabularPreprocessor

DATES = pd.Series(pd.date_range("1969-11-20", periods=80, freq="1871min"))


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (DATES, ["hour", "weekday", "month"]),
        (DATES.dt.strftime("%Y-%m-%d %H:%M"), ["hour", "weekday", "month"]),
        (DATES.dt.date, ["weekday", "month"]),
        (DATES[:5].dt.date, ["weekday"]),
        (DATES.dt.strftime("%Y-%m"), ["month"]),
        (DATES.dt.strftime("%H:%M"), ["hour"]),
        (DATES - DATES[0], []),
    ],
)
def test_only_parts_that_vary_are_encoded(cells, expected):
    encoder = TabularPreprocessor.fit(cells.to_frame("day"))
    assert encoder.calendars.get("day", []) == expected
    assert encoder.width == 1 + 2 * len(expected)


def test_parts_match_pandas_and_are_zero_for_a_missing_date():
    encoder = TabularPreprocessor.fit(DATES.to_frame("day"))
    parts = DATES.dt
    turns = [(parts.hour + parts.minute / 60) / 24, parts.day_of_week / 7, (parts.month - 1) / 12]
    expected = [function(2 * np.pi * turn) for turn in turns for function in (np.sin, np.cos)]
    np.testing.assert_allclose(encoder(DATES.to_frame("day"))[:, 1:].T, expected, atol=1e-6)
    assert not encoder(pd.DataFrame({"day": [pd.NaT]})).any()


def test_encoder_stored_without_calendars_encodes_a_date_as_one_number(tmp_path):
    rows = DATES.to_frame("day")
    encoder = TabularPreprocessor.fit(rows)
    encoder.save(tmp_path)
    state = json.loads((tmp_path / PREPROCESSOR_FILE).read_text())
    del state["calendars"], state["texts"]
    (tmp_path / PREPROCESSOR_FILE).write_text(json.dumps(state))
    np.testing.assert_array_equal(TabularPreprocessor.load(tmp_path)(rows), encoder(rows)[:, :1])
