"""Calibration to margins, through `werm.calibrate_weights`."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import logit

import werm
from werm.stats import design_matrix, raking
from werm.stats.design_matrix import DesignMatrix
from werm.stats.margins import match_margins

MARGINS = {"sex": {"F": 0.5, "M": 0.5}, "region": {"N": 0.3, "S": 0.45, "W": 0.25}}


def generate_sample(row_count=400):
    rng = np.random.default_rng(0)
    region = rng.choice(["N", "S", "W"], row_count, p=[0.5, 0.3, 0.2])
    is_female = rng.random(row_count) < np.where(region == "N", 0.7, 0.5)
    return pd.DataFrame(
        {
            "sex": np.where(is_female, "F", "M"),
            "region": region,
            "age": rng.normal(45, 12, row_count),
            "base": rng.uniform(1, 4, row_count),
        }
    )


@pytest.fixture
def sample():
    return generate_sample()


def run_proportional_fitting(sample, margins, weights):
    for _ in range(100):
        for name, target in margins.items():
            totals = pd.Series(weights).groupby(sample[name]).transform("sum")
            weights = weights * sample[name].map(target) / totals
    return (weights / weights.mean()).to_numpy()


def assert_margins_are_met(sample, weights, margins):
    assert weights.mean() == pytest.approx(1)
    for name, target in margins.items():
        if isinstance(target, dict):
            keys = [sample[key] for key in name] if isinstance(name, tuple) else sample[name]
            totals = pd.Series(weights).groupby(keys).sum() / len(weights)
            assert totals.to_dict() == pytest.approx(target, abs=1e-7)
        else:
            assert np.average(sample[name], weights=weights) == pytest.approx(target)


@pytest.mark.parametrize("row_count", [11, 400])
def test_raking_equals_iterative_proportional_fitting(row_count):
    sample = generate_sample().drop_duplicates(["sex", "region"], ignore_index=True)
    sample = pd.concat([sample, generate_sample(row_count - 6)], ignore_index=True)
    expected = run_proportional_fitting(sample, MARGINS, sample.base)
    assert werm.calibrate_weights(sample, MARGINS, sample.base) == pytest.approx(expected)


def test_one_margin_equals_strata_weights(sample):
    weights = werm.calibrate_weights(sample, {"region": MARGINS["region"]})
    assert weights.tolist() == werm.strata_weights(sample.region, MARGINS["region"]).tolist()


def test_one_margin_scales_small_base_weights():
    weights = werm.calibrate_weights([["a"], ["a"], ["b"]], {0: {"a": 1, "b": 1}}, [30, 10, 0.1])
    assert weights == pytest.approx([1.125, 0.375, 1.5])


@pytest.mark.parametrize("scales", [(100, 100), (8000, 8000), (1, 100), (1, 8000)])
def test_fractions_percentages_and_counts_give_equal_weights(sample, scales):
    margins = {name: pd.Series(MARGINS[name]) * s for name, s in zip(MARGINS, scales, strict=True)}
    expected = werm.calibrate_weights(sample, MARGINS)
    assert werm.calibrate_weights(sample, margins) == pytest.approx(expected)


@pytest.mark.parametrize("bounds", [None, (0.3, 2.5), (0.3, np.inf), (0, 2.5)])
def test_joint_overlapping_and_numeric_margins_are_met(sample, bounds):
    joint = {(s, r): p / 2 for s in "FM" for r, p in MARGINS["region"].items()}
    margins = {("sex", "region"): joint, "sex": MARGINS["sex"], "age": 42.0}
    weights = werm.calibrate_weights(sample, margins, sample.base, bounds)
    assert_margins_are_met(sample, weights, margins)
    ratios, (low, high) = weights / sample.base * sample.base.mean(), bounds or (0, np.inf)
    assert low <= ratios.min() < ratios.max() <= high


def test_bounded_ratios_are_logistic_in_the_variables(sample):
    assert werm.calibrate_weights(sample, {"age": 41}).max() > 1.8
    weights = werm.calibrate_weights(sample, {"age": {"mean": 41}}, bounds=(0.5, 1.8))
    assert np.corrcoef(logit((weights - 0.5) / 1.3), sample.age)[0, 1] == pytest.approx(-1)


@pytest.mark.parametrize("scale", [1e-9, 1e9])
def test_units_of_a_mean_do_not_change_the_weights(sample, scale):
    expected = werm.calibrate_weights(sample, MARGINS | {"age": 40})
    scaled = sample.assign(age=(sample.age + 1e4) * scale)
    weights = werm.calibrate_weights(scaled, MARGINS | {"age": (40 + 1e4) * scale})
    assert weights == pytest.approx(expected)


@pytest.mark.parametrize("extra", [{}, {"age": 44}])
def test_zero_targets_and_zero_base_weights_give_zero_weights(sample, extra):
    margins = MARGINS | {"region": {"N": 0.4, "S": 0.6, "W": 0}} | extra
    base = np.arange(len(sample)) % 5
    weights = werm.calibrate_weights(sample, margins, base)
    assert_margins_are_met(sample, weights, margins)
    assert ((weights == 0) == ((sample.region == "W") | (base == 0))).all()


def test_index_and_dtypes_do_not_change_the_weights(sample):
    other = sample.set_axis(sample.index[::-1]).astype({"sex": object})
    other["region"] = pd.Categorical(other.region, ["unused", "W", "S", "N"])
    expected = werm.calibrate_weights(sample, MARGINS, sample.base)
    assert werm.calibrate_weights(other, MARGINS, other.base) == pytest.approx(expected)


def test_equal_strings_at_different_addresses_are_one_level():
    objects = np.array(["north", "south", "".join(["nor", "th"]), None], object)
    regions = objects[np.arange(12_000) % 3]
    margins = {"region": {"north": 1, "south": 1}}
    weights = werm.calibrate_weights({"region": regions}, margins)
    assert weights.tolist() == [0.75, 1.5, 0.75] * 4000
    regions[-1] = None
    with pytest.raises(werm.WermError, match="region is missing at position 11999"):
        werm.calibrate_weights({"region": regions}, margins)


def test_coded_and_explicit_matrices_agree(sample, monkeypatch):
    sample["code"] = np.arange(len(sample)) % 7
    margins = match_margins(sample, {"age": 40, **MARGINS, "code": dict.fromkeys(range(7), 1 / 7)})
    explicit = DesignMatrix(margins)
    monkeypatch.setattr(design_matrix, "_MAX_EXPLICIT_CELLS", 0)
    monkeypatch.setattr(design_matrix, "_CHUNK_ROWS", 150)
    coded, weights, vector = DesignMatrix(margins), sample.base.to_numpy(), np.arange(14.0)
    assert coded.multiply(vector) == pytest.approx(explicit.multiply(vector))
    assert coded.compute_totals(weights) == pytest.approx(explicit.compute_totals(weights))
    assert coded.compute_gram(weights) == pytest.approx(explicit.compute_gram(weights))


def test_start_from_a_subsample_does_not_change_the_weights(sample, monkeypatch):
    expected = werm.calibrate_weights(sample, MARGINS | {"age": 42})
    monkeypatch.setattr(raking, "_START_ROWS", 80)
    assert werm.calibrate_weights(sample, MARGINS | {"age": 42}) == pytest.approx(expected)


@pytest.mark.slow
def test_thousands_of_levels_are_met():
    sample = generate_sample(20_000).assign(district=np.arange(20_000) % 2000)
    districts = {code: (1 + code % 2) / 3000 for code in range(2000)}
    margins = MARGINS | {"district": districts, "age": 44}
    assert_margins_are_met(sample, werm.calibrate_weights(sample, margins), margins)


@pytest.mark.parametrize(
    ("margins", "options", "message"),
    [
        ({"region": {"N": 0.3, "S": 0.3, "W": 0.2}}, {}, "inconsistent .* region adds up to 0.8"),
        (
            {"sex": {"F": 500, "M": 500}, "region": {"N": 300, "S": 450, "W": 200}},
            {},
            "sex adds up to 1,000, region adds up to 950",
        ),
        ({"region": {"N": 30, "S": 30, "W": 30, "E": 10}}, {}, r"region level 'E' \(10.00%\)"),
        ({"region": {"N": 0.5, "S": 0.5}}, {}, "no proportion for the region level 'W'"),
        ({"region": {"N": 0.5, "S": 0.6, "W": -0.1}}, {}, "'W' is -0.1. Give each region level"),
        ({}, {"bounds": (0.7, 3)}, "infeasible for region: .* 'N'"),
        ({"age": 36}, {"bounds": (0.5, 1.6)}, "within the bounds 0.5 and 1.6 .* mean of age"),
        ({"age": 400}, {}, "mean of age is 400, and the sample's values range"),
        ({"sex": 0.5}, {}, "mean for sex, but its value at position 0"),
        ({"agee": 40}, {}, "'agee', which is not a column of X. Did you mean age"),
        (
            {("sex", "region"): {(s, r): 100 + 50 * (s == "F") for s in "FM" for r in "NSW"}},
            {},
            "contradict each other at .*(sex|region) '",
        ),
        ({}, {"bounds": (2, 5)}, "0 ≤ low < 1 < high"),
        ({}, {"bounds": 3}, "0 ≤ low < 1 < high"),
        ({}, {"base_weight": [1, 2]}, r"base_weight has shape \(2,\)"),
        ({}, {"base_weight": [np.nan] * 400}, r"base_weight\[0\] is nan"),
    ],
)
def test_invalid_input_names_the_variable_and_level(sample, margins, options, message):
    with pytest.raises(werm.WermError, match=message):
        werm.calibrate_weights(sample, MARGINS | margins, **options)


def test_missing_combination_reports_non_convergence():
    """Every man is in the south, which cannot have fewer people than there are men."""
    sample = pd.DataFrame({"sex": list("FFM"), "region": list("NSS")})
    with pytest.raises(werm.WermError, match=r"did not converge.* (sex|region) '"):
        werm.calibrate_weights(sample, {"sex": {"F": 0.4, "M": 0.6}, "region": {"N": 70, "S": 30}})
