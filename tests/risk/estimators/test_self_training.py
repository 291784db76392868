from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from werm import WermError
from werm.data.datasets import digits
from werm.data.simulation import labelling
from werm.data.simulation.labelling import simulate_pu_labels, simulate_semi_supervised
from werm.risk.estimators.pu import build_nnpu_rewrite
from werm.risk.estimators.self_training import LEFT_OUT, build_self_training_rewrite, pseudo_labels


@pytest.fixture(scope="module")
def dataset():
    return digits.load_digit_images(None, positive=[0, 2, 4, 6, 8], uniform_target=False)


@pytest.fixture(scope="module")
def observed(dataset):
    return simulate_pu_labels(dataset, np.arange(len(dataset.train.labels)), 0, positives=50)


def test_threshold_is_at_prior_and_nearby_rows_are_left_out():
    ranks = np.random.default_rng(0).permutation(100)
    assert (pseudo_labels(ranks, 0.3) == (ranks >= 70)).all()
    expected = np.select([ranks < 56, ranks >= 76], [0, 1], LEFT_OUT)
    assert (pseudo_labels(ranks, 0.3, left_out=0.2) == expected).all()


def test_threshold_uses_weights():
    labels = pseudo_labels(np.arange(4), 0.5, weights=np.array([1.0, 1, 1, 3]))
    assert labels.tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("prior", [0.001, 0.999])
def test_neither_class_is_empty(prior):
    assert {0, 1} <= set(pseudo_labels(np.zeros(10), prior, left_out=0.9))


def test_initial_rewrite_is_nnpu(observed):
    rewrite, nnpu = (
        build_self_training_rewrite(observed, start=0.2, rounds=4),
        build_nnpu_rewrite(observed),
    )
    assert rewrite.mixing.tolist() == nnpu.mixing.tolist()
    assert rewrite.correction == nnpu.correction
    assert rewrite.refresh.times == pytest.approx((0.2, 0.4, 0.6, 0.8))


@pytest.mark.parametrize("outputs", [1, 2])
def test_perfect_ranking_gives_true_labels(dataset, observed, outputs):
    first = build_self_training_rewrite(observed, left_out_last=0)
    true_labels, is_unlabelled = dataset.train.labels[first.rows], first.groups == 1
    scores = np.stack([-true_labels, true_labels], axis=1)[:, -outputs:].astype(float)
    early, late = (first.refresh.rewrite(time, scores) for time in (0.15, 0.9))
    assert np.mean(early.groups[is_unlabelled] == LEFT_OUT) == pytest.approx(0.32, abs=0.002)
    assert (late.groups[is_unlabelled] == true_labels[is_unlabelled]).all()
    assert late.correction is None
    prior = first.metrics["prior"]
    assert late.compute_row_terms()[1].sum(0) == pytest.approx([1 - prior, prior + 0.06])


def test_labelled_positives_stay_positive_and_ties_are_shuffled(observed):
    first = build_self_training_rewrite(observed, left_out_last=0)
    is_labelled, is_unlabelled = np.isin(first.rows, observed.labelled), first.groups == 1
    groups = first.refresh.rewrite(0.9, -is_labelled[:, None].astype(float)).groups
    assert (groups[is_labelled & is_unlabelled] == 1).all()
    assert abs(np.corrcoef(groups[is_unlabelled], first.rows[is_unlabelled])[0, 1]) < 0.1


def test_invalid_settings_are_rejected(observed):
    with pytest.raises(WermError, match=r"more than estimator\.start"):
        build_self_training_rewrite(observed, start=0.9)
    single_row = np.setdiff1d(observed.unlabelled, observed.labelled)[:1]
    with pytest.raises(WermError, match="at least two"):
        build_self_training_rewrite(replace(observed, unlabelled=single_row))


@pytest.mark.parametrize(
    ("first", "supervision"),
    [
        ("pn", partial(simulate_semi_supervised, per_class=20)),
        ("pnu", partial(simulate_pu_labels, positives=30, negatives=20)),
        ("su", partial(labelling.simulate_similar_pairs, pairs=100)),
        ("uu", partial(labelling.simulate_two_mixtures, priors=(0.8, 0.3), size=200)),
    ],
)
def test_other_initial_estimators_are_supported(first, supervision):
    dataset = digits.load_digit_images(None, positive=[0, 1, 2, 3, 4, 5, 6], uniform_target=False)
    observed = supervision(dataset, np.arange(len(dataset.train.labels)), 0)
    rewrite = build_self_training_rewrite(observed, first=first, left_out_last=0)
    true_labels = dataset.train.labels[rewrite.rows]
    late = rewrite.refresh.rewrite(0.9, true_labels[:, None].astype(float))
    classes, factors = late.compute_row_terms()
    assert (factors >= 0).all()
    assert factors[classes != true_labels[:, None]].sum() == pytest.approx(0, abs=0.01)
    labelled_weight = 0.06 * (first in ("pn", "pnu"))
    assert factors.sum(0) == pytest.approx(dataset.class_shares + labelled_weight)


def test_initial_estimator_without_unlabelled_rows_keeps_its_risk(dataset):
    observed = simulate_semi_supervised(
        dataset, np.arange(len(dataset.train.labels)), 0, per_class=20
    )
    rewrite = build_self_training_rewrite(observed, first="pn")
    factors = rewrite.compute_row_terms()[1]
    assert factors.sum(0) == pytest.approx(dataset.class_shares)
    assert set(rewrite.rows[factors.any(1)]) == set(observed.labelled)


@pytest.mark.slow
def test_retained_weight_adds_the_initial_objective_after_the_first_round(build_stack):
    line = "dataset=digits_even_odd supervision=pu loss=logistic estimator=self_training"
    module = build_stack(f"{line} estimator.retained_weight=0,0.3")
    generator = torch.Generator().manual_seed(0)

    def compute_objectives(scores):
        [batch] = module.batches.get_batches(range(1))
        return module.objective(scores.expand(2, -1, -1), batch).tolist()

    # The second set of scores triggers the non-negative correction.
    scores = torch.randn(256, 1, generator=generator)
    overfitted = torch.where(torch.arange(256)[:, None] < module.samplers[0].quotas[0], 9.0, -9.0)
    initial = [compute_objectives(values) for values in (scores, overfitted)]
    module.step = module.total_steps // 2
    row_count = len(module.samplers[0].rewrite.rows)
    module.refresh_rewrites(torch.randn(row_count, 1, generator=generator).expand(2, -1, -1))
    for values, (expected, other) in zip((scores, overfitted), initial, strict=True):
        plain, retaining = compute_objectives(values)
        assert other == pytest.approx(expected)
        assert retaining - plain == pytest.approx(0.3 * expected, rel=1e-4)
