"""Every packaged experiment, through the real command, shortened and on small data."""

from importlib.resources import files

import pytest

pytestmark = pytest.mark.slow

EXPERIMENTS = sorted(
    path.name.removesuffix(".yaml") for path in (files("werm.configs") / "experiment").iterdir()
)
SHORT_TRAINING = "fit.steps=2 fit.batch_size=64"
OVERRIDES = {
    "pnu_mnist": f"{SHORT_TRAINING} fit.least_quota=4",
    "smi_mnist": f"{SHORT_TRAINING} fit.least_quota=4",
    "shift_toy": "supervision.size=100",
    "solvers_mnist": f"{SHORT_TRAINING} supervision.positives=20 supervision.unlabelled=200",
    "prior_mnist": f"{SHORT_TRAINING} supervision.positives=20 supervision.unlabelled=800",
    "censored": f"{SHORT_TRAINING} supervision.size=500",
    "pu_cifar10": f"{SHORT_TRAINING} dataset=mnist_even_odd",
    # LeNet needs larger images than these.
    "pu_bench": f"{SHORT_TRAINING} dataset=mnist_even_odd model=linear",
    "pu_bench_sar": f"{SHORT_TRAINING} model=linear supervision.label_frequency=0.05",
    "pu_bench_cifar10": f"{SHORT_TRAINING} dataset=mnist_even_odd model=linear",
    "record_cifar10": f"{SHORT_TRAINING} dataset=mnist_even_odd model.widths=[4,8]",
    "shift_estimated": f"{SHORT_TRAINING} supervision.size=30 bias.gamma=0.3",
    "shift_imagenet": f"{SHORT_TRAINING} dataset=mnist features=pixels",
    "shift_tiny_imagenet": f"{SHORT_TRAINING} dataset=mnist features=pixels",
}


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_every_experiment_runs(run_train, small_mnist, experiment):
    result = run_train(
        f"experiment={experiment} seed=0 {OVERRIDES.get(experiment, SHORT_TRAINING)}", small_mnist
    )
    assert result.status == 0, result.err
    assert len(result.results) > 1
    assert set(result.results.status) == {"finished"}


def test_real_valued_target_reports_test_loss(run_train):
    result = run_train("dataset=survival_toy_time features=columns loss=squared_error fit.steps=2")
    assert "test loss" in result.out
    assert "test error" not in result.out


@pytest.mark.cuda
# shift_toy is solved exactly, so it takes no optimiser steps.
@pytest.mark.parametrize("experiment", [name for name in EXPERIMENTS if name != "shift_toy"])
def test_cuda_graph_matches_eager_execution(run_train, small_mnist, experiment):
    line = f"experiment={experiment} seed=0 {OVERRIDES.get(experiment, SHORT_TRAINING)} fit.steps=8"
    eager, graphed = (
        run_train(
            f"{line} fit.evaluations=2 fit.cuda_graph={graph}", small_mnist, output_name=graph
        )
        for graph in ("false", "true")
    )
    assert graphed.status == 0, graphed.err
    assert list(graphed.results.test_loss) == pytest.approx(list(eager.results.test_loss), rel=1e-4)
