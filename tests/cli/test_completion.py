"""Tab completion."""

import shlex
import subprocess
import sys

import pytest

from werm.cli import main

pytestmark = pytest.mark.slow


@pytest.fixture
def complete_line(capsys, monkeypatch):
    def complete(line):
        monkeypatch.setenv("COMP_LINE", line)
        assert main(["train", "-sc", "query=bash"]) == 0
        return capsys.readouterr().out.split()

    return complete


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("werm tr", ["train"]),
        ("werm train --con", ["--config-dir"]),
        ("werm predict run --de", ["--decimal", "--device"]),
        ("werm train estim", ["estimator.", "estimator="]),
        ("werm train logger=t", ["logger=tensorboard"]),
        ("werm train estimator=upu,nn", ["estimator=upu,nnpu"]),
        ("werm train bias=power_law bias.ga", ["bias.gamma="]),
        ("werm train bias.ga", []),
        ("werm train bias=typo bias.", []),
        ("werm train dataset.path=", []),
        ("werm train seed='range(3) fi", []),
    ],
)
def test_candidates(complete_line, line, expected):
    assert complete_line(line) == expected


def test_custom_configs_are_candidates(complete_line, write_plugin):
    arguments = shlex.join(write_plugin({"model/mine.yaml": "_target_: a.b\nlayer_count: 2"}))
    assert complete_line(f"werm train {arguments} model=mi") == ["model=mine"]
    assert complete_line(f"werm train {arguments} model=mine model.") == ["model.layer_count="]


def test_bash_replaces_only_the_text_after_the_equals_sign(capsys):
    main(["train", "-sc", "install=bash"])
    script = f"""{capsys.readouterr().out}
        werm() {{ {shlex.quote(sys.executable)} -m werm "$@"; }}
        COMP_LINE='werm train logger=t seed=0' COMP_POINT=19
        _werm_complete werm t =
        echo "${{COMPREPLY[@]}}"
    """
    assert subprocess.check_output(["bash", "-c", script], text=True) == "tensorboard \n"
