import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from werm import WermError
from werm.risk import mixing
from werm.risk.rewrite import Rewrite
from werm.training.sampler import Sampler


def build_pu_rewrite(positive_count, unlabelled_count):
    groups = [np.arange(positive_count), np.arange(unlabelled_count)]
    return Rewrite.of_groups(groups, mixing.pu(0.5))


@pytest.mark.parametrize(
    ("sizes", "batch_size", "expected"),
    [
        ((1000, 50000), 500, [10, 490]),
        ((3, 50000), 64, [4, 60]),
        ((50, 200), 30000, [50, 200]),
        ((1, 2), 100, [4, 4]),
    ],
)
def test_known_quotas(sizes, batch_size, expected):
    assert Sampler(build_pu_rewrite(*sizes), 0, batch_size, False).quotas == expected


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    sizes=st.lists(st.just(0) | st.integers(1, 3000), min_size=2, max_size=6).filter(any),
    min_quota=st.integers(1, 16),
    extra_rows=st.integers(0, 2000),
    replacement=st.booleans(),
)
def test_quotas_fill_each_batch_and_keep_the_risk_unbiased(
    sizes, min_quota, extra_rows, replacement
):
    sizes = np.array(sizes)
    groups, min_quotas = np.repeat(np.arange(len(sizes)), sizes), min_quota * (sizes > 0)
    rewrite = Rewrite(np.arange(len(groups)), groups, np.outer(sizes > 0, [0.5, 0.5]))
    requested_size = min_quotas.sum() + extra_rows
    sampler = Sampler(rewrite, 0, requested_size, replacement, min_quota)
    quotas = np.array(sampler.quotas)

    max_size = requested_size if replacement else max(len(groups), min_quotas.sum())
    assert quotas.sum() == sampler.batch_size == min(requested_size, max_size)
    assert (quotas >= min_quotas).all()
    assert not quotas[sizes == 0].any()
    proportional = sampler.batch_size * sizes / sizes.sum()
    assert (quotas <= np.maximum(proportional, min_quotas) + 1).all()
    if (proportional >= min_quotas).all():
        assert np.abs(quotas - proportional).max() <= 1
    inverse_counts = 1 / sampler.compute_expected_counts()
    for batch in sampler.sample_indices(range(3)):
        assert groups[batch].tolist() == np.repeat(np.arange(len(sizes)), quotas).tolist()
        assert np.bincount(groups[batch], inverse_counts[batch], len(sizes)) == pytest.approx(sizes)


def test_batch_size_below_the_minimum_quotas_is_rejected():
    with pytest.raises(WermError, match=r"fit\.batch_size is 7.* at least 8"):
        Sampler(build_pu_rewrite(10, 100), 0, 7, False)


def test_fully_held_out_group_is_rejected():
    with pytest.raises(WermError, match=r"group 0 .* 0 of 3 for training"):
        Sampler(build_pu_rewrite(3, 100), 0, 16, False, held_out=np.arange(10))


@pytest.mark.parametrize("replacement", [False, True])
def test_batch_depends_on_the_seed_and_step_only(replacement):
    def create_sampler(seed):
        return Sampler(build_pu_rewrite(30, 40000), seed, 1000, replacement)

    expected, sampler = create_sampler(0).sample_indices(range(100)), create_sampler(0)
    for steps in (range(70, 100), range(32, 33), range(5, 45)):
        assert np.array_equal(sampler.sample_indices(steps), expected[steps])
    assert not np.array_equal(create_sampler(1).sample_indices(range(100)), expected)


def test_each_epoch_is_a_new_permutation():
    rewrite = Rewrite.of_groups([np.arange(20)] * 3, [1 / 3] * 3)
    first, second = Sampler(rewrite, 0, 12, False).sample_indices(range(10)).reshape(2, 60)
    assert sorted(first) == sorted(second) == list(range(60))
    assert first.tolist() != second.tolist()


def test_diagonal_mixing_has_one_term_per_row():
    rewrite = Rewrite(np.arange(1000), np.arange(1000), np.full(1000, 0.001))
    assert [terms.shape for terms in rewrite.compute_group_terms()] == [(1000, 1), (1000, 1)]
