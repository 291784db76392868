"""Regularisers and self-training's refreshes, during training."""

import copy
from dataclasses import replace

import numpy as np
import pytest
import torch

from werm.training.snapshot import get_member_weights, restore_snapshots, take_snapshot
from werm.training.trainer import train_module

pytestmark = pytest.mark.slow

REGULARISERS = ["manifold", "vat", "temporal_ensembling", "mean_teacher"]
NETWORK = "model=mlp6 model.width=16 model.depth=1 fit.steps=12 fit.evaluations=2"
SELF_TRAINING = f"PU estimator=self_training estimator.rounds=3 {NETWORK} fit.teacher=0.9"
SEMI = f"supervision=semi {NETWORK} regulariser.batch_size=700"
REAL_TARGET = (
    "dataset=survival_toy_time dataset.rows=500 features=columns estimator=ipcw loss=squared_error"
)


@pytest.mark.parametrize(
    ("overrides", "stop_step"),
    [
        # Self-training refreshes after steps 2, 5 and 9.
        *[(f"{SELF_TRAINING} augment=digits", step) for step in (1, 2, 6)],
        (f"{SELF_TRAINING} seed=0,1", 6),
        *[(f"{SEMI} regulariser={name}", 6) for name in REGULARISERS],
    ],
)
def test_resuming_is_exact(build_stack, overrides, stop_step):
    uninterrupted, interrupted, resumed = (
        build_stack(f"{overrides} fit.device=cpu") for _ in range(3)
    )
    members = range(len(uninterrupted.members))
    train_module(uninterrupted)
    train_module(interrupted, after_block=lambda: interrupted.step < stop_step)
    assert interrupted.step == stop_step
    restore_snapshots(resumed, [take_snapshot(interrupted, member) for member in members])
    train_module(resumed)
    actual, expected = (take_snapshot(module, members[-1]) for module in (resumed, uninterrupted))
    assert actual.curve == expected.curve
    torch.testing.assert_close(actual.tensors, expected.tensors, rtol=0, atol=0)


def test_refresh_puts_the_teachers_pseudo_labels_into_the_batches(build_stack):
    module = build_stack(f"{SELF_TRAINING} estimator.left_out_first=0 estimator.left_out_last=0")
    train_module(module, after_block=lambda: module.step < 5)
    rewrite, scores = module.samplers[0].rewrite, module.compute_sample_scores().cpu()
    assert torch.equal(module.refresh_scores, scores)
    [batch] = module.batches.get_batches(range(1))
    [indices] = module.samplers[0].sample_indices(range(1))
    is_negative, is_positive = (batch.factors[0] > 0).T.cpu()
    is_labelled = torch.tensor(np.isin(rewrite.rows[indices], rewrite.rows[rewrite.groups == 0]))
    assert (is_negative ^ is_positive).all()
    batch_scores = scores[0, indices, 0]
    assert batch_scores[is_negative].max() <= batch_scores[is_positive & ~is_labelled].min()


def test_self_training_equals_nnpu_until_the_first_refresh(build_stack):
    overrides = "PU loss=logistic fit.steps=100 fit.evaluations=10 fit.lr=0.1"
    modules = [build_stack(f"{overrides} estimator={name}") for name in ("nnpu", "self_training")]
    for module in modules:
        train_module(module)
    nnpu, self_training = (module.members[0].curve for module in modules)
    assert self_training[0] == nnpu[0]
    assert self_training[-1]["test_loss"] != nnpu[-1]["test_loss"]
    assert self_training[-1]["test_error"] < 0.2


@pytest.mark.parametrize("problem", ["supervision=semi", "PU estimator=nnpu", REAL_TARGET])
@pytest.mark.parametrize("name", REGULARISERS)
def test_penalty_has_a_gradient_and_preserves_batch_norm_statistics(build_stack, problem, name):
    module = build_stack(f"{problem} {NETWORK} regulariser={name} regulariser.batch_size=2000")
    stacks = module.stack, module.result_stack
    expected = copy.deepcopy([stack.state_dict() for stack in stacks])
    # Temporal ensembling has no penalty on a row's first visit.
    for _ in range(2):
        penalty = module.regulariser(torch.ones((), device=module.inputs.device))
    penalty.backward()
    assert penalty > 0
    assert all(parameter.grad.isfinite().all() for parameter in module.stack.parameters())
    assert module.members[0].model[1].weight.grad.any()
    torch.testing.assert_close([stack.state_dict() for stack in stacks], expected, rtol=0, atol=0)
    assert module.result_stack is module.stack or not module.result_stack.members[0].training


@pytest.mark.parametrize("name", REGULARISERS)
def test_regulariser_never_synchronises_with_the_device(build_stack, name):
    """Meta tensors have no values, so any `if`, `.item()` or boolean mask on one would raise."""
    regulariser = build_stack(f"{SEMI} regulariser={name} augment=digits").regulariser.to("meta")
    context, regulariser.rows = regulariser.context, regulariser.rows.to("meta")
    for model in filter(None, (context.model, context.teacher)):
        model.to("meta")
    inputs = replace(context.inputs, train=context.inputs.train.to("meta"), dtype=torch.float32)
    # Autocast does not support the meta device.
    object.__setattr__(inputs, "autocast", torch.enable_grad)
    regulariser.context = replace(context, inputs=inputs)
    regulariser(torch.ones((), device="meta")).backward()
    assert all(parameter.grad.is_meta for parameter in context.model.parameters())


def test_sampled_indices_are_distinct_and_uniform(build_stack):
    regulariser = build_stack(f"{SEMI} regulariser=vat regulariser.batch_size=400").regulariser
    torch.manual_seed(0)
    samples = torch.stack([regulariser.sample_indices() for _ in range(1000)])
    assert (samples.sort().values.diff() > 0).all()
    frequencies = samples.flatten().bincount(minlength=len(regulariser.rows)) / 1000
    assert (frequencies - 400 / len(regulariser.rows)).abs().max() < 0.07


def test_regulariser_changes_the_result_unless_its_weight_is_zero(run_train):
    names = ",".join(["none", *REGULARISERS])
    results = run_train(
        f"{SEMI} fit.teacher=0.5 regulariser={names} regulariser.weight=0,3"
    ).results
    has_weight = results["regulariser.weight"] > 0
    assert (has_weight.sum(), len(results)) == (4, 9)
    # Without a regulariser the model trains in another stack type, which rounds differently.
    baseline, *zero_weight_losses = results.test_loss[~has_weight]
    assert len(set(zero_weight_losses)) == 1
    assert zero_weight_losses[0] == pytest.approx(baseline, rel=1e-6)
    assert results.test_loss[has_weight].nunique() == 4
    assert (results.test_loss[has_weight] - baseline).abs().min() > 1e-5


@pytest.mark.parametrize("decay", ["null", "0"])
def test_mean_teacher_without_a_teacher_is_rejected_before_any_run(run_train, decay):
    result = run_train(f"{SEMI} regulariser=vat,mean_teacher fit.teacher={decay}")
    assert result.status
    assert "fit.teacher=0.99" in result.err
    assert result.results is None


def test_default_vat_radius_scales_with_the_features(build_stack):
    module = build_stack(f"{SEMI} regulariser=vat")
    rows = module.inputs.train.flatten(1).float()
    rms_distance = (rows - rows.mean(0)).square().sum(1).mean().sqrt()
    assert module.regulariser.radius == pytest.approx(rms_distance.item() / 4, rel=1e-3)


@pytest.mark.cuda
@pytest.mark.parametrize(
    "overrides", [SELF_TRAINING, *[f"{SEMI} regulariser={name}" for name in REGULARISERS]]
)
def test_cuda_graph_matches_eager_steps(build_stack, overrides):
    overrides += " augment=digits fit.optimizer=sgd fit.precision=32"
    eager, graphed = (build_stack(f"{overrides} fit.cuda_graph={value}") for value in (False, True))
    train_module(eager)
    train_module(graphed)
    expected = get_member_weights(eager, 0)
    torch.testing.assert_close(get_member_weights(graphed, 0), expected, rtol=1e-3, atol=1e-4)
