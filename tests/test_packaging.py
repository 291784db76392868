import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent


@pytest.mark.slow
def test_wheel_contains_every_file_and_finds_its_configs(tmp_path):
    source = tmp_path / "source"
    for name in ("src", "configs"):
        ignored = shutil.ignore_patterns("__pycache__", "*.egg-info")
        shutil.copytree(ROOT / name, source / name, ignore=ignored)
    expected = {
        f"{package}/{path.relative_to(directory).as_posix()}"
        for package, directory in (
            ("werm", source / "src/werm"),
            ("werm/configs", source / "configs"),
        )
        for path in directory.rglob("*.*")
    }
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, source)
    build = "from setuptools import build_meta; build_meta.build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert expected <= set(wheel.namelist())
        wheel.extractall(tmp_path / "site")

    code = "from werm import cli, configs as c; print(c.__file__); cli.main(['train', '-cjob'])"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)
    assert output.startswith(str(tmp_path / "site"))
    assert "experiment: demo" in output
