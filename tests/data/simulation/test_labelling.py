from dataclasses import replace

import numpy as np
import pytest

from werm.data.datasets import digits
from werm.data.simulation.labelling import simulate_pu_labels
from werm.experiments.pipeline import Pipeline
from werm.utils.random import create_generator


@pytest.fixture(scope="module")
def dataset():
    return digits.load_digit_images(None, positive=[0, 2, 4, 6, 8], uniform_target=False)


def draw_sample(dataset, seed=0, **settings):
    return simulate_pu_labels(dataset, np.arange(len(dataset.train.labels)), seed, **settings)


@pytest.mark.parametrize("unlabelled", [None, 300])
def test_positives_are_a_subset_of_the_unlabelled_sample(dataset, unlabelled):
    observed = draw_sample(dataset, positives=100, unlabelled=unlabelled)
    assert dataset.train.labels[observed.labelled].tolist() == [1] * 100
    assert len(set(observed.unlabelled)) == (unlabelled or len(dataset.train.labels))
    assert set(observed.labelled) < set(observed.unlabelled)


def test_disjoint_samples_share_no_row_and_keep_the_prior(dataset):
    samples = [
        draw_sample(dataset, s, positives=30, unlabelled=50, disjoint=True) for s in range(40)
    ]
    assert not any(set(each.labelled) & set(each.unlabelled) for each in samples)
    proportion = np.mean([dataset.train.labels[each.unlabelled] for each in samples])
    assert proportion == pytest.approx(0.48, abs=0.04)


def test_matched_negatives_leave_the_positives_unchanged(dataset):
    alone, both = (draw_sample(dataset, positives=100, negatives=n) for n in (0, "matched"))
    prior = dataset.train.labels.mean()
    assert np.array_equal(alone.of_class(1), both.of_class(1))
    assert len(both.of_class(0)) == round(100 * ((1 - prior) / (2 * prior)) ** 2)


@pytest.mark.slow
@pytest.mark.parametrize("disjoint", [True, False])
def test_hidden_labels_do_not_affect_training(run_train, monkeypatch, dataset, disjoint):
    line = f"PU supervision.disjoint={disjoint} estimator=upu,nnpu model=mlp6 fit.steps=10"
    original = run_train(line, output_name="original")

    # The draw of P stops at its last positive, so it does not depend on the labels after that.
    order = create_generator(0, "supervision").permutation(len(dataset.train.labels))
    drawn = np.isin(order, draw_sample(dataset, positives=100, disjoint=disjoint).labelled)
    hidden = order[np.flatnonzero(drawn)[-1] + 1 :]
    shuffled = np.random.default_rng(0).permutation(hidden)
    labels, strata = dataset.train.labels.copy(), dataset.train.strata.copy()
    labels[hidden], strata[hidden] = labels[shuffled], strata[shuffled]
    assert (labels != dataset.train.labels).mean() > 0.3
    split = replace(dataset.train, labels=labels, strata=strata)
    monkeypatch.setattr(Pipeline, "load_dataset", lambda *_: replace(dataset, train=split))
    scrambled = run_train(line, output_name="scrambled")

    assert len(original.results) == 2
    for run in original.results.run:
        for name in ("weights.safetensors", "curves.csv"):
            first, second = (
                each.store.get_run_directory(run) / name for each in (original, scrambled)
            )
            assert first.read_bytes() == second.read_bytes()
