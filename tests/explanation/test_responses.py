import numpy as np

from werm.explanation.responses import _iterate_date_grids


def build_grids(dates, parts):
    times = np.array(dates, "datetime64[s]")
    seconds = np.where(np.isnat(times), np.nan, times.astype(float))
    return {grid.view: grid for grid in _iterate_date_grids(seconds, parts)}


def test_time_of_day_has_only_the_curve_by_hour():
    grids = build_grids(["1970-01-01T08:30", "1970-01-01T14:00", "NaT"], ["hour"])
    assert {view: grid.values for view, grid in grids.items()} == {"hour": [8, 14, None]}


def test_sentinel_date_has_no_weekday_or_month():
    grids = build_grids(["2024-01-01", "2024-02-06", "9999-12-31"], ["weekday", "month"])
    assert len(grids["time"].values) == 3
    assert grids["weekday"].values == ["Mon", "Tue"]
    assert grids["month"].values == ["Jan", "Feb"]
