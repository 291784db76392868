"""The search over `interval(...)`."""

import math
import signal
from dataclasses import replace

import pytest

from werm.evaluation import CRITERION
from werm.experiments import results, search
from werm.experiments.overrides import SearchInterval
from werm.experiments.sweep import expand_sweep
from werm.runs.selection import select_final_run
from werm.runs.store import RunRecord
from werm.training.module import StackModule

pytestmark = pytest.mark.slow

RUN = "dataset=digits validation=folds validation.folds=2 fit.steps=3 fit.evaluations=1"
SEARCH = f"{RUN} fit.lr=tag(log,interval(1e-3,1)) search.random_trials=2"


@pytest.fixture
def optuna():
    return pytest.importorskip("optuna")


def list_trial_values(result, key="fit.lr"):
    """Return the values of `key`, in the order of the trials."""
    [manifest] = result.store.read_manifests()
    return [settings[key] for settings in manifest.runs.values()]


def test_trials_are_ordinary_runs_among_which_validation_selects(run_train, optuna):
    result = run_train(
        f"{SEARCH} search.trials=4 fit.batch_size=int(interval(8,64)) fit.weight_decay=${{fit.lr}}"
    )
    table = result.results
    assert (result.status, table["fit.lr"].nunique()) == (0, 4)
    assert table["fit.lr"].between(1e-3, 1).all()
    assert table["fit.weight_decay"].equals(table["fit.lr"])
    assert table["fit.batch_size"].isin(range(8, 65)).all()
    assert select_final_run(result.store) == table.run[table[CRITERION].idxmin()]

    best = table.loc[table[CRITERION].idxmin()]
    keys = ("fit.lr", "fit.weight_decay", "fit.batch_size")
    assert len(run_train(RUN, *(f"{key}={best[key]}" for key in keys)).results) == 4


def test_interrupted_and_extended_search_equals_an_uninterrupted_one(
    run_train, monkeypatch, optuna
):
    expected = run_train(f"{SEARCH} search.trials=5", output_name="uninterrupted")
    steps, run_step = [], StackModule.run_optimizer_step

    def count_step(module, batch):
        steps.append(module.step)
        if len(steps) == 7:
            signal.raise_signal(signal.SIGINT)
        return run_step(module, batch)

    monkeypatch.setattr(StackModule, "run_optimizer_step", count_step)
    assert run_train(f"{SEARCH} search.trials=4").status == 130
    assert run_train(f"{SEARCH} search.trials=4").status == 0
    resumed = run_train(f"{SEARCH} search.trials=5")
    assert len(steps) == 5 * 3
    assert list_trial_values(resumed) == list_trial_values(expected)
    assert resumed.results.equals(expected.results)


def test_trials_do_not_depend_on_test_metrics(run_train, monkeypatch, optuna):
    expected = run_train(f"{SEARCH} search.trials=4", output_name="expected")
    build_record = results.build_cross_validated_record

    def negate_test_metrics(*arguments):
        record = build_record(*arguments)
        metrics = {k: -v if k.startswith("test_") else v for k, v in record.metrics.items()}
        return replace(record, metrics=metrics)

    monkeypatch.setattr(results, "build_cross_validated_record", negate_test_metrics)
    result = run_train(f"{SEARCH} search.trials=4")
    assert (result.results.test_error < 0).all()
    assert list_trial_values(result) == list_trial_values(expected)


def test_each_method_has_a_study_whose_trials_cover_all_seeds(run_train, optuna):
    line = f"{RUN} search=random search.trials=2 estimator=uniform,class seed=0,1"
    table = run_train(f"{line} fit.momentum=interval(0,1)").results
    assert table.groupby(["estimator", "fit.momentum"]).seed.agg(set).tolist() == [{0, 1}] * 4
    assert table["fit.momentum"].nunique() == 2


def test_sampler_approaches_the_minimum_and_avoids_divergence(optuna):
    points = expand_sweep(["dataset=digits", "fit.lr=tag(log,interval(1e-6,100))"]).points
    config = search.SearchConfig(trials=40, random_trials=8, batch_size=1, seed=0)
    study, exponents = search._Study(points, config), []
    for _ in range(config.trials):
        trial, [run_config] = study.propose_trial()
        exponents.append(math.log10(run_config["fit"]["lr"]))
        status = "failed" if exponents[-1] > -1 else "finished"
        metrics = {CRITERION: abs(exponents[-1] + 3)}
        study.complete_trial(trial, [RunRecord("", status, {}, "", "", metrics)])
    assert sum(abs(exponent + 3) < 1 for exponent in exponents[20:]) >= 10
    assert sum(exponent > -1 for exponent in exponents[20:]) <= 4


@pytest.mark.parametrize(
    ("interval", "value", "expected"),
    [
        (SearchInterval(1e-6, 1.0, is_log=True), 1.23456e-5, 1.23e-5),
        (SearchInterval(1000.1, 1000.2), 1000.123456, 1000.1235),
        (SearchInterval(0.0, 1.0), 0.99999, 0.999),
        (SearchInterval(0.12341, 9.0), 0.12342, 0.12341),
        (SearchInterval(1, 9), 9, 9),
    ],
)
def test_rounded_value_stays_in_the_interval(interval, value, expected):
    assert interval.round_value(value) == expected


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("dataset=digits fit.lr=interval(0.1,1)", "Add validation=folds"),
        (f"{RUN} bias=power_law bias.gamma=interval(0.5,1)", "cannot be searched"),
        (f"{RUN} seed=int(interval(0,9))", "cannot be searched"),
        (f"{RUN} fit.stack_size=int(interval(1,9))", "cannot be searched"),
        (f"{RUN} fit.momentum=interval(0,2)", "fit.momentum is 1.999"),
        (f"{RUN} fit.batch_size=interval(8,64)", "write int"),
        (f"{RUN} estimator=lda fit.lr=interval(0.1,1)", "estimator=lda does not use it"),
        (f"{RUN} fit.lr=interval(1,0.1)", "low < high"),
        (f"{RUN} fit.lr=tag(log,interval(0,1))", "above 0"),
        (f"{RUN} fit.lr=tag(lg,interval(1,2))", "The only tag is log"),
        (f"{RUN} search.trials=5", "no key has an interval"),
        (f"{SEARCH} search.trials=0", "search.trials is 0"),
    ],
)
def test_invalid_search_is_rejected_before_training(run_train, line, message):
    result = run_train(line)
    assert (result.status, result.results) == (2, None)
    assert message in result.err
