"""Stack implementations, shared batches, and how the planner forms stacks."""

import pytest
import torch

from werm.experiments.identity import identify_runs
from werm.experiments.pipeline import Pipeline
from werm.experiments.planner import PlannedRun, partition_runs
from werm.experiments.sweep import expand_sweep
from werm.training.profile import ModelProfile
from werm.training.snapshot import get_member_weights
from werm.training.stack import NumpyBmm
from werm.training.trainer import train_module

SHIFT = "bias=power_law fit.precision=32 fit.optimizer=sgd fit.lr=0.1 fit.steps=20"


def list_stack_members(result):
    """Return each stack's (seed, estimator) pairs."""
    records = result.store.read_records()
    names = {r.run: (r.settings["seed"], r.settings["estimator"]) for r in records}
    return sorted({tuple(map(names.get, record.stack)) for record in records})


def test_numpy_bmm_matches_torch():
    generator = torch.Generator().manual_seed(0)
    shapes = (2, 6, 5), (2, 5, 7)
    arguments = [torch.randn(shape, generator=generator, requires_grad=True) for shape in shapes]

    def compute_outputs_and_gradients(multiply):
        # The stack adds the bias to the product in place.
        outputs = multiply(*arguments).add_(1).relu()
        return outputs, torch.autograd.grad(outputs.square().sum(), arguments)

    torch.testing.assert_close(*map(compute_outputs_and_gradients, (NumpyBmm.apply, torch.bmm)))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("estimator=uniform,class,adjusted", 3),
        ("estimator=uniform seed=0,1", 1),
        ("estimator=uniform bias.gamma=0.7,0.9", 1),
    ],
)
def test_only_equal_samplers_share_a_batch(build_stack, overrides, expected):
    module = build_stack(f"{SHIFT} {overrides}")
    assert module.batches.members_per_batch == expected
    [batch] = module.batches.get_batches(range(3, 4))
    for rows, sampler in zip(batch.rows, module.samplers, strict=True):
        [indices] = sampler.sample_indices(range(3, 4))
        assert rows.tolist() == sampler.rewrite.rows[indices].tolist()


@pytest.mark.slow
@pytest.mark.parametrize("model", ["linear", "mlp6 model.width=12", "kernel"])
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_shared_batch_gives_the_single_run_result(build_stack, model, device):
    overrides = f"{SHIFT} model={model} fit.device={device}"
    train_module(shared := build_stack(f"{overrides} estimator=uniform,class"))
    train_module(single := build_stack(f"{overrides} estimator=class"))
    expected = get_member_weights(single, 0)
    torch.testing.assert_close(get_member_weights(shared, 1), expected, rtol=1e-3, atol=1e-4)


@pytest.mark.slow
def test_planner_keeps_the_runs_of_a_sample_adjacent(run_train):
    result = run_train(f"{SHIFT} estimator=uniform,class seed=0,1")
    expected = (0, "uniform"), (0, "class"), (1, "uniform"), (1, "class")
    assert list_stack_members(result) == [expected]


@pytest.mark.slow
def test_restart_forms_the_same_stacks(run_train, monkeypatch):
    monkeypatch.setattr(ModelProfile, "compute_stack_size", lambda *_: 4)
    overrides = f"{SHIFT} estimator=uniform fit.steps=1"
    uninterrupted = run_train(f"{overrides} seed=range(9)", output_name="uninterrupted")
    run_train(f"{overrides} seed=range(4)")
    restarted = run_train(f"{overrides} seed=range(9)")
    assert list_stack_members(restarted) == list_stack_members(uninterrupted)


@pytest.mark.slow
@pytest.mark.parametrize(("seed_count", "samples_per_worker"), [(9, [5, 4]), (1, [1, 1])])
def test_workers_get_whole_samples_if_there_are_many(seed_count, samples_per_worker):
    overrides = ["bias=power_law", "estimator=uniform,class", f"seed=range({seed_count})"]
    runs = identify_runs(expand_sweep(overrides).configs, Pipeline())
    shards = partition_runs([PlannedRun(run, None) for run in runs], runs, 2)
    seeds = [{item.run.config["seed"] for item in shard} for shard in shards]
    assert list(map(len, seeds)) == samples_per_worker
