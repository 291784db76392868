"""The EMA teacher, the learning-rate schedule, momentum, gradient clipping and weight decay."""

import copy

import pytest
import torch

from werm.errors import WermError
from werm.models.dense import mlp
from werm.training.optimizer import clip_gradients
from werm.training.snapshot import get_member_weights, restore_snapshots, take_snapshot
from werm.training.stack import DenseStack, LoopStack, VmapStack
from werm.training.trainer import train_module

pytestmark = pytest.mark.slow

DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
CLIPPED_RUN = (
    "dataset=digits model=mlp model.width=12 fit.precision=32 fit.schedule=cosine "
    "fit.momentum=0.8 fit.gradient_clip_val=0.05"
)


def test_result_is_the_ema_of_the_trained_weights(build_stack):
    module = build_stack(
        "dataset=digits model=mlp6 model.width=16 model.depth=1 fit.steps=6 fit.evaluations=6 "
        "fit.teacher=0.75"
    )
    model, states = module.members[0].model, []

    def record_state():
        slices = module.stack.get_tensor_slices(0).items()
        states.append({name: tensor[index].detach().clone() for name, (tensor, index) in slices})
        return True

    train_module(module, record_state)
    weights = get_member_weights(module, 0)
    for name in ("1.weight", "2.running_var"):
        values = torch.stack([state[name] for state in states]).cpu()
        expected = values[:4].mean(0).lerp(values[4], 0.25).lerp(values[5], 0.25)
        torch.testing.assert_close(weights[name], expected)
    model.load_state_dict(weights)
    with module.inputs.autocast():
        errors = model.eval()(module.inputs.test).argmax(1) != module.inputs.test_labels
    assert module.members[0].curve[-1]["test_error"] == pytest.approx(errors.float().mean().item())


def test_learning_rate_warms_up_holds_and_decays(build_stack):
    module = build_stack("dataset=digits fit.steps=8 fit.lr=0.4 fit.warm_up=0.25 fit.hold=0.5")
    rates = []
    module.optimizer.register_step_pre_hook(
        lambda optimizer, *_: rates.append(float(optimizer.param_groups[0]["lr"]))
    )
    train_module(module)
    assert rates == pytest.approx([0.2, 0.4, 0.4, 0.4, 0.4, 0.3, 0.2, 0.1])


def test_record_config_has_fixed_quotas_and_decoupled_decay(build_stack):
    module = build_stack("PU supervision.positives=10 estimator=self_training fit=record")
    assert module.samplers[0].quotas == [32, 500]
    weight, _ = module.stack.get_tensor_slices(0)["1.weight"]
    initial, weight.grad = weight.detach().clone(), torch.zeros_like(weight)
    module.optimizer.step()
    torch.testing.assert_close(weight.detach(), initial * (1 - 0.002 * 0.05), rtol=1e-6, atol=0)


def test_cosine_schedule_equals_pytorchs(build_stack):
    fit = build_stack("dataset=digits fit.lr=0.4 fit.schedule=cosine").fit
    optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], lr=0.4)
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 10)
    for step in range(10):
        assert fit.compute_learning_rate(step, 10) == pytest.approx(scheduler.get_last_lr()[0])
        optimizer.step()
        scheduler.step()


def test_cosine_decay_starts_after_the_hold(build_stack):
    fit = build_stack("dataset=digits fit.lr=1 fit.schedule=cosine fit.hold=0.5").fit
    assert [fit.compute_learning_rate(step, 4) for step in range(4)] == pytest.approx(
        [1, 1, 1, 0.5]
    )


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("algorithm", ["norm", "value"])
@pytest.mark.parametrize("stack_type", [LoopStack, VmapStack, DenseStack])
def test_each_member_is_clipped_as_by_pytorch(stack_type, algorithm, device):
    torch.manual_seed(0)
    models = [mlp((5,), 3, width=6, batch_norm=True).to(device) for _ in range(3)]
    stack = stack_type(copy.deepcopy(models), torch.device(device))
    rows, factors = torch.randn(1, 7, 5, device=device), [1e-4, 1, float("nan")]
    (stack(rows).square().sum((1, 2)) * torch.tensor(factors, device=device)).sum().backward()
    clip_gradients(stack, 0.1, algorithm)
    for index, model in enumerate(models[:2]):
        (model(rows[0]).square().sum() * factors[index]).backward()
        getattr(torch.nn.utils, f"clip_grad_{algorithm}_")(model.parameters(), 0.1)
        for name, parameter in model.named_parameters():
            tensor, position = stack.get_tensor_slices(index)[name]
            torch.testing.assert_close(tensor.grad[position], parameter.grad)


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("name", ["sgd", "adam"])
def test_stacked_run_equals_a_plain_pytorch_loop(build_stack, name, device):
    """On a GPU, the steps after the third replay a CUDA graph."""
    module = build_stack(
        f"{CLIPPED_RUN} seed=0,1 fit.optimizer={name} fit.steps=8 fit.weight_decay=0 "
        f"fit.lr={1 if name == 'sgd' else 0.01} fit.device={device}"
    )
    model = copy.deepcopy(module.members[1].model).to(device)
    if name == "sgd":
        optimizer = torch.optim.SGD(model.parameters(), 1, momentum=0.8)
    else:
        optimizer = torch.optim.Adam(model.parameters(), 0.01, betas=(0.8, 0.999))
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 8)
    for batch in module.batches.get_batches(range(8)):
        scores = model(module.inputs.take(batch.rows[1])).expand(2, -1, -1)
        module.objective(scores, batch)[1].backward()
        assert torch.nn.utils.clip_grad_norm_(model.parameters(), 0.05) > 0.05
        optimizer.step()
        optimizer.zero_grad()
        scheduler.step()
    train_module(module)
    expected = {key: tensor.cpu() for key, tensor in model.state_dict().items()}
    torch.testing.assert_close(get_member_weights(module, 1), expected, atol=1e-4, rtol=0)


@pytest.mark.cuda
@pytest.mark.parametrize("seeds", ["0", "0,1"])
@pytest.mark.parametrize("name", ["sgd", "adam"])
def test_cuda_graph_captures_momentum_and_clipping(build_stack, caplog, name, seeds):
    line = f"{CLIPPED_RUN} seed={seeds} fit.optimizer={name} fit.steps=12 fit.device=cuda"
    graphed, eager = (build_stack(f"{line} fit.cuda_graph={flag}") for flag in ("true", "false"))
    train_module(graphed)
    train_module(eager)
    assert "without a CUDA graph" not in caplog.text
    torch.testing.assert_close(get_member_weights(graphed, 0), get_member_weights(eager, 0))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize(
    "overrides",
    ["fit.optimizer=sgd seed=0,1", "fit.optimizer=adam", "fit.optimizer=sgd model=convnet"],
)
def test_momentum_resumes_exactly(build_stack, overrides, device):
    """The dense runs pass step 128, at which tiny moments are flushed."""
    line = f"{CLIPPED_RUN} fit.steps=132 fit.evaluations=2 fit.batch_size=16 {overrides}"
    if "convnet" in overrides:
        line = line.replace("model.width=12", "model.widths=[4,4]") + " fit.steps=8"
    complete, interrupted, resumed = (build_stack(f"{line} fit.device={device}") for _ in range(3))
    train_module(complete)
    train_module(interrupted, lambda: not interrupted.members[0].curve)
    assert interrupted.step == interrupted.total_steps // 2
    indices = range(len(complete.members))
    restore_snapshots(resumed, [take_snapshot(interrupted, index) for index in indices])
    train_module(resumed)
    for index in indices:
        actual, expected = get_member_weights(resumed, index), get_member_weights(complete, index)
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)


def test_clip_algorithm_needs_a_limit(build_stack):
    with pytest.raises(WermError, match=r"no effect without fit\.gradient_clip_val"):
        build_stack("dataset=digits fit.gradient_clip_algorithm=value")
