from itertools import count
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from werm.training.acceleration import Acceleration
from werm.training.snapshot import restore_snapshots, take_snapshot
from werm.training.stack import LoopStack
from werm.training.trainer import train_module

pytestmark = pytest.mark.slow

FOLDS = "PU estimator=nnpu validation=folds fit.precision=32"
RANDOM_LABELS_SOURCE = """
from dataclasses import replace
from werm.data.simulation.labelling import simulate_pu_labels

def label_at_random(dataset, rows, seed):
    observed = simulate_pu_labels(dataset, rows, seed, positives=200)
    return replace(observed, labelled=rows[::5][:200])
"""


def test_folds_never_sample_their_held_out_rows(build_stack):
    module = build_stack(f"{FOLDS} fit.steps=50")
    sampled = torch.stack([batch.rows for batch in module.batches.get_batches(range(50))], dim=1)
    all_rows = module.problem.evaluation_set.rows
    for fold, rows in zip(module.plan.folds, sampled, strict=True):
        assert rows.unique().tolist() == np.setdiff1d(all_rows, all_rows[fold.held_out]).tolist()


@pytest.mark.parametrize("method", ["fit.steps=300 model=mlp", "fit=solver loss=squared"])
def test_random_labels_give_a_chance_level_criterion(run_train, write_plugin, method):
    arguments = write_plugin(
        {
            "noise.py": RANDOM_LABELS_SOURCE,
            "supervision/noise.yaml": "_target_: noise.label_at_random",
        }
    )
    overrides = "dataset=digits_even_odd supervision=noise estimator=upu validation=folds"
    results = run_train(f"{overrides} validation.rule=last {method}", *arguments).results
    assert results.validation_criterion.item() == pytest.approx(0.5, abs=0.06)
    assert results.validation_auc_low.item() < 0.5 < results.validation_auc_high.item()


def test_early_stopping_keeps_the_best_weights(build_stack):
    module = build_stack(f"{FOLDS} estimator=upu model=mlp fit=open_ended fit.weight_decay=0")
    train_module(module)
    criteria = [point["validation_criterion"] for point in module.members[0].curve]
    assert module.done
    assert module.step < 1000
    assert min(criteria) < criteria[-1]
    result = module.build_result()
    assert result.evaluation_set.compute_rank_loss(result.scores) == min(criteria)


def test_early_stopping_is_independent_of_machine_speed(build_stack, monkeypatch):
    def train_with_clock(seconds_per_block):
        clock = SimpleNamespace(perf_counter=count(step=seconds_per_block).__next__)
        monkeypatch.setattr("werm.training.module.time", clock)
        module = build_stack(f"{FOLDS} fit=open_ended fit.steps=10000 fit.lr=1e-9")
        train_module(module)
        return module.step, module.members[0].curve

    assert train_with_clock(1000) == train_with_clock(1e-6)


def test_no_weight_becomes_subnormal(build_stack):
    module = build_stack(
        f"{FOLDS} model=gated model.width=8 fit=open_ended fit.steps=2000 fit.evaluations=1 "
        "validation.folds=2 validation.rule=last fit.device=cpu"
    )
    train_module(module)
    for stack in module.get_named_stacks().values():
        magnitudes = torch.cat([tensor.abs().flatten() for tensor in stack.list_tensors()])
        assert magnitudes[magnitudes > 0].min() >= torch.finfo(torch.float32).smallest_normal


@pytest.mark.parametrize("estimator", ["nnpu", "self_training estimator.rounds=3"])
def test_interrupted_run_resumes_exactly(build_stack, estimator):
    overrides = f"{FOLDS} estimator={estimator} fit.steps=40 fit.evaluations=4 fit.teacher=0.9"
    expected, interrupted, resumed = (build_stack(overrides) for _ in range(3))
    train_module(expected)
    train_module(interrupted, lambda: interrupted.step < 15)
    assert not interrupted.done
    restore_snapshots(resumed, [take_snapshot(interrupted, 0)])
    train_module(resumed)
    assert resumed.members[0].curve == expected.members[0].curve
    assert (resumed.build_result().scores == expected.build_result().scores).all()


def test_validation_interval_covers_the_test_error(run_train):
    results = run_train(f"{FOLDS} fit=open_ended model=gated fit.logistic_steps=0,auto").results
    plain, default = results.itertuples()
    assert plain.validation_error_low < plain.test_error < plain.validation_error_high < 0.25
    assert default.validation_error_low < default.test_error < default.validation_error_high
    assert default.test_error <= plain.test_error


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ("validation.rule=auc", "for two classes"),
        ("supervision=semi regulariser=vat", "validation=folds"),
        ("supervision=complementary estimator=complementary", "needs rows with class labels"),
    ],
)
def test_unsupported_runs_are_rejected(run_train, overrides, message):
    result = run_train(f"dataset=digits validation=folds {overrides}")
    assert result.status == 2
    assert message in result.err


def test_batched_folds_match_looped_folds(build_stack, monkeypatch):
    overrides = f"{FOLDS} model=gated fit.steps=10"
    train_module(batched := build_stack(overrides))
    monkeypatch.setattr(
        Acceleration, "build_stack", lambda self, models, *_: LoopStack(models, self.device)
    )
    train_module(looped := build_stack(overrides))
    assert type(batched.stack) is not type(looped.stack)
    ensembles = [module.build_ensemble(module.build_result()) for module in (batched, looped)]
    states = [ensemble.state_dict() for ensemble in ensembles]
    torch.testing.assert_close(*states, rtol=1e-3, atol=1e-4)


@pytest.mark.cuda
def test_gpu_folds_match_cpu_folds(build_stack):
    cpu, gpu = (build_stack(f"{FOLDS} fit.steps=10 fit.device={name}") for name in ("cpu", "cuda"))
    train_module(cpu)
    train_module(gpu)
    assert gpu.build_result().scores == pytest.approx(cpu.build_result().scores, abs=1e-3)
    assert not gpu.build_ensemble(gpu.build_result()).scale.is_cuda
