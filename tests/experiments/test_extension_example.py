"""The estimator of docs/extending.md supports stacking, validation, solvers and resuming."""

import re
import signal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from werm.training.module import StackModule

pytestmark = pytest.mark.slow

PAGE = (Path(__file__).parents[2] / "docs/extending.md").read_text("utf-8")
CODE, CONFIG = (
    re.search(rf"```{language}\n(.*?)```", PAGE, re.S)[1] for language in ("python", "yaml")
)
DIGITS = "dataset=digits_even_odd supervision=pu fit.precision=32"
EQUIVALENT_ESTIMATORS = "estimator=nnpu,costly estimator.cost=1"
ESTIMATES = ["prior", "validation_error", "validation_auc", "validation_auc_low"]


@pytest.fixture
def install_estimator(write_plugin):
    return lambda code=CODE: write_plugin({"costly.py": code, "estimator/costly.yaml": CONFIG})


def assert_equal_runs(result, columns):
    assert result.status == 0, result.err
    first, second = result.results[columns].to_numpy()
    assert first == pytest.approx(second, rel=1e-3)


def test_estimator_stacks_with_nnpu(run_train, install_estimator):
    overrides = f"{DIGITS} estimator=nnpu,costly estimator.cost=1,3 fit.steps=50"
    result = run_train(overrides, *install_estimator())
    losses = result.results.fillna({"estimator.cost": 0}).set_index("estimator.cost").test_loss
    assert losses[1] == pytest.approx(losses[0], rel=1e-4)
    assert losses[3] != pytest.approx(losses[0], rel=0.05)
    assert all(len(record.stack) == 3 for record in result.store.read_records())


def test_validation_and_report_match_nnpu(run_train, install_estimator):
    result = run_train(
        f"{DIGITS} {EQUIVALENT_ESTIMATORS} validation=folds fit.steps=30",
        *install_estimator(),
        with_report=True,
    )
    assert_equal_runs(result, ESTIMATES)
    assert "costly" in (result.store.root / "report.html").read_text()


@pytest.mark.parametrize("unlabelled_value", ["", "0"])
def test_validation_on_a_table_matches_nnpu(
    run_train, install_estimator, tmp_path, unlabelled_value
):
    x = np.random.default_rng(0).normal(size=600)
    labels = np.where((x > 0.5) & (np.arange(600) % 2 == 0), "1", unlabelled_value)
    pd.DataFrame({"x": x, "y": labels}).to_csv(tmp_path / "t.csv", index=False)
    overrides = f"dataset=table dataset.path={tmp_path}/t.csv dataset.label=y estimator.prior=0.3"
    result = run_train(f"{overrides} {EQUIVALENT_ESTIMATORS} fit.steps=30", *install_estimator())
    assert_equal_runs(result, ESTIMATES)
    assert len(list(result.store.root.glob("runs/*/ranking.csv"))) == 2


def test_solver_matches_upu(run_train, install_estimator):
    overrides = (
        "dataset=digits_even_odd supervision=pu fit=solver loss=squared estimator=upu,costly"
    )
    result = run_train(
        f"{overrides} estimator.cost=1 estimator.corrected=false", *install_estimator()
    )
    assert_equal_runs(result, ["test_error", "test_loss"])


def test_correction_changes_an_overfitting_run(run_train, install_estimator):
    overrides = f"{DIGITS} estimator=costly estimator.corrected=true,false model=mlp fit.steps=200"
    losses = (
        run_train(overrides, *install_estimator())
        .results.set_index("estimator.corrected")
        .test_loss
    )
    assert losses[True] < losses[False]


def test_interrupted_run_resumes_and_edited_code_retrains(
    run_train, install_estimator, monkeypatch
):
    overrides = f"{DIGITS} estimator=costly validation=folds fit.steps=12 fit.evaluations=3"
    expected = run_train(overrides, *install_estimator(), output_name="uninterrupted").results
    steps, run_optimizer_step = [], StackModule.run_optimizer_step

    def interrupt_once(module, batch):
        steps.append(module.step)
        if len(steps) == 7:
            signal.raise_signal(signal.SIGTERM)
        return run_optimizer_step(module, batch)

    monkeypatch.setattr(StackModule, "run_optimizer_step", interrupt_once)
    assert run_train(overrides, *install_estimator()).status != 0
    assert run_train(overrides, *install_estimator()).results[ESTIMATES].equals(expected[ESTIMATES])
    assert len(steps) == 12
    run_train(overrides, *install_estimator(CODE.replace("cost * prior", "2 * cost * prior")))
    assert len(steps) == 24


def test_metric_named_prior_does_not_affect_validation(run_train, install_estimator):
    code = CODE.replace("prior=prior", "metrics={'prior': 0.9}")
    result = run_train(
        f"{DIGITS} {EQUIVALENT_ESTIMATORS} validation=folds fit.steps=30", *install_estimator(code)
    )
    assert_equal_runs(result, ESTIMATES[1:])


def test_invalid_parameter_stops_the_sweep_before_any_run(run_train, install_estimator):
    result = run_train(f"{DIGITS} estimator=costly estimator.cost=1,-1", *install_estimator())
    assert (result.status, result.results) == (2, None)
    assert "estimator.cost" in result.err
