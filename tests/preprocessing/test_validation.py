"""Conversion of columns and tables from any container."""

import numpy as np
import pandas as pd
import pytest

from werm import WermError, censoring_weights, class_weights
from werm.preprocessing.validation import read_column, read_data_frame, read_flags

pytestmark = pytest.mark.filterwarnings("error")
DATES = pd.Series(pd.to_datetime(["1970-01-02", None, "2020-01-01"]))
CONTAINERS = {
    "list": list,
    "tuple": tuple,
    "array": lambda cells: np.array(cells, object),
    "series": lambda cells: pd.Series(cells, index=[7, 5, 5]),
    "index": pd.Index,
    "category": pd.Categorical,
    "data frame": lambda cells: pd.DataFrame({"a": cells}),
    "nested list": lambda cells: [[cell] for cell in cells],
    "column vector": lambda cells: np.array(cells, object)[:, None],
}


@pytest.mark.parametrize("container", CONTAINERS)
def test_flags_classes_and_times_accept_any_container(container):
    convert = CONTAINERS[container]
    assert read_flags(convert(["yes", np.nan, "yes"]), "y").tolist() == [True, False, True]
    assert class_weights(convert([1, "a", "a"]), {1: 2, "a": 1}) == pytest.approx([2, 0.5, 0.5])
    assert censoring_weights(convert([1, 2, 3]), convert([1, 0, 1])).tolist() == [1, 0, 2]


@pytest.mark.parametrize("container", CONTAINERS)
def test_dates_are_rejected_as_follow_up_times(container):
    dates = list(pd.date_range("2020-01-01", periods=3))
    with pytest.raises(WermError, match="as a number"):
        censoring_weights(CONTAINERS[container](dates), [1, 0, 1])


@pytest.mark.parametrize("values", [3, "abc", [[1, 2], [3, 4]], [[1], [2, 3]], [1, [2]]], ids=str)
def test_values_that_are_not_one_column_are_rejected(values):
    with pytest.raises(WermError, match="one flag for each row"):
        read_column(values, "labeled", "flag")


def test_tuple_is_one_value():
    assert read_column([("a", 1), ("b", 2)], "s", "stratum").tolist() == [("a", 1), ("b", 2)]


@pytest.mark.parametrize(
    "dates",
    [
        DATES.dt.as_unit("ns"),
        DATES.dt.as_unit("s"),
        DATES.dt.tz_localize("UTC").dt.tz_convert("Etc/GMT-9"),
        DATES.astype(object),
        DATES.dt.date,
        DATES.dt.to_period("D"),
        (DATES - pd.Timestamp(0)).dt.as_unit("ms"),
    ],
    ids=lambda dates: str(dates.dtype),
)
def test_dates_and_durations_are_read_in_seconds(dates):
    table = pd.DataFrame({"day": dates})
    np.testing.assert_array_equal(read_data_frame(table, "X").day, [86_400, np.nan, 1_577_836_800])
    assert table.day.equals(dates)


def test_list_of_images_is_flattened():
    images = np.arange(12).reshape(3, 2, 2)
    for rows in (list(images), images.tolist()):
        assert read_data_frame(rows, "X").to_numpy().tolist() == images.reshape(3, 4).tolist()
    with pytest.raises(WermError, match="differ in shape"):
        read_data_frame([np.eye(2), np.eye(3)], "X")


def test_cell_with_a_list_is_rejected():
    with pytest.raises(WermError, match="column tags of X has a cell of type list"):
        read_data_frame(pd.DataFrame({"tags": [[1], [2]]}), "X")
