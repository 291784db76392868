"""Each estimator's expectation, through the real sampler, is the risk of the target population."""

import itertools
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch

from werm.evaluation.problem import Problem
from werm.risk import losses
from werm.risk.estimators import auto, pu, shift, weak
from werm.risk.observed import Mixture, Observed
from werm.stats.design_matrix import Margin
from werm.stats.population import MarginPopulation
from werm.training.objective import Objective
from werm.training.sampler import Batch, Sampler, StackBatches

POINT_COUNT, STRATUM_COUNT = 12, 3
CPU = torch.device("cpu")


class Population:
    """A few distinct points, each repeated `copies` times, with fixed random scores."""

    def __init__(self, seed, classes):
        self.rng = rng = np.random.default_rng(seed)
        self.classes = classes
        self.labels = rng.permutation(np.arange(POINT_COUNT) % classes)
        self.strata = rng.permutation(np.arange(POINT_COUNT) % STRATUM_COUNT)
        self.copies = rng.integers(1, 5, POINT_COUNT)
        # SU is undefined at a prior of ½.
        self.copies[self.labels == 1] += 3
        self.loss = losses.Softmax() if classes > 2 else losses.Margin(losses.logistic)
        self.scores = torch.tensor(rng.normal(0, 2, (POINT_COUNT, self.loss.outputs(classes))))
        proportions = self.copies / self.copies.sum()
        self.risk = (
            proportions @ self.loss(self.scores, torch.tensor(self.labels)[:, None]).numpy()[:, 0]
        )
        self.class_shares = np.bincount(self.labels, proportions)
        self.stratum_shares = np.bincount(self.strata, proportions)

    def repeat_rows(self, times=1):
        return np.repeat(np.arange(POINT_COUNT), self.copies * times)

    def sample_with_shift(self, attribute):
        """Repeat the rows of each value of `attribute` a different number of times."""
        return self.repeat_rows(self.rng.permutation([1, 3, 8])[attribute])

    def observe(self, labelled, unlabelled=()):
        return Observed(
            labelled=labelled,
            labels=self.labels[labelled],
            strata=self.strata[labelled],
            unlabelled=np.array(unlabelled, dtype=int),
            class_names=tuple(map(str, range(self.classes))),
            stratum_names=tuple(map(str, range(STRATUM_COUNT))),
            class_shares=self.class_shares,
            stratum_shares=self.stratum_shares,
        )

    def compute_batch_risks(self, rewrite, batch_size, replacement, steps, refreshed=None):
        sampler = Sampler(rewrite, 0, batch_size, replacement)
        batches = StackBatches([sampler], [refreshed or rewrite], CPU).get_batches(range(steps))
        # Each step is evaluated as one member of a stack.
        batch = Batch(*(torch.cat(part) for part in zip(*batches, strict=True)))
        objective = Objective([sampler] * (steps if rewrite.term else 1), self.loss, CPU)
        metrics = objective.compute_metrics(self.scores[batch.rows], torch.zeros(steps), batch)
        return metrics[:, objective.metric_names.index("train_uncorrected_risk")].numpy()


def observe_pu(population):
    # U's points are numbered apart from P's, as in two separate samples.
    population.scores = population.scores.repeat(2, 1)
    return population.observe(
        population.repeat_rows(population.labels), population.repeat_rows(2) + POINT_COUNT
    )


def observe_pnu(population):
    return population.observe(population.repeat_rows(), population.repeat_rows(2))


def observe_mixtures(population):
    """Return two samples that repeat the classes' rows differently."""
    samples = [
        population.repeat_rows(np.array(times)[population.labels]) for times in ((1, 4), (5, 1))
    ]
    mixtures = tuple(Mixture(rows, population.labels[rows].mean()) for rows in samples)
    return replace(population.observe(population.repeat_rows(0)), mixtures=mixtures)


def observe_similar_pairs(population):
    rows, labels = population.repeat_rows(), population.labels
    pairs = [pair for pair in itertools.product(rows, rows) if labels[pair[0]] == labels[pair[1]]]
    return replace(population.observe(rows[:0], rows), similar=np.array(pairs))


def observe_complementary_labels(population):
    groups = tuple(
        population.repeat_rows(population.labels != k) for k in range(population.classes)
    )
    return replace(population.observe(population.repeat_rows(0)), complementary=groups)


def observe_pu_under_strata_shift(population):
    rows = population.sample_with_shift(population.strata)
    population.scores = population.scores.repeat(2, 1)
    observed = population.observe(rows[population.labels[rows] == 1], rows + POINT_COUNT)
    return replace(observed, unlabelled_strata=population.strata[rows])


CASES = {
    "pnu": (2, partial(weak.build_pnu_rewrite, mix=0.3), observe_pnu),
    "pnu towards nu": (2, partial(weak.build_pnu_rewrite, mix=-0.6), observe_pnu),
    "uu": (2, weak.build_uu_rewrite, observe_mixtures),
    "su": (2, weak.build_su_rewrite, observe_similar_pairs),
    "smi": (2, pu.build_pu_smi_rewrite, observe_pu),
    "complementary": (3, weak.build_complementary_rewrite, observe_complementary_labels),
    "pu under strata shift": (
        2,
        partial(pu.build_upu_rewrite, strata=True),
        observe_pu_under_strata_shift,
    ),
    "uniform": (3, shift.build_uniform_rewrite, lambda p: p.observe(p.repeat_rows())),
    "class": (
        3,
        shift.build_class_shift_rewrite,
        lambda p: p.observe(p.sample_with_shift(p.labels)),
    ),
    "strata": (
        3,
        shift.build_strata_shift_rewrite,
        lambda p: p.observe(p.sample_with_shift(p.strata)),
    ),
    "strata of two classes": (
        2,
        shift.build_strata_shift_rewrite,
        lambda p: p.observe(p.sample_with_shift(p.strata)),
    ),
    "pn": (2, pu.build_pn_rewrite, lambda p: p.observe(p.sample_with_shift(p.labels))),
    "upu": (2, pu.build_upu_rewrite, observe_pu),
    "nnpu before its correction": (2, pu.build_nnpu_rewrite, observe_pu),
}


def count_steps_for_complete_passes(rewrite, batch_size):
    """Return the step count after which every row of a group has been drawn equally often."""
    quotas = Sampler(rewrite, 0, batch_size, False).quotas
    sizes, quotas = (rewrite.sizes, quotas) if quotas else ([len(rewrite.rows)], [batch_size])
    return int(np.lcm.reduce(sizes // np.gcd(sizes, quotas)))


@pytest.mark.parametrize("seed", range(5))
@pytest.mark.parametrize("case", CASES)
def test_complete_passes_give_true_risk_exactly(case, seed):
    classes, estimator, observe = CASES[case]
    population = Population(seed, classes)
    rewrite = estimator(observe(population))
    sizes = range(13, min(len(rewrite.rows), 40))
    steps, size = min((count_steps_for_complete_passes(rewrite, size), size) for size in sizes)
    estimates = population.compute_batch_risks(rewrite, size, False, steps)
    assert estimates.mean() == pytest.approx(population.risk, rel=1e-5)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_batches_with_replacement_are_unbiased(case):
    classes, estimator, observe = CASES[case]
    population = Population(7, classes)
    rewrite = estimator(observe(population))
    # Two rows of three classes: every batch misses a class.
    size = 2 if rewrite.is_diagonal and classes == 3 else 32
    estimates = population.compute_batch_risks(rewrite, size, True, steps=10_000)
    standard_error = estimates.std() / np.sqrt(len(estimates))
    assert abs(estimates.mean() - population.risk) < 4 * standard_error < 0.1 * population.risk


def oversample_rows(observed, rng):
    """Repeat each point a random number of times, and give it the inverse as its design weight."""
    times = rng.integers(1, 5, 2 * POINT_COUNT)
    labelled, unlabelled = (
        np.repeat(np.arange(len(rows)), times[rows])
        for rows in (observed.labelled, observed.unlabelled)
    )
    strata = observed.unlabelled_strata
    return replace(
        observed,
        labelled=observed.labelled[labelled],
        labels=observed.labels[labelled],
        strata=observed.strata[labelled],
        unlabelled=observed.unlabelled[unlabelled],
        unlabelled_strata=None if strata is None else strata[unlabelled],
        row_weights=1e-3 / times,
    )


def compute_full_batch_risk(population, rewrite):
    # With a quota of 4 or more, each group is drawn exactly once.
    return population.compute_batch_risks(rewrite, 10**6, False, 1).item()


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("case", sorted(CASES.keys() - {"uu", "su", "complementary"}))
def test_design_weights_give_true_risk_exactly(case, seed):
    classes, estimator, observe = CASES[case]
    population = Population(seed, classes)
    observed = oversample_rows(observe(population), population.rng)
    rewrite = Problem.from_estimator(observed, estimator).rewrite
    assert compute_full_batch_risk(population, rewrite) == pytest.approx(population.risk, rel=1e-5)
    unweighted = compute_full_batch_risk(population, estimator(observed))
    assert unweighted != pytest.approx(population.risk, rel=1e-4)


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("is_pu", [False, True])
def test_raking_from_design_weights_gives_true_risk_exactly(is_pu, seed):
    """The selection is a product of one factor for each of two variables, which raking inverts."""
    population = Population(seed, 2)
    variables = population.strata, np.arange(POINT_COUNT) // 3 % 2
    rows = population.repeat_rows(np.array([1, 3, 4])[variables[0]] * (1 + 2 * variables[1]))
    proportions = population.copies / population.copies.sum()
    margins = [
        Margin("x", list("abc")[: values.max() + 1], values, np.bincount(values, proportions))
        for values in variables
    ]
    observed = population.observe(rows)
    if is_pu:
        observed = population.observe(rows[population.labels[rows] == 1], rows)
    observed = replace(
        oversample_rows(observed, population.rng),
        stratum_shares=np.full(STRATUM_COUNT, np.nan),
        class_shares=np.full(2, np.nan),
    )
    # Each point is one row of the split, so its copies become separate rows here.
    points = np.r_[observed.labelled[: 0 if is_pu else None], observed.unlabelled]
    indices, labels = np.arange(len(points)), population.labels[points]
    labelled = indices[labels == 1] if is_pu else indices
    observed = replace(
        observed,
        labelled=labelled,
        labels=labels[labelled],
        unlabelled=indices if is_pu else indices[:0],
        row_weights=observed.row_weights[points],
        population=MarginPopulation([margin.select_rows(points) for margin in margins]),
    )
    population.scores = population.scores[points]
    prior = population.class_shares[1] if is_pu else None
    problem = Problem.from_estimator(observed, partial(auto.build_raking_rewrite, prior=prior))
    assert compute_full_batch_risk(population, problem.rewrite) == pytest.approx(
        population.risk, rel=1e-5
    )


def test_unweighted_erm_is_biased_on_shifted_sample():
    population = Population(0, 3)
    rewrite = shift.build_uniform_rewrite(
        population.observe(population.sample_with_shift(population.labels))
    )
    estimates = population.compute_batch_risks(
        rewrite, 9, replacement=False, steps=len(rewrite.rows)
    )
    assert estimates.mean() != pytest.approx(population.risk, rel=0.02)


@pytest.mark.parametrize("seed", range(5))
def test_balanced_uu_is_affine_in_balanced_risk(seed):
    population = Population(seed, 2)
    population.loss = losses.Margin(losses.sigmoid)
    observed, rows = observe_mixtures(population), population.repeat_rows()
    row_losses = population.loss(population.scores, torch.tensor(population.labels)[:, None])[
        rows, 0
    ]
    balanced = np.mean([row_losses[population.labels[rows] == label].mean() for label in (0, 1)])
    difference = observed.mixtures[0].prior - observed.mixtures[1].prior
    [estimate] = population.compute_batch_risks(
        weak.build_balanced_uu_rewrite(observed), 10**6, False, steps=1
    )
    assert estimate == pytest.approx(difference * balanced + (1 - difference) / 2, rel=1e-5)


@pytest.mark.parametrize("seed", range(5))
def test_plug_in_pu_is_unbiased_given_true_probabilities(seed):
    population = Population(seed, 2)
    rewrite = pu.build_plug_in_rewrite(observe_pu(population))
    # Each point has one class, so η is 0 or 1.
    log_odds = 80.0 * population.labels[rewrite.rows % POINT_COUNT, None] - 40
    refreshed = rewrite.refresh.rewrite(0.5, log_odds)
    steps = int(np.lcm.reduce(rewrite.sizes))
    estimates = population.compute_batch_risks(rewrite, 9, False, steps, refreshed)
    assert estimates.mean() == pytest.approx(population.risk, rel=1e-5)


@pytest.mark.slow
def test_pu_auc_is_unbiased_over_samples_of_positives():
    """Without self-pairs, two positives suffice: the mean over all such samples is exact."""
    population = Population(0, 2)
    rows, scores = population.repeat_rows(), population.scores[:, 0]
    positive, negative = (population.repeat_rows(population.labels == label) for label in (1, 0))
    expected = losses.logistic(scores[positive, None] - scores[negative]).mean()
    points, copies = np.unique(positive, return_counts=True)
    estimates, probabilities = [], []
    for first, second in itertools.product(range(len(points)), repeat=2):
        population.scores = scores[np.r_[points[first], points[second], rows], None]
        observed = replace(
            population.observe(np.arange(2), np.arange(len(rows)) + 2), labels=np.ones(2, int)
        )
        # Each of the two is drawn twice or more, and never paired with itself.
        rewrite = pu.build_pu_auc_rewrite(observed)
        estimates.append(
            population.compute_batch_risks(rewrite, 10**6, False, steps=len(rows)).mean()
        )
        probabilities.append(copies[first] * copies[second])
    assert np.average(estimates, weights=probabilities) == pytest.approx(expected.item(), rel=1e-5)
