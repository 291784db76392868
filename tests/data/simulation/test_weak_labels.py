import numpy as np
import pytest

from werm.data.datasets import digits
from werm.data.simulation import labelling


@pytest.fixture(scope="module")
def binary_dataset():
    return digits.load_digit_images(None, positive=[0, 2, 4, 6, 8], uniform_target=False, prior=0.7)


@pytest.fixture(scope="module")
def multiclass_dataset():
    return digits.load_digit_images(None)


def get_all_rows(dataset):
    return np.arange(len(dataset.train.labels))


def test_prior_subsamples_both_splits(binary_dataset):
    proportions = [
        binary_dataset.class_shares[1],
        binary_dataset.train.labels.mean(),
        binary_dataset.test.labels.mean(),
    ]
    assert proportions == pytest.approx([0.7] * 3, abs=0.002)


def test_mixtures_have_their_priors_and_no_labels(binary_dataset):
    observed = labelling.simulate_two_mixtures(
        binary_dataset, get_all_rows(binary_dataset), 0, priors=(0.9, 0.25), size=200
    )
    assert not len(observed.labelled)
    for mixture, prior in zip(observed.mixtures, (0.9, 0.25), strict=True):
        assert len(set(mixture.rows)) == 200
        assert binary_dataset.train.labels[mixture.rows].mean() == mixture.prior == prior


def test_similar_pairs_have_the_conditional_class_distribution(binary_dataset):
    pairs = labelling.simulate_similar_pairs(
        binary_dataset, get_all_rows(binary_dataset), 0, pairs=20000
    ).similar
    first, second = binary_dataset.train.labels[pairs].T
    assert (first == second).all()
    assert first.mean() == pytest.approx(0.49 / 0.58, abs=0.01)


def test_complementary_labels_are_wrong_and_uniform(multiclass_dataset):
    table = sum(
        np.array(
            [np.bincount(multiclass_dataset.train.labels[rows], minlength=10) for rows in groups]
        )
        for groups in (
            labelling.simulate_complementary_labels(
                multiclass_dataset, get_all_rows(multiclass_dataset), seed
            ).complementary
            for seed in range(50)
        )
    )
    assert not table.diagonal().any()
    assert (table / table.sum(0))[~np.eye(10, dtype=bool)] == pytest.approx(1 / 9, abs=0.02)


def test_semi_supervision_labels_each_class_equally(multiclass_dataset):
    observed = labelling.simulate_semi_supervised(
        multiclass_dataset, get_all_rows(multiclass_dataset), 0, per_class=3
    )
    assert observed.count_labels().tolist() == [3] * 10
    assert len(observed.unlabelled) == len(get_all_rows(multiclass_dataset))


def test_target_sample_is_unbiased_and_unlabelled(multiclass_dataset):
    observed = labelling.simulate_target_sample(
        multiclass_dataset, np.flatnonzero(multiclass_dataset.train.labels < 2), 0, size=300
    )
    assert set(multiclass_dataset.train.labels[observed.unlabelled]) == set(range(10))
    assert not set(observed.unlabelled) & set(observed.labelled)
