"""Hydra features that werm's own sweep expansion must honour or reject."""

from pathlib import Path

import pytest

from werm.errors import WermError
from werm.experiments.sweep import expand_sweep

pytestmark = pytest.mark.slow

PARAMS = "hydra: {sweeper: {params: {fit.lr: '0.001,0.1'}}}"

DIRECTORIES = "hydra: {run: {dir: one}, sweep: {dir: many}}"


@pytest.fixture
def expand_config(tmp_path):
    def run(text, *overrides, group="experiment"):
        (tmp_path / group).mkdir(exist_ok=True)
        (tmp_path / group / "custom.yaml").write_text(f"# @package _global_\n{text}\n")
        return expand_sweep([f"{group}=custom", "dataset=digits", *overrides], tmp_path)

    return run


@pytest.mark.parametrize(
    ("text", "overrides", "expected"),
    [
        (PARAMS, [], [(0.001, 0), (0.1, 0)]),
        (PARAMS, ["fit.lr=0.5"], [(0.5, 0)]),
        (f"{PARAMS}\nsweep: [{{seed: 1}}, {{seed: 2}}]", ["fit.lr=0.5"], [(0.5, 1), (0.5, 2)]),
        (f"{PARAMS}\nsweep: [{{seed: 3}}]", [], [(0.001, 3), (0.1, 3)]),
        ("hydra: {mode: MULTIRUN, sweeper: {params: {seed: 4}}}", [], [(0.01, 4)]),
    ],
)
def test_sweeper_params_are_axes(expand_config, text, overrides, expected):
    configs = expand_config(f"fit: {{lr: 0.01}}\n{text}", *overrides).configs
    assert [(config["fit"]["lr"], config["seed"]) for config in configs] == expected


@pytest.mark.parametrize(
    ("text", "group", "message"),
    [
        (f"{PARAMS}\nsweep: [{{fit.lr: 1}}]", "experiment", "Both sweep and .* set fit.lr"),
        ("hydra: {sweep: {subdir: a}}", "experiment", "hydra.sweep.subdir.*runs/<run>"),
        ("hydra: {job: {chdir: true}}", "experiment", "hydra.job.chdir.*output_dir"),
        ("hydra: {sweeper: {n_trials: 5}}", "experiment", "Use search.trials"),
        ("defaults: [override /hydra/sweeper: optuna]", "experiment", "interval.*search.trials"),
        ("defaults: [override /hydra/launcher: joblib]", "experiment", "launcher=local"),
        ("hydra: {run: {dir: a}}\noutput_dir: b", "experiment", "output_dir is b, but .* is a"),
        ("hydra: {job: {env_set: {A: b}}}", "experiment", "hydra.job.env_set.A"),
        ("output_dir: ${hydra:job.num}", "experiment", "hydra:job.num} is not available"),
        (f"{PARAMS}\nmodel: {{std: 1}}", "model", "model=custom.*Move that"),
    ],
)
def test_setting_without_effect_is_rejected(expand_config, text, group, message):
    with pytest.raises(WermError, match=message):
        expand_config(text, group=group)


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("hydra/launcher=submitit_slurm", "launcher=slurm"),
        ("hydra/sweeper=optuna", "interval"),
        ("+hydra.sweeper.n_trials=5", "Use search.trials"),
        ("hydra/job_logging=disabled", "standard error"),
        ("hydra.searchpath=[a]", "--config-dir"),
        ("hydra.mode=ONCE", "RUN or MULTIRUN"),
    ],
)
def test_unsupported_override_names_its_equivalent(override, message):
    with pytest.raises(WermError, match=message):
        expand_sweep([override])


@pytest.mark.parametrize(
    "override", ["+hydra.sweeper.params.seed=3,4", "hydra.sweeper.params={seed:'3,4'}"]
)
def test_sweeper_params_on_the_command_line(override):
    configs = expand_sweep(["dataset=digits", "hydra.job.chdir=false", override]).configs
    assert [config["seed"] for config in configs] == [3, 4]


@pytest.mark.parametrize(
    ("text", "overrides", "expected"),
    [
        (DIRECTORIES, [], "one"),
        (DIRECTORIES, ["seed=0,1"], "many"),
        (DIRECTORIES, ["hydra.mode=MULTIRUN"], "many"),
        (DIRECTORIES, ["output_dir=mine"], "mine"),
        (DIRECTORIES, ["seed=0,1", "hydra.run.dir=γ=1 (new), b"], "γ=1 (new), b"),
        ("output_dir: a", ["hydra.sweep.dir=b"], "b"),
        ("output_dir: a\nhydra: {run: {dir: '${output_dir}'}}", [], "a"),
        ("hydra: {run: {dir: '${hydra.job.name}/${dataset.name}-${seed}'}}", [], "train/digits-0"),
    ],
)
def test_hydra_directories_set_the_output_directory(expand_config, text, overrides, expected):
    assert expand_config(text, *overrides).output_dir == Path(expected)


def test_runtime_keys_resolve(expand_config):
    sweep = expand_config("output_dir: ${hydra:runtime.cwd}/${hydra:runtime.choices.dataset}")
    assert sweep.output_dir == Path.cwd() / "digits"


@pytest.mark.parametrize(
    ("expression", "expected"),
    [
        ("range(0.1,0.4,0.1)", [0.1, 0.2, 0.3]),
        ("range(0.1,0.45,0.1)", [0.1, 0.2, 0.3, 0.4]),
        ("range(0.9,0.6,-0.1)", [0.9, 0.8, 0.7]),
        ("sort(range(0.1,0.4,0.1),reverse=true)", [0.3, 0.2, 0.1]),
        ("range(1e-8,4e-8,1e-8)", [1e-8, 2e-8, 3e-8]),
    ],
)
def test_float_range_is_exact_and_excludes_stop(expression, expected):
    configs = expand_sweep(["dataset=digits", f"fit.lr={expression}"]).configs
    assert [config["fit"]["lr"] for config in configs] == expected


@pytest.mark.parametrize("arguments", ["0,1,0", "0.1,1,0", "0,inf,0.1", "0,1,1e-9"])
def test_unbounded_range_is_rejected(arguments):
    with pytest.raises(WermError, match="range"):
        expand_sweep(["dataset=digits", f"fit.lr=range({arguments})"])
