"""The gradient-descent step, with each stack implementation and device."""

import copy
from dataclasses import replace
from functools import partial

import pytest
import torch
import torch.nn.functional as F

from werm.training.acceleration import Acceleration
from werm.training.objective import Objective
from werm.training.sampler import Batch
from werm.training.snapshot import get_member_weights, restore_snapshots, take_snapshot
from werm.training.stack import DenseStack, LoopStack, VmapStack
from werm.training.trainer import train_module

pytestmark = pytest.mark.slow

# SGD, because Adam turns a rounding error in a gradient near zero into a whole step.
NETWORK = "PU model=mlp6 model.width=12 fit.precision=32 fit.optimizer=sgd fit.lr=0.1 fit.steps=12"


def force_stack_type(monkeypatch, stack_type):
    monkeypatch.setattr(
        Acceleration, "build_stack", lambda self, models, *_: stack_type(models, self.device)
    )


@pytest.fixture(params=[LoopStack, VmapStack, DenseStack])
def each_stack_type(request, monkeypatch):
    force_stack_type(monkeypatch, request.param)


def record_steps(module, member):
    """Take all steps, and return the member's rows and scores at each."""
    return [
        (batch.rows[member], module.run_optimizer_step(batch)[0][member].clone())
        for batch in module.batches.get_batches(range(module.total_steps))
    ]


@pytest.mark.usefixtures("each_stack_type")
def test_run_is_the_same_alone_and_in_a_stack(build_stack):
    single = build_stack(f"{NETWORK} estimator=nnpu seed=2")
    stacked = build_stack(f"{NETWORK} estimator=upu,nnpu seed=1,2,3")
    assert stacked.members[4].seed == 2
    assert (stacked.samplers[4].rewrite.rows == single.samplers[0].rewrite.rows).all()
    expected = get_member_weights(single, 0)
    torch.testing.assert_close(get_member_weights(stacked, 4), expected, rtol=0, atol=0)
    expected = record_steps(single, 0)
    torch.testing.assert_close(record_steps(stacked, 4), expected, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("batched_type", [VmapStack, DenseStack])
@pytest.mark.parametrize("overrides", ["", "model.batch_norm=false fit.teacher=0.9", "model=gated"])
def test_all_stack_types_train_the_same_models(build_stack, monkeypatch, batched_type, overrides):
    results = []
    for stack_type in (LoopStack, batched_type):
        force_stack_type(monkeypatch, stack_type)
        train_module(module := build_stack(f"{NETWORK} estimator=nnpu seed=0,1 {overrides}"))
        results.append((get_member_weights(module, 1), module.members[1].curve[-1]["test_loss"]))
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


def test_estimators_with_one_seed_are_paired(build_stack):
    module = build_stack("bias=power_law estimator=uniform,class,strata seed=4")
    for batch in module.batches.get_batches(range(20)):
        assert (batch.rows == batch.rows[0]).all()
    torch.testing.assert_close(get_member_weights(module, 0), get_member_weights(module, 2))


@pytest.mark.usefixtures("each_stack_type")
@pytest.mark.parametrize("decay_biases", [False, True])
def test_training_matches_a_plain_pytorch_loop(build_stack, decay_biases):
    module = build_stack(
        "bias=power_law bias.gamma=0.6 estimator=class,strata fit.precision=32 fit.device=cpu "
        f"fit.steps=30 fit.weight_decay=0.1 fit.decay_biases={decay_biases} fit.evaluations=4"
    )
    model, sampler = copy.deepcopy(module.members[1].model), module.members[1].sampler
    rows, labels = torch.tensor(sampler.rewrite.rows), torch.tensor(sampler.rewrite.groups)
    weights = (0.1 * len(labels) / labels.bincount())[labels]
    layer = model[1]
    optimizer = torch.optim.Adam(model.parameters())
    for step, batch in enumerate(torch.tensor(sampler.sample_indices(range(30)))):
        optimizer.param_groups[0]["lr"] = 0.01 * (1 - step / 30)
        scores = model(module.inputs.train[rows[batch]])
        risk = (weights[batch] * F.cross_entropy(scores, labels[batch], reduction="none")).mean()
        penalty = layer.weight.square().sum() + decay_biases * layer.bias.square().sum()
        optimizer.zero_grad()
        (risk + 0.1 * penalty / 2).backward()
        optimizer.step()

    train_module(module)
    scores, test_labels = model(module.inputs.test), module.inputs.test_labels
    for member in (0, 1):
        torch.testing.assert_close(get_member_weights(module, member), dict(model.state_dict()))
    assert [point["step"] for point in module.members[1].curve] == [7, 15, 22, 30]
    ranks = (scores > scores.gather(1, test_labels[:, None])).sum(1)
    last = module.members[1].curve[-1]
    assert last["test_error"] == pytest.approx((ranks >= 1).double().mean().item())
    assert last["test_top5_error"] == pytest.approx((ranks >= 5).double().mean().item())
    assert last["test_loss"] == pytest.approx(F.cross_entropy(scores, test_labels).item(), rel=1e-5)


@pytest.mark.usefixtures("each_stack_type")
def test_snapshot_resumes_exactly(build_stack):
    overrides = f"{NETWORK} estimator=upu,nnpu fit.optimizer=adam fit.evaluations=2 fit.teacher=0.9"
    uninterrupted, interrupted, resumed = (build_stack(overrides) for _ in range(3))
    train_module(uninterrupted)
    train_module(interrupted, after_block=lambda: False)
    assert interrupted.step == 1
    restore_snapshots(resumed, [take_snapshot(interrupted, member) for member in (0, 1)])
    train_module(resumed)
    for member in (0, 1):
        assert resumed.members[member].curve == uninterrupted.members[member].curve
        expected = get_member_weights(uninterrupted, member)
        torch.testing.assert_close(get_member_weights(resumed, member), expected, rtol=0, atol=0)


@pytest.mark.usefixtures("each_stack_type")
def test_evaluations_do_not_change_the_weights(build_stack):
    modules = [build_stack(f"{NETWORK} estimator=nnpu fit.evaluations={n}") for n in (1, 12)]
    for module in modules:
        train_module(module)
    torch.testing.assert_close(*(get_member_weights(module, 0) for module in modules))


def test_step_never_synchronises_with_the_device(build_stack):
    """Meta tensors have no values, so any `if`, `.item()` or boolean mask on one would raise."""
    module, meta = build_stack(f"{NETWORK} estimator=upu,nnpu fit.device=cpu"), torch.device("meta")
    [batch] = module.batches.get_batches(range(1))
    module.stack = VmapStack([member.model for member in module.members], meta)
    module.optimizer = torch.optim.SGD(module.stack.parameters())
    module.objective = Objective(module.samplers, module.loss, meta)
    module.inputs = replace(module.inputs, train=module.inputs.train.to(meta))
    # Autocast does not support the meta device.
    object.__setattr__(module.inputs, "autocast", torch.enable_grad)
    _, objective = module.run_optimizer_step(Batch(*(tensor.to(meta) for tensor in batch)))
    assert objective.is_meta
    assert objective.shape == (2,)


@pytest.mark.cuda
@pytest.mark.parametrize("seeds", ["0", "0,1,2"])
def test_gpu_matches_cpu(build_stack, seeds):
    expected, actual = (
        record_steps(build_stack(f"{NETWORK} estimator=nnpu seed={seeds} fit.device={device}"), 0)
        for device in ("cpu", "cuda")
    )
    torch.testing.assert_close(actual, expected, rtol=1e-3, atol=1e-4, check_device=False)


@pytest.mark.cuda
@pytest.mark.parametrize("precision", ["32", "bf16"])
@pytest.mark.parametrize("seeds", ["0", "0,1,2"])
def test_cuda_graph_matches_eager_steps(build_stack, seeds, precision):
    overrides = f"PU estimator=nnpu model=mlp6 seed={seeds} fit.steps=10 fit.precision={precision}"
    eager, graphed = (build_stack(f"{overrides} fit.cuda_graph={value}") for value in (False, True))
    train_module(eager)
    train_module(graphed)
    torch.testing.assert_close(get_member_weights(graphed, 0), get_member_weights(eager, 0))
    assert graphed.members[0].curve[-1] == pytest.approx(eager.members[0].curve[-1])


@pytest.mark.usefixtures("each_stack_type")
@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_model_and_objective_compile_as_one_graph(build_stack, monkeypatch, device):
    # On the CPU it is only traced, which needs no C++ compiler.
    backend = "inductor" if device == "cuda" else "eager"
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=backend, fullgraph=True))
    overrides = f"{NETWORK} estimator=nnpu seed=0,1 fit.device={device}"
    overrides += f" fit.cuda_graph={device == 'cuda'}"
    modules = [build_stack(f"{overrides} fit.compile={value}") for value in (False, True)]
    eager, compiled = ((record_steps(m, 1), get_member_weights(m, 1)) for m in modules)
    torch.testing.assert_close(compiled, eager, rtol=1e-3, atol=1e-4)


@pytest.mark.cuda
@pytest.mark.parametrize("variant", ["seed=0,1", "augment=digits"])
def test_failed_capture_falls_back_to_eager_steps(build_stack, caplog, variant):
    overrides = f"{NETWORK} estimator=nnpu fit.optimizer=adam {variant}"
    eager, failed, later = (
        build_stack(f"{overrides} fit.cuda_graph={value}") for value in (False, True, True)
    )
    # Reading a value on the host invalidates a capture, here after the backward pass.
    failed.optimizer.register_step_pre_hook(lambda *_: torch.ones(1, device="cuda").item() and None)
    for module in (eager, failed, later):
        train_module(module)
        expected = get_member_weights(eager, 0)
        torch.testing.assert_close(get_member_weights(module, 0), expected, rtol=0, atol=0)
    assert caplog.text.count("Training without a CUDA graph") == 1
