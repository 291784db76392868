"""Messages about new rows that differ from the training rows."""

import numpy as np
import pandas as pd
import pytest

from werm.preprocessing.drift import DriftMonitor, encode_new_batch
from werm.preprocessing.encoder import TabularPreprocessor

pytestmark = pytest.mark.filterwarnings("error")


def generate_rows(seed):
    rng = np.random.default_rng(seed)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(10, size=600), "D")
    amounts = rng.lognormal(3, 0.5, 600)
    return pd.DataFrame({"amount": amounts, "town": rng.choice([*"ab"], 600), "day": days})


def get_messages(rows):
    monitor = DriftMonitor(TabularPreprocessor.fit(generate_rows(0)))
    for start in range(0, len(rows), 250):
        monitor.encode_batch(rows[start : start + 250])
    return list(monitor.format_messages())


def test_rows_from_the_training_distribution_are_not_reported():
    assert [message for seed in range(1, 6) for message in get_messages(generate_rows(seed))] == []


@pytest.mark.parametrize("factor", [100, 0.01])
def test_change_of_unit_is_reported(factor):
    rows = generate_rows(1)
    (message,) = get_messages(rows.assign(amount=rows.amount * factor))
    assert message.startswith("600 of 600 rows (100.0%) have a value of 'amount' outside its")


def test_sentinels_unseen_levels_and_later_dates_are_counted():
    rows = generate_rows(1)
    rows.loc[::20, "amount"], rows.loc[::4, "town"] = 9999, "c"
    town, amount, day = get_messages(rows.assign(day=pd.Timestamp("2030-01-01")))
    assert town.startswith("150 of 600 rows (25.0%) have a value of 'town' that training never")
    assert amount.startswith("30 of 600 rows (5.0%) have a value of 'amount' far outside")
    assert "training range, 2024-01-01T00:00:00 to 2024-01-10T00:00:00" in day


def test_estimator_warning_leaves_the_inputs_unchanged():
    rows = generate_rows(0)[["amount"]].to_numpy()
    preprocessor = TabularPreprocessor.fit(rows)
    with pytest.warns(UserWarning, match="outside its training range"):
        inputs = encode_new_batch(preprocessor, rows * 100).features
    np.testing.assert_array_equal(inputs, preprocessor(rows * 100))
