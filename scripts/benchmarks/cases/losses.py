"""The losses, forward and backward, against plain PyTorch; and the cost of each regulariser."""

from functools import partial

import torch
import torch.nn.functional as F
from pu_toolbox.losses.nnpu import _nnpu_train_step

import werm
from cases import register_case
from werm.experiments.pipeline import Pipeline
from werm.experiments.sweep import expand_sweep
from werm.experiments.validator import validate_run
from werm.training.trainer import train_module

PRIOR, CLASS_COUNT = 0.3, 10
MLP_RUN = "dataset=digits model=mlp model.width=256 model.depth=2 fit.steps=50 fit.evaluations=1"


def draw_scores(*shape):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(0), requires_grad=True)


def build_gradient_calls(losses, *inputs):
    """Return a call for each loss that computes it and its gradient."""
    return {
        name: lambda loss=loss: torch.autograd.grad(loss(*inputs), inputs)
        for name, loss in losses.items()
    }


@register_case("`PULoss`", "{:,} rows", 256, 500_000)
def prepare_pu_loss(row_count, _):
    def compute_plain(p, u):
        negative = torch.sigmoid(u).mean() - PRIOR * torch.sigmoid(p).mean()
        return -negative if negative < 0 else PRIOR * torch.sigmoid(-p).mean() + negative

    def compute_pu_toolbox(p, u):
        means = (torch.sigmoid(scores).mean() for scores in (-p, p, u))
        return _nnpu_train_step(*means, class_prior=PRIOR)[0]

    losses = {
        "werm": werm.PULoss(PRIOR, "sigmoid"),
        "plain PyTorch": compute_plain,
        "pu-toolbox": compute_pu_toolbox,
    }
    sizes = row_count // 8, row_count - row_count // 8
    return build_gradient_calls(losses, *map(draw_scores, sizes))


@register_case("`PUAUCLoss`", "{:,} rows, 64 positive", 256, 50_000)
def prepare_pu_auc_loss(row_count, _):
    def compute_plain(p, u):
        within = (torch.sigmoid(p - p[:, None]).sum() - len(p) / 2) / (len(p) * (len(p) - 1))
        return (torch.sigmoid(u - p[:, None]).mean() - PRIOR * within) / (1 - PRIOR)

    losses = {"werm": werm.PUAUCLoss(PRIOR), "plain PyTorch": compute_plain}
    return build_gradient_calls(losses, draw_scores(64), draw_scores(row_count - 64))


@register_case("`RewrittenLoss`, complementary labels", "{:,} rows, 10 classes", 250, 100_000)
def prepare_rewritten_loss(row_count, _):
    mixing = werm.mixing.complementary([1] * CLASS_COUNT)
    matrix = torch.tensor(mixing, dtype=torch.float32)

    def compute_plain(*groups):
        means = torch.stack([-F.log_softmax(group, 1).mean(0) for group in groups])
        risks = (matrix * means).sum(0)
        return -risks.clamp(max=0).sum() if risks.min() < 0 else risks.sum()

    losses = {"werm": werm.RewrittenLoss(mixing), "plain PyTorch": compute_plain}
    groups = (draw_scores(row_count // CLASS_COUNT, CLASS_COUNT) for _ in range(CLASS_COUNT))
    return build_gradient_calls(losses, *groups)


def build_training_call(overrides):
    pipeline, configs = Pipeline(), expand_sweep(f"{MLP_RUN} {overrides}".split()).configs
    validate_run(pipeline, configs[0])
    return lambda: train_module(pipeline.build_module(configs))


def prepare_regulariser(name, row_count, _):
    baseline = f"fit.batch_size={row_count}"
    regularised = f"{baseline} regulariser={name} regulariser.batch_size={row_count}"
    return {
        "werm": build_training_call(regularised),
        "no regulariser": build_training_call(baseline),
    }


for name in ("manifold", "vat", "temporal_ensembling", "mean_teacher"):
    register = register_case(f"`regulariser={name}`", "50 steps of {:,} rows", 64, 1000, name=name)
    register(partial(prepare_regulariser, name))
