"""The column encoder, scaled for kernels and nearest neighbours."""

import numpy as np
import pandas as pd
import pytest

from werm.preprocessing.encoder import TabularPreprocessor, fit_distance_encoder
from werm.preprocessing.samples import concatenate_frames

pytestmark = pytest.mark.filterwarnings("error")


def test_level_limit_applies_to_all_columns_together():
    towns = np.repeat([f"town {i}" for i in range(300)], 20)
    table = pd.DataFrame({"home": towns, "work": towns[::-1]})
    assert fit_distance_encoder(table[["home"]]).width == 300
    with pytest.warns(UserWarning, match="600 levels, and only the 500 most frequent"):
        assert fit_distance_encoder(table).width == 500


def test_levels_that_differ_in_case_are_distinct():
    table = pd.DataFrame({"genotype": ["AA", " AA", "AA", "Aa", "Aa"]})
    assert (fit_distance_encoder(table)(table) > 0).sum(axis=0).tolist() == [3, 2]


def test_concatenated_numeric_categories_stay_categorical():
    combined = concatenate_frames(
        *(pd.DataFrame({"code": pd.Categorical(c)}) for c in ([1, 2, 3], [2, 3]))
    )
    assert fit_distance_encoder(combined).coding.numeric_width == 0


def test_types_levels_and_dropped_columns_match_the_default_encoder():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "counter": np.arange(200),
            "price": [f"${value:,.2f}" for value in rng.uniform(500, 5000, 200)],
            "day": [f"{day}/02/2024" for day in rng.integers(1, 29, 200)],
            "town": ["oslo", *rng.choice(["Oslo", "Rome"], 199)],
        }
    )
    with pytest.warns(UserWarning, match="Dropped: 'counter'") as caught:
        actual = fit_distance_encoder(table, sample=rng.permutation(200)[:50])
    assert caught[0].filename == __file__
    expected = TabularPreprocessor.fit(table)
    assert actual.columns == {"price": "number", "day": "date", "town": "category"}
    assert (actual.levels, actual.dropped) == (expected.levels, expected.dropped)


def test_distance_scaling_divides_by_the_middle_98_percent():
    values = np.linspace(0, 1, 101)[:, None]
    np.testing.assert_allclose(
        fit_distance_encoder(pd.DataFrame(values))(values), (values - 0.5) / 0.98, atol=1e-6
    )
