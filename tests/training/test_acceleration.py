from dataclasses import replace
from functools import partial
from pathlib import Path

import pytest
import torch

from werm.experiments.pipeline import Pipeline
from werm.experiments.sweep import expand_sweep

pytestmark = pytest.mark.slow

PLUGIN_SOURCE = """
import torch
from torch import nn
from werm.models import dense
from werm.risk.estimators import pu

class Plain(nn.Linear):
    def __init__(self, shape, outputs):
        super().__init__(shape[1] * shape[2], outputs)
    def forward(self, x):
        return super().forward(x.flatten(1))

class Branching(Plain):
    def forward(self, x):
        return super().forward(x if x.sum() > 0 else -x)

class Stochastic(Plain):
    def forward(self, x):
        return super().forward(nn.functional.dropout(x, 0.1, self.training))

def build_modified_mlp(shape, outputs):
    model = dense.mlp(shape, outputs)
    model[2] = nn.Tanh()
    return model

def build_mixing_rewrite(observed):
    return pu.build_upu_rewrite(observed)

def build_term_rewrite(observed):
    return pu.build_pu_auc_rewrite(observed)
"""
PLUGIN_TARGETS = {
    "model/plain": "Plain",
    "model/branching": "Branching",
    "model/stochastic": "Stochastic",
    "model/modified": "build_modified_mlp",
    "estimator/mixing": "build_mixing_rewrite",
    "estimator/term": "build_term_rewrite",
}
DEVICES = ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)]
LONG_RUN_ROWS = 10**12


@pytest.fixture
def plugin_arguments(write_plugin):
    files = {
        f"{option}.yaml": f"_target_: custom.{name}" for option, name in PLUGIN_TARGETS.items()
    }
    return write_plugin(files | {"custom.py": PLUGIN_SOURCE})


@pytest.fixture
def expand_configs(plugin_arguments):
    return lambda overrides: expand_sweep(overrides.split(), Path(plugin_arguments[-1])).configs


@pytest.fixture
def build_gpu_acceleration(expand_configs):
    """Return a function that gives a run's `Acceleration` as it would be on a GPU."""

    def build_acceleration(overrides):
        configs = expand_configs(
            "dataset=digits_even_odd supervision=pu loss=sigmoid estimator=nnpu fit.device=cpu "
            f"fit.cuda_graph=auto fit.compile=auto {overrides}"
        )
        return replace(Pipeline().build_acceleration(configs), device=torch.device("cuda"))

    return build_acceleration


def is_compiled(acceleration, row_count):
    return acceleration.compile_function(torch.sin, row_count) is not torch.sin


@pytest.mark.parametrize(
    ("overrides", "expects_graph", "expects_compilation"),
    [
        ("model=mlp6", True, True),
        ("model=convnet_small augment=digits regulariser=vat", True, True),
        ("estimator=pu_auc", True, True),
        ("estimator=mixing", True, True),
        ("estimator=term", False, False),
        ("model=plain", False, False),
        ("model=plain fit.compile=true", False, True),
        ("fit.cuda_graph=false fit.compile=false", False, False),
    ],
)
def test_auto_accelerates_only_built_in_code(
    build_gpu_acceleration, overrides, expects_graph, expects_compilation
):
    acceleration = build_gpu_acceleration(overrides)
    assert acceleration.uses_cuda_graph == expects_graph
    assert is_compiled(acceleration, LONG_RUN_ROWS) == expects_compilation


def test_user_code_is_graphed_on_request(build_gpu_acceleration):
    acceleration = build_gpu_acceleration("model=plain")
    acceleration = replace(acceleration, fit=replace(acceleration.fit, cuda_graph=True))
    assert acceleration.uses_cuda_graph
    assert not is_compiled(acceleration, LONG_RUN_ROWS)


def test_auto_compiles_neither_short_runs_nor_cpu_runs(build_gpu_acceleration):
    acceleration = build_gpu_acceleration("model=mlp6")
    assert not is_compiled(acceleration, 10**6)
    on_cpu = replace(acceleration, device=torch.device("cpu"))
    assert not is_compiled(on_cpu, LONG_RUN_ROWS)
    assert not on_cpu.uses_cuda_graph


def test_compiler_failure_is_one_warning_unless_compilation_was_requested(
    build_gpu_acceleration, monkeypatch, caplog
):
    def raise_compiler_error(*_, **__):
        raise RuntimeError("Failed to find C compiler.")

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=raise_compiler_error))
    automatic, requested = (
        build_gpu_acceleration(f"fit.compile={value}").compile_function(
            lambda x: x + 1, LONG_RUN_ROWS
        )
        for value in ("auto", "true")
    )
    assert automatic(automatic(torch.zeros(()))) == 2
    [record] = (record for record in caplog.records if record.name.startswith("werm"))
    assert "Training uncompiled" in record.message
    assert "\n" not in record.message
    with pytest.raises(RuntimeError, match="C compiler"):
        requested(torch.zeros(()))


def test_compiled_function_is_not_limited_to_the_default_variant_count(
    build_gpu_acceleration, monkeypatch
):
    graphs = []

    def record_graph(graph, *_, **__):
        graphs.append(graph)
        return graph

    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend=record_graph))
    function = build_gpu_acceleration("fit.compile=true").compile_function(lambda x: x * 2, 1)
    for length in range(2, 12):
        function(torch.zeros(length))
    assert len(graphs) == 10


@pytest.mark.parametrize("model", ["plain", "kernel", "branching", "stochastic", "convnet_small"])
def test_vmap_is_used_only_where_it_works_and_helps(build_gpu_acceleration, model):
    acceleration = build_gpu_acceleration(f"model={model}")
    assert acceleration.is_vectorisable == (model in ("plain", "kernel"))


@pytest.mark.parametrize("device", DEVICES)
def test_modified_dense_model_keeps_its_layers(expand_configs, device):
    overrides = f"estimator=uniform model=modified validation=folds fit.device={device}"
    module = Pipeline().build_module(expand_configs(overrides))
    rows = module.inputs.train[:4].float()
    scores = module.stack(rows.expand(module.fold_count, *rows.shape))[0]
    torch.testing.assert_close(scores, module.members[0].model.to(device)(rows))


@pytest.mark.parametrize("device", DEVICES)
@pytest.mark.parametrize("stacking", ["seed=0,1", "validation=folds"])
def test_custom_models_train_in_stacks(run_train, plugin_arguments, stacking, device):
    overrides = "PU estimator=nnpu model=plain,branching,stochastic fit.steps=6"
    result = run_train(f"{overrides} fit.device={device} {stacking}", *plugin_arguments)
    assert set(result.results.status) == {"finished"}, result.err
