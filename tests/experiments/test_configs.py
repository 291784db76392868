"""The comments in the packaged configs, from which the reference of config keys is generated."""

import re
from importlib.resources import files
from pathlib import Path

import pytest

ROOT = Path(str(files("werm.configs")))
OPTION_PATHS = sorted(ROOT.glob("*/*.yaml"))
# Other files only override keys that one of these defines.
DEFINING_PATHS = [path for path in OPTION_PATHS if "_target_" in path.read_text("utf-8")]
DEFINING_PATHS += [ROOT / "train.yaml", ROOT / "report/default.yaml"]


def test_every_option_starts_with_a_description():
    for path in OPTION_PATHS:
        assert path.read_text("utf-8").removeprefix("# @package _global_\n").startswith("# "), path


@pytest.mark.parametrize("path", DEFINING_PATHS, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_every_key_has_a_comment(path):
    text = path.read_text("utf-8")
    indent = "  " if text.startswith("# @package _global_") else ""
    lines = re.findall(rf"^{indent}(?!defaults)[a-z]\w*:.*", text, re.MULTILINE)
    assert [line for line in lines if "  # " not in line] == []
