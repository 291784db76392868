import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import werm
from werm.stats import sample_margins

pytestmark = pytest.mark.slow


def generate_rows(row_count, seed, is_biased):
    rng = np.random.default_rng(seed)
    proportions = [0.6, 0.3, 0.1] if is_biased else None
    return pd.DataFrame(
        {
            "region": rng.choice(["N", "S", "W"], row_count, p=proportions),
            "age": rng.normal(45 if is_biased else 40, 10, row_count),
        }
    )


@pytest.fixture
def sample():
    return generate_rows(300, 0, is_biased=True)


@pytest.fixture
def target():
    return generate_rows(300, 1, is_biased=False)


@pytest.mark.parametrize("bounds", [None, (0.25, 5)])
def test_weights_meet_the_margins_and_predict_repeats_them(sample, target, bounds):
    sample.loc[:20, "age"] = target.loc[:30, "age"] = np.nan
    base = np.arange(300) % 4 * 10
    model = clone(werm.Reweighter(bounds)).fit(sample, target, base)
    balance = werm.compute_balance(sample, model.weights_, target)
    assert balance.weighted.to_numpy() == pytest.approx(balance.target)
    ratios, (low, high) = model.weights_[base > 0] / base[base > 0] * 15, bounds or (0, np.inf)
    assert low <= ratios.min() < ratios.max() <= high
    model = pickle.loads(pickle.dumps(model))
    assert model.predict(sample[:7], base[:7]) == pytest.approx(model.weights_[:7])
    assert model.predict(sample[:1], base[:1]).tolist() == [0]
    with pytest.raises(werm.WermError, match="both fit and predict"):
        model.predict(sample)


@pytest.mark.filterwarnings("ignore:age is outside its range")
def test_new_rows_get_weights_that_remove_their_bias(sample, target):
    with pytest.raises(NotFittedError):
        werm.Reweighter().predict(sample)
    model, rows = werm.Reweighter().fit(sample, target), generate_rows(5000, 2, is_biased=True)
    balance = werm.compute_balance(rows, model.predict(rows[["age", "region"]]), target)
    assert balance.difference_after.abs().max() < 0.3 * balance.difference_before.abs().max()
    with pytest.raises(werm.WermError, match="region has a level that neither sample"):
        model.predict(rows.assign(region="E"))


def test_density_ratio_corrects_an_interaction_that_margins_miss():
    rng = np.random.default_rng(0)
    rows = rng.integers(2, size=(2400, 2))
    is_equal = rows[:, 0] == rows[:, 1]
    is_selected = rng.random(2400) < np.where(is_equal, 0.4, 0.1)
    weights = werm.Reweighter().fit(rows[is_selected], rows[:600]).weights_
    assert np.average(is_equal[is_selected], weights=weights) == pytest.approx(0.5, abs=0.05)


def test_base_weights_that_already_match_the_target_are_kept(sample):
    base = np.where((sample.region == "N") == (sample.age > 45), 3, 1)
    weights = werm.Reweighter().fit(sample, sample.loc[sample.index.repeat(base)], base).weights_
    assert weights == pytest.approx(base / base.mean(), rel=0.02)


def test_integer_codes_are_matched_level_by_level(sample, target):
    sample, target = (
        f.assign(region=f.region.map({"N": 2, "S": 1, "W": 3})) for f in (sample, target)
    )
    weights = werm.Reweighter().fit(sample, target).weights_
    assert np.bincount(sample.region, weights) == pytest.approx(np.bincount(target.region))


def test_level_without_sample_rows_is_ignored_only_if_rare(sample, target, monkeypatch):
    # The rare level is not among the evenly spaced rows that the encoder is fitted on.
    monkeypatch.setattr(sample_margins, "_MAX_ENCODER_ROWS", 100)
    target.loc[1, "region"] = "E"
    with pytest.warns(UserWarning, match="no rows with the region level 'E' .0.33% of the target"):
        weights = werm.Reweighter().fit(sample, target).weights_
    expected = target.region.drop(1).value_counts(normalize=True).to_dict()
    assert pd.Series(weights / 300).groupby(sample.region).sum().to_dict() == pytest.approx(
        expected
    )
    target.loc[:20, "region"] = "E"
    with pytest.raises(werm.WermError, match="region level 'E'"):
        werm.Reweighter().fit(sample, target)


def test_few_missing_numbers_of_the_target_are_ignored(sample, target):
    target.loc[:2, "age"] = np.nan
    with pytest.warns(UserWarning, match="age is missing in 1.00% of the target"):
        weights = werm.Reweighter().fit(sample, target).weights_
    assert np.average(sample.age, weights=weights) == pytest.approx(target.age.mean())


def test_frequency_table_and_weighted_target_are_rejected(sample, target):
    counts = target.round().value_counts().reset_index()
    with pytest.raises(werm.WermError, match=r"table of counts .* 'count'"):
        werm.Reweighter().fit(sample, counts)
    weights = pd.Series(np.arange(300) % 3 + 1, name="pw")
    with pytest.raises(werm.WermError, match="unequal weights in the column 'pw'"):
        werm.Reweighter().fit(sample, target.assign(pw=weights), weights)


def test_predict_clips_numbers_to_the_fitted_range(sample, target):
    model, row = werm.Reweighter().fit(sample, target), sample.age.argmin()
    with pytest.warns(UserWarning, match="age is outside its range in fit in 1 of"):
        weights = model.predict(sample.loc[[row]].assign(age=-999))
    assert weights == pytest.approx(model.weights_[[row]])
