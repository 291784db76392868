import json

import numpy as np
import pandas as pd
import pytest

import werm
from werm.stats.balance import Balance, match_target, measure_balance

SAMPLE = pd.DataFrame({"sex": list("FFFM"), "age": [20.0, 20, 40, 40]})
MARGINS = {"sex": {"F": 1, "M": 1}, "age": 35}
WEIGHTS = [2, 2, 2, 6]


def test_balance_has_known_values():
    balance = werm.compute_balance(SAMPLE, WEIGHTS, MARGINS).set_index(["variable", "level"])
    assert balance.loc["sex", "F"].tolist() == pytest.approx([0.75, 0.5, 0.5, 0.5345225, 0])
    assert balance.loc["age", "mean"].tolist() == pytest.approx([30, 100 / 3, 35, -0.5, -1 / 6])
    assert balance.attrs["design_effect"] == pytest.approx(4 / 3)
    assert balance.attrs["weight_quantiles"]["max"] == 2


def test_base_weights_define_the_sample_column():
    balance = werm.compute_balance(SAMPLE, WEIGHTS, MARGINS, base_weight=WEIGHTS)
    assert balance["sample"].tolist() == balance.weighted.tolist()


def test_target_rows_are_compared_in_shared_columns():
    target = pd.DataFrame({"age": [30, 40, np.nan, 35], "sex": list("FMMX"), "other": 1})
    balance = werm.compute_balance(SAMPLE.assign(outcome=2), WEIGHTS, target)
    assert balance.set_index(["variable", "level"]).target.to_dict() == {
        ("sex", "F"): 0.25,
        ("sex", "M"): 0.5,
        ("sex", "X"): 0.25,
        ("age", "mean"): 35,
        ("age", "(known)"): 0.75,
        ("age", "(missing)"): 0.25,
    }


def test_balance_round_trips_through_json():
    balance = measure_balance(match_target(SAMPLE, MARGINS), WEIGHTS)
    assert Balance.from_dict(json.loads(json.dumps(balance.to_dict()))) == balance


def test_long_table_prints_the_largest_differences():
    margins = {0: dict.fromkeys(range(100), 1) | {77: 30}}
    lines = measure_balance(match_target(np.arange(100), margins), np.ones(100)).format_lines()
    assert any(line.split()[1:2] == ["77"] for line in lines)
    assert lines[-1].startswith("40 levels with smaller differences")
