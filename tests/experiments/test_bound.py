"""The excess risk bound, its Rademacher estimate and weight capping, through `werm train`."""

import signal

import numpy as np
import pytest
import torch

import werm
from werm.data.datasets import toy
from werm.experiments.pipeline import Pipeline
from werm.experiments.sweep import expand_sweep
from werm.risk.losses import compute_zero_one_loss
from werm.runs.tensor_files import load_weights
from werm.training import rademacher
from werm.training.module import StackModule

SHIFT = "dataset=digits_even_odd bias=power_law bias.gamma=0.6 fit.steps=4 fit.evaluations=4"
TOY = "experiment=shift_toy dataset.pool=2000 supervision.size=40 estimator=class seed=0"


def test_bound_matches_formula():
    bound = werm.excess_risk_bound([0.5] * 6 + [2.5] * 2, 0.1, delta=np.exp(-1), largest_loss=3)
    assert bound == pytest.approx(2 * 2.5 * (2 * 0.1 + 3 * 0.5))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"weights": []}, "one finite weight"),
        ({"weights": [1, -1]}, "none below 0"),
        ({"rademacher": np.nan}, "between 0 and"),
        ({"delta": 5}, "probability that the bound may fail"),
        ({"largest_loss": np.inf}, "finite"),
        ({"weights": ["a", "b"]}, "one finite weight"),
        ({"weights": [[1], [1, 2]]}, "one finite weight"),
        ({"rademacher": None}, "between 0 and"),
        ({"rademacher": [0.1, 0.2]}, "between 0 and"),
        ({"delta": "5%"}, "probability that the bound may fail"),
        ({"largest_loss": {}}, "finite"),
    ],
)
def test_invalid_argument_is_rejected(change, message):
    with pytest.raises(werm.WermError, match=message):
        werm.excess_risk_bound(**{"weights": [1, 1], "rademacher": 0.1} | change)


@pytest.mark.slow
def test_bound_requires_known_weights_and_bounded_loss(run_train):
    line = f"{SHIFT} estimator=uniform,strata loss=sigmoid,logistic estimator.cap=null,1.2"
    results = run_train(f"{line} seed=0,1 fit.rademacher_draws=0,1").results
    expected = results.eval("estimator == 'strata' and loss == 'sigmoid'")
    expected &= results["estimator.cap"].isna() & (results["fit.rademacher_draws"] > 0)
    assert expected.sum() == 2
    assert results.excess_risk_bound.notna().equals(expected)
    for run in results[expected].itertuples():
        deviation = np.sqrt(2 * np.log(20) / run.rows)
        assert run.excess_risk_bound == pytest.approx(
            2 * run.largest_weight * (2 * run.rademacher_average + deviation)
        )


@pytest.mark.slow
def test_stacked_unequal_samples_match_single_runs(run_train):
    line = f"{SHIFT} estimator=strata loss=sigmoid fit.batch_size=64 fit.precision=32 seed=0,1"
    stacked = run_train(f"{line} bias.gamma=0.6,1").results
    alone = run_train(f"{line} bias.gamma=0.6,1 fit.stack_size=1", output_name="alone").results
    assert stacked.rows.nunique() > 1
    assert stacked.rademacher_average.tolist() == pytest.approx(alone.rademacher_average.tolist())


@pytest.mark.slow
def test_supremum_over_thresholds_is_exact(run_train, build_stack):
    module = build_stack(TOY)
    [member] = module.members
    x = module.inputs.train[member.sampler.rewrite.rows]
    thresholds = torch.cat([x, x.min()[None, None] - 1])[:, None] + 1e-5
    scores = torch.cat([x - thresholds, thresholds - x])
    errors = compute_zero_one_loss(scores, torch.tensor(member.sampler.rewrite.groups)[:, None])
    signs = np.array([rademacher.build_signed_rewrite(member, draw).weights for draw in range(3)])
    suprema = np.abs(errors[..., 0].numpy() @ signs.T / 40).max(0)
    assert run_train(TOY).results.rademacher_average.item() == pytest.approx(suprema.mean())


@pytest.mark.parametrize("signal_step", [2, 4, 10])
@pytest.mark.slow
def test_signal_loses_at_most_current_draw(run_train, monkeypatch, signal_step):
    line = f"{SHIFT} estimator=strata loss=sigmoid fit.logistic_steps=0"
    uninterrupted, steps, run_step = (
        run_train(line, output_name="uninterrupted"),
        [],
        StackModule.run_optimizer_step,
    )

    def count_step(self, batch):
        steps.append(self.step)
        if len(steps) == signal_step:
            signal.raise_signal(signal.SIGTERM)
        return run_step(self, batch)

    monkeypatch.setattr(StackModule, "run_optimizer_step", count_step)
    interrupted = run_train(line)
    assert (interrupted.status, len(steps)) == (143, signal_step)
    assert interrupted.results.status.tolist() == ["interrupted"]
    resumed = run_train(line)
    assert len(steps) == 16 + (2 if signal_step == 10 else 0)
    assert resumed.results.equals(uninterrupted.results)
    assert not list(resumed.store.root.glob("checkpoints/*"))


@pytest.mark.slow
def test_cap_trades_bias_for_sample_size(run_train, build_stack):
    line = f"{SHIFT} estimator=strata estimator.cap=null,1,2,100"
    uncapped, *capped = (
        sampler.rewrite.compute_importance_weights() for sampler in build_stack(line).samplers
    )
    results = run_train(line).results.dropna(subset="cap_bias").sort_values("estimator.cap")
    assert 2 < uncapped.max() < 100
    assert results.largest_weight.tolist() == pytest.approx([1, 2, uncapped.max()])
    assert results.effective_sample_size.is_monotonic_decreasing
    for run, weights in zip(results.itertuples(), capped, strict=True):
        assert weights.mean() == pytest.approx(1)
        assert run.uncapped_effective_sample_size == pytest.approx(
            len(uncapped) / np.mean(uncapped**2)
        )
        # The error changes most for a model that is wrong on exactly the capped rows.
        assert run.cap_bias == pytest.approx(np.mean((uncapped - weights) * (uncapped > weights)))
    assert "makes them all equal" in run_train(f"{SHIFT} estimator=strata estimator.cap=0.5").err


@pytest.mark.slow
def test_toy_excess_risk_matches_learned_threshold(run_train):
    line = f"{TOY} dataset.alpha=2 dataset.beta=0.5 dataset.prior=0.6"
    result = run_train(line)
    [record] = result.store.read_records()
    weights = load_weights(result.store.get_run_directory(record.run))
    x = Pipeline().load_dataset(expand_sweep(line.split()).configs[0]).train.inputs
    threshold = x.mean() - x.std() * (weights["1.bias"] / weights["1.weight"]).item()

    def compute_risk(theta):
        return 0.6 * theta**3 + 0.4 * (1 - theta) ** 1.5

    min_risk = compute_risk(np.linspace(0, 1, 10001)).min()
    assert record.metrics["excess_risk"] == pytest.approx(
        compute_risk(threshold) - min_risk, abs=2e-4
    )


def test_toy_splits_differ_only_in_class_prior():
    dataset = toy.generate_toy(
        None, alpha=2, beta=0.5, prior=0.6, train_prior=0.1, pool=20000, cells=500
    )
    train, test = dataset.train, dataset.test
    assert (train.labels.mean(), test.weights @ test.labels) == pytest.approx((0.1, 0.6))
    for label, mean in enumerate([1 / 2.5, 3 / 4]):
        assert train.inputs[train.labels == label].mean() == pytest.approx(mean, abs=1e-3)
        weights = test.weights * (test.labels == label)
        assert np.average(test.inputs[:, 0], weights=weights) == pytest.approx(mean, abs=1e-3)
