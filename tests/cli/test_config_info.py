"""Hydra's command-line options."""

import pytest
import yaml

from werm.cli import main

pytestmark = pytest.mark.slow


@pytest.fixture
def print_output(capsys):
    def run(line, *arguments):
        assert main(["train", *line.split(), *arguments]) == 0
        return capsys.readouterr().out

    return run


def test_resolved_config_shows_values_and_intervals(print_output):
    line = "dataset=digits seed=7 fit.steps=${seed} fit.lr=tag(log,interval(0.1,1)) --cfg job"
    config = yaml.safe_load(print_output(f"{line} --resolve"))
    assert (config["fit"]["steps"], config["fit"]["lr"]) == (7, "tag(log,interval(0.1,1.0))")
    assert print_output(f"{line} --package fit.steps") == "7\n"


def test_multirun_selects_the_sweep_directory(print_output):
    line = "dataset=digits hydra.run.dir=one hydra.sweep.dir=many -c job -p output_dir"
    assert (print_output(line), print_output(f"-m {line}")) == ("one\n", "many\n")


def test_info_shows_the_composition(print_output, write_plugin):
    arguments = write_plugin({"fit/slow.yaml": "defaults: [brief, _self_]\nlr: 0.00002"})
    output = print_output("dataset=folder fit=slow --info", *arguments)
    assert f"# searchpath\nfile://{arguments[1]}\npkg://werm.configs\n" in output
    assert "  fit: slow\n    fit/brief\n      fit/default\n" in output
    assert "  features: resnet50\n" in output
    assert "fit/slow  (package: fit)" in output
    assert "lr: 2.0e-05" in output
    assert print_output("--info searchpath") == "pkg://werm.configs\n"


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--cfg hydra", "Use --cfg job"),
        ("--info plugins", "launcher and search"),
        ("--cfg job --package fti", "no key fti"),
        ("--resolve", "needs --cfg job"),
        ("--config-name mine", "experiment=NAME"),
        ("-cn mine", "experiment=NAME"),
        ("--config-path=mine", "Use --config-dir"),
        ("-sc install=csh", "bash, zsh or fish"),
    ],
)
def test_unsupported_option_names_its_equivalent(capsys, line, message):
    with pytest.raises(SystemExit, match="2"):
        raise SystemExit(main(["train", *line.split()]))
    assert message in capsys.readouterr().err
