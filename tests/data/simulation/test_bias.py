import numpy as np
import pytest

from werm.data.dataset import from_classes
from werm.data.simulation import bias
from werm.errors import WermError


@pytest.fixture(scope="module")
def dataset():
    labels = np.repeat(np.arange(10), 2000)
    split = (np.zeros((len(labels), 1, 1, 1), np.uint8), labels)
    return from_classes(split, split, list("0123456789"))


def count_strata(dataset, rows):
    return np.bincount(dataset.train.strata[rows], minlength=10)


@pytest.mark.parametrize(
    ("apply_bias", "gamma", "ratios"),
    [
        (bias.apply_power_law_bias, 0.6, [0.6 ** (1 - 5 / rank) for rank in range(1, 11)]),
        (bias.apply_geometric_bias, 0.05, [0.05 ** (-rank / 10) for rank in range(10)]),
    ],
)
def test_proportions_follow_the_formula_and_one_stratum_is_complete(
    dataset, apply_bias, gamma, ratios
):
    kept = count_strata(dataset, apply_bias(dataset, 0, gamma=gamma))
    assert sorted(kept) == pytest.approx(2000 * np.sort(ratios) / max(ratios), abs=0.5)


@pytest.mark.parametrize("apply_bias", [bias.apply_power_law_bias, bias.apply_geometric_bias])
def test_gamma_one_keeps_every_row(dataset, apply_bias):
    assert np.array_equal(apply_bias(dataset, 3, gamma=1), bias.keep_all_rows(dataset, 3))


def test_seed_ranks_the_strata_and_stronger_bias_keeps_a_subset(dataset):
    mild, strong = (bias.apply_power_law_bias(dataset, 0, gamma=gamma) for gamma in (0.8, 0.5))
    assert set(strong) < set(mild)
    other = bias.apply_power_law_bias(dataset, 1, gamma=0.8)
    assert count_strata(dataset, mild).tolist() != count_strata(dataset, other).tolist()


def test_size_matched_control_has_equal_size_and_no_bias(dataset):
    control = bias.apply_power_law_bias(dataset, 0, gamma=0.5, size_matched=True)
    assert len(control) == len(bias.apply_power_law_bias(dataset, 0, gamma=0.5))
    assert count_strata(dataset, control) / len(control) == pytest.approx(
        np.full(10, 0.1), abs=0.02
    )


def test_minimum_gamma_in_the_error_is_valid(dataset):
    with pytest.raises(WermError, match="leaves no rows") as error:
        bias.apply_power_law_bias(dataset, 0, gamma=0.1)
    min_gamma = float(str(error.value).split()[-1].rstrip("."))
    assert (
        count_strata(dataset, bias.apply_power_law_bias(dataset, 0, gamma=min_gamma * 1.01)).min()
        == 1
    )
