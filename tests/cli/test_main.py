import logging
import subprocess
import sys

import pytest

from werm.cli import main
from werm.utils.logs import configure_logging, log_warnings


@pytest.mark.slow
def test_help_loads_no_library():
    command = [sys.executable, "-X", "importtime", "-m", "werm", "train", "--help"]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "nnpu" in result.stdout
    assert not any(name in result.stderr for name in ("torch", "hydra", "numpy", "tqdm"))


@pytest.mark.parametrize("arguments", [["train", "--typo"], ["report", "out", "seed=0"]])
def test_unrecognized_argument_is_rejected(capsys, arguments):
    with pytest.raises(SystemExit):
        main(arguments)
    assert f"unrecognized arguments: {arguments[-1]}" in capsys.readouterr().err


def test_error_is_logged_once_on_standard_error(tmp_path, capsys, caplog):
    path = tmp_path / "100%s"
    for _ in range(2):
        assert main(["train", "--config-dir", str(path)]) == 2
        assert capsys.readouterr() == ("", f"werm: --config-dir {path} is not a directory.\n")
    assert [record.levelname for record in caplog.records] == ["ERROR"] * 2


def test_only_warnings_and_errors_have_a_prefix(capsys):
    configure_logging()
    logger = logging.getLogger("werm.example")
    logger.debug("hidden")
    logger.info("progress")
    log_warnings(["5% of rows"])
    assert capsys.readouterr() == ("", "progress\nwerm: 5% of rows\n")
