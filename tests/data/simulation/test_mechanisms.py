import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression

from werm import WermError
from werm.data.datasets import digits
from werm.data.simulation.labelling import simulate_pu_labels
from werm.experiments.sweep import expand_sweep


@pytest.fixture(scope="module")
def dataset():
    return digits.load_digit_images(None, positive=[0, 2, 4, 6, 8], uniform_target=False)


@pytest.fixture(scope="module")
def probabilities(dataset):
    pixels = dataset.train.inputs.reshape(len(dataset.train.labels), -1) / np.float32(255)
    return (
        LogisticRegression()
        .fit(pixels, dataset.train.labels)
        .predict_proba(pixels)[:, 1]
        .astype(float)
    )


def draw_sample(dataset, seed=0, **options):
    return simulate_pu_labels(dataset, np.arange(len(dataset.train.labels)), seed, **options)


@pytest.mark.parametrize("disjoint", [False, True])
@pytest.mark.parametrize("mechanism", ["scar", "confident", "boundary", "pusb"])
def test_label_frequency_is_the_labelled_proportion_of_positives(dataset, mechanism, disjoint):
    observed = draw_sample(dataset, label_frequency=0.25, mechanism=mechanism, disjoint=disjoint)
    assert len(set(observed.labelled)) == round(0.25 * dataset.train.labels.sum())
    assert dataset.train.labels[observed.labelled].all()
    assert np.isin(observed.labelled, observed.unlabelled).mean() == (0 if disjoint else 1)


def test_pusb_labels_the_most_confident_positives(dataset, probabilities):
    labelled = draw_sample(dataset, positives=50, mechanism="pusb").labelled
    others = np.setdiff1d(np.flatnonzero(dataset.train.labels), labelled)
    assert probabilities[labelled].min() >= probabilities[others].max()


@pytest.mark.parametrize(
    ("mechanism", "compute_weights"),
    [
        ("confident", lambda p: 0.9 * p**10 / np.mean(p**10) + 0.1),
        ("boundary", lambda p: (2.5 - p) ** 10),
    ],
)
def test_selection_follows_the_mechanisms_weights(
    dataset, probabilities, mechanism, compute_weights
):
    draws = [draw_sample(dataset, seed, positives=4, mechanism=mechanism) for seed in range(300)]
    selected = probabilities[np.concatenate([observed.labelled for observed in draws])]
    candidates = probabilities[dataset.train.labels == 1]
    expected = np.average(candidates, weights=compute_weights(candidates))
    assert selected.mean() == pytest.approx(expected, abs=4 * selected.std() / len(selected) ** 0.5)


def test_count_and_frequency_are_exclusive(dataset):
    with pytest.raises(WermError, match=r"They are 10 and 0\.1"):
        draw_sample(dataset, positives=10, label_frequency=0.1)
    [config] = expand_sweep(["supervision=pu", "supervision.label_frequency=0.1"]).configs
    assert config["supervision"]["positives"] is None
