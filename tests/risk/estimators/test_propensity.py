from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.special import expit, logit

from werm import WermError
from werm.risk.estimators import propensity
from werm.risk.estimators.pu import build_nnpu_rewrite
from werm.risk.losses import Margin, logistic
from werm.risk.observed import Observed
from werm.risk.rewrite import compute_partial_risks
from werm.stats.propensity import compute_posteriors, fit_propensity
from werm.stats.scores import compute_binary_scores
from werm.training.trainer import train_module

ROW_COUNT = 40_000


@pytest.fixture(scope="module")
def population():
    """One feature x, the true P(positive | x), and the true classes."""
    rng = np.random.default_rng(0)
    features = rng.normal(size=(ROW_COUNT, 1))
    probabilities = expit(3 * features[:, 0])
    return features, probabilities, rng.random(ROW_COUNT) < probabilities


def draw_sample(population, propensities):
    features, _, is_positive = population
    is_labelled = is_positive & (np.random.default_rng(1).random(ROW_COUNT) < propensities)
    labelled = np.flatnonzero(is_labelled)
    return Observed(
        labelled=labelled,
        labels=np.ones(len(labelled), int),
        strata=np.zeros(len(labelled), int),
        unlabelled=np.arange(ROW_COUNT),
        class_names=("negative", "positive"),
        stratum_names=("all",),
        class_shares=np.array([0.5, 0.5]),
        stratum_shares=np.ones(1),
        features=lambda rows: features[rows],
    )


def run_refresh(rewrite, log_odds, is_training=None):
    mask = np.ones(len(rewrite.rows), bool) if is_training is None else is_training[rewrite.rows]
    return rewrite.refresh.rewrite(0.5, log_odds[rewrite.rows, None], mask)


def compute_risk(rewrite, scores):
    terms = map(torch.tensor, rewrite.compute_row_terms())
    row_scores = torch.tensor(scores[rewrite.rows, None])
    return float(compute_partial_risks(Margin(logistic), row_scores, *terms).sum())


def compute_supervised_risk(population, scores):
    return np.logaddexp(0, np.where(population[2], -scores, scores)).mean()


def test_posterior_follows_bayes_rule():
    posteriors = compute_posteriors(np.array([0.5, 0.5]), 0.2, np.array([False, True]))
    assert posteriors == pytest.approx([0.4 / 0.9, 1])


def test_propensity_is_recovered_given_the_true_classifier(population):
    features, probabilities, _ = population
    expected = expit(0.5 - features[:, 0])
    is_labelled = np.isin(np.arange(ROW_COUNT), draw_sample(population, expected).labelled)
    assert np.abs(fit_propensity(features, is_labelled, probabilities) - expected).max() < 0.02


@pytest.mark.parametrize("match_prior", [False, True])
@pytest.mark.parametrize("build", [propensity.build_lbe_rewrite, propensity.build_sar_em_rewrite])
def test_em_round_at_the_true_classifier_gives_the_supervised_risk(population, build, match_prior):
    features, probabilities, _ = population
    observed = draw_sample(population, expit(0.5 - features[:, 0]))
    initial = build(observed, match_prior=match_prior)
    # Matching the prior removes a constant shift.
    log_odds = logit(probabilities) - match_prior
    rewrite = run_refresh(initial, log_odds)
    scores = features[:, 0] + 0.3
    expected = compute_supervised_risk(population, scores)
    assert compute_risk(rewrite, scores) == pytest.approx(expected, abs=0.005)
    assert compute_risk(build_nnpu_rewrite(observed), scores) > expected + 0.1


def test_held_out_labels_do_not_change_the_soft_labels_of_training_rows(population):
    is_training = np.arange(ROW_COUNT) % 2 == 0
    soft_labels = []
    for held_out_propensity in (0.1, 0.9):
        observed = draw_sample(population, np.where(is_training, 0.3, held_out_propensity))
        initial = propensity.build_lbe_rewrite(observed)
        rewrite = run_refresh(initial, logit(population[1]), is_training)
        soft_labels.append(rewrite.soft_labels[is_training[rewrite.rows]])
    assert soft_labels[0] == pytest.approx(soft_labels[1], abs=1e-3)


def test_em_rejects_positives_outside_the_unlabelled_sample(population):
    observed = draw_sample(population, 0.1)
    unlabelled = np.setdiff1d(observed.unlabelled, observed.labelled)
    with pytest.raises(WermError, match="need a single sample"):
        propensity.build_lbe_rewrite(replace(observed, unlabelled=unlabelled))


@pytest.mark.slow
def test_cross_validation_keeps_no_model_from_the_warm_up(build_stack):
    line = "dataset=digits_even_odd supervision=pu validation=folds fit.steps=200 fit.lr=0.3"
    module = build_stack(f"{line} estimator=elkan_noto estimator.start=0.9 fit.evaluations=20")
    train_module(module)
    assert module.best_point["step"] > 180


def test_elkan_noto_recovers_separable_classes_from_the_label_probability(population):
    features = population[0]
    is_positive = features[:, 0] > 0
    initial = propensity.build_elkan_noto_rewrite(draw_sample((features, None, is_positive), 0.3))
    label_log_odds = np.where(is_positive, logit(0.3), -30.0)
    rewrite = run_refresh(initial, label_log_odds)
    assert rewrite.soft_labels == pytest.approx(is_positive[rewrite.rows] * 1.0, abs=1e-6)


def test_elkan_noto_first_fits_the_label_probability_without_held_out_positives(population):
    observed = draw_sample(population, 0.3)
    factors = propensity.build_elkan_noto_rewrite(observed, held_out=0.2).compute_row_terms()[1]
    held_out_count = round(0.2 * len(observed.labelled))
    counts = np.array([ROW_COUNT - len(observed.labelled), len(observed.labelled) - held_out_count])
    assert factors.sum(0) == pytest.approx(counts / counts.sum())


def test_pusb_is_nnpu_with_a_threshold_at_the_prior(population):
    observed = replace(draw_sample(population, 0.1), class_shares=np.array([0.7, 0.3]))
    rewrite, nnpu = propensity.build_pusb_rewrite(observed), build_nnpu_rewrite(observed)
    assert (rewrite.mixing.tolist(), rewrite.correction) == (nnpu.mixing.tolist(), nnpu.correction)
    scores = population[0][:, 0]
    assert np.mean(scores > rewrite.threshold(scores[rewrite.rows])) == pytest.approx(0.3)


@pytest.mark.slow
@pytest.mark.parametrize("loss", ["logistic", "cross_entropy"])
def test_trained_pusb_model_predicts_the_prior(build_stack, loss):
    line = "dataset=digits_even_odd supervision=pu estimator=pusb estimator.prior=0.3 seed=0,1"
    module = build_stack(f"{line} loss={loss} fit.steps=30")
    train_module(module)
    is_unlabelled = module.samplers[0].rewrite.groups == 1
    scores = compute_binary_scores(module.compute_sample_scores())[:, is_unlabelled]
    assert (scores > 0).float().mean(1).tolist() == pytest.approx([0.3, 0.3], abs=0.002)


@pytest.mark.slow
def test_baselines_learn_through_the_command(run_train):
    estimators = "estimator=elkan_noto,pusb,lbe,sar_em,vpu,dist_pu supervision.label_frequency=0.3"
    result = run_train(f"dataset=digits_even_odd supervision=pu {estimators} fit.steps=200")
    assert result.status == 0
    assert len(result.results) == 6
    assert (result.results.test_auc > 0.85).all()
    assert (result.results.test_error < 0.3).all()
