"""Expansion of overrides and grids into configs."""

import pytest

from werm.errors import WermError
from werm.experiments import sweep
from werm.experiments.sweep import expand_sweep

pytestmark = pytest.mark.slow


def collect_values(line, *keys):
    """Return the distinct tuples of the keys' values, with None where a run lacks a key."""

    def get_value(config, key):
        group, _, leaf = key.partition(".")
        return (
            config[group].get(leaf or "name") if isinstance(config[group], dict) else config[group]
        )

    return {
        tuple(get_value(config, key) for key in keys)
        for config in expand_sweep(line.split()).configs
    }


def test_demo_is_default_without_problem_groups():
    assert collect_values("seed=0", "experiment", "seed") == {("demo", 0)}
    assert collect_values("estimator=class", "experiment", "estimator") == {(None, "class")}


def test_override_replaces_axis_in_every_grid():
    line = "experiment=shift_mnist bias=power_law bias.gamma=0.8,1 estimator=strata seed=range(2)"
    assert collect_values(line, "bias", "bias.gamma", "estimator", "seed") == {
        ("power_law", gamma, "strata", seed) for gamma in (0.8, 1) for seed in (0, 1)
    }


def test_override_applies_to_runs_with_its_key():
    assert collect_values(
        "experiment=pu_mnist estimator.beta=0,0.1", "estimator", "estimator.beta"
    ) == {
        ("pn", None),
        ("upu", None),
        ("nnpu", 0),
        ("nnpu", 0.1),
    }


def test_grid_key_is_dropped_when_its_option_is_replaced():
    assert collect_values("experiment=shift_mnist bias=none", "bias", "bias.gamma") == {
        ("none", None)
    }


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("experiment=pu_mnist fit.steps=3", (None, 3)),
        ("experiment=shift_mnist fit.epochs=2", (2, None)),
        ("experiment=demo fit.epochs=2", (2, None)),
    ],
)
def test_epochs_and_steps_replace_each_other(line, expected):
    assert collect_values(line, "fit.epochs", "fit.steps") == {expected}


def test_hydra_override_grammar():
    line = "estimator=glob([upu,nn*]) dataset.positive=[1,7],[2] +model.extra=${seed}"
    line += " seed=choice(5)"
    configs = expand_sweep(line.split()).configs
    assert {config["estimator"]["name"] for config in configs} == {"upu", "nnpu"}
    assert [config["dataset"]["positive"] for config in configs[:2]] == [[1, 7], [2]]
    assert configs[0]["model"]["extra"] == 5


def test_quoted_strings_in_swept_lists_and_mappings_are_unquoted():
    configs = expand_sweep(["dataset=digits", "+model.extra='a b',['c d'],{e:'f g'}"]).configs
    assert [config["model"]["extra"] for config in configs] == ["a b", ["c d"], {"e": "f g"}]


@pytest.mark.parametrize("path", ["runs/γ=0.5 (new), again", "2027", "C:\\data"])
def test_paths_are_not_parsed(path):
    assert str(expand_sweep([f"output_dir={path}"]).output_dir) == path


def test_hydra_composes_once_for_each_combination_of_groups(monkeypatch):
    calls, compose = [], sweep.compose
    monkeypatch.setattr(sweep, "compose", lambda *a, **k: calls.append(a) or compose(*a, **k))
    assert len(expand_sweep(["estimator=uniform,class", "seed=range(500)"]).configs) == 1000
    assert len(calls) == 3


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("bias=power_law bias.gama=0.5", "Did you mean bias.gamma"),
        ("estimater=class", "Did you mean estimator"),
        ("estimator=nnpv", "Did you mean nnpu"),
        ("experiment=pu-mnist", "Did you mean pu_mnist"),
        ("estimator=class estimator.prior=0.5", "estimator=class has no such setting"),
        ("experiment=pu_mnist bias.gamma=0.5", "bias=none has no such setting"),
        ("seed", "key=value"),
        ("seed=range(0)", "no run"),
        ("seed=range(", "Cannot read"),
        ("seed=range(1000000)", "over 100,000 runs"),
        ("experiment=demo,pu_mnist", "one value"),
        ("~seed", "Give seed a value"),
        ("seed=???", "Missing mandatory value"),
        ("seed=${nothing}", "nothing"),
    ],
)
def test_invalid_override_is_rejected(line, message):
    with pytest.raises(WermError, match=message):
        expand_sweep(line.split())
