import importlib
import json
import math
from pathlib import Path

import pytest

pytestmark = pytest.mark.slow


@pytest.fixture
def check_gpu(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts/benchmarks")
    monkeypatch.setattr("sys.argv", ["check_gpu.py", "--output", str(tmp_path)])
    return importlib.import_module("check_gpu")


def test_exits_with_a_message_without_a_gpu(check_gpu):
    with pytest.raises(SystemExit, match="no usable GPU"):
        check_gpu.main()


def test_failed_part_does_not_stop_the_others(check_gpu, monkeypatch, tmp_path):
    def run_process(arguments, log_path):
        if "pytest" in arguments:
            return False, ["1 failed"]
        *_, part, case, result_path = arguments
        results = dict.fromkeys(["plain loop", *check_gpu.MODES, "pu-toolbox"], 1e-6)
        if has_failed := (part, case) == ("losses", "MLP"):
            results = {"eager": 1e-6, "graphed": math.nan}
        result_path.write_text(json.dumps(results))
        return not has_failed, []

    monkeypatch.setattr(check_gpu, "list_usable_gpus", lambda: [0])
    monkeypatch.setattr(check_gpu, "run_process", run_process)
    with pytest.raises(SystemExit) as exit_info:
        check_gpu.main()
    assert exit_info.value.code
    rows = [line.split(" | ") for line in (tmp_path / "table.md").read_text("utf-8").splitlines()]
    failed = [row[1:3] for row in rows if row[-1].startswith("FAILED")]
    assert failed == [["", ""], ["MLP", "graphed"], ["MLP", "compiled"]]
    assert rows[-1][1:3] == ["linear", "compiled"]


def test_part_keeps_the_values_from_before_a_crash(check_gpu, monkeypatch, tmp_path):
    def crash_after_one_value(case):
        yield "eager", 0.5
        raise RuntimeError(case)

    result_path = tmp_path / "result.json"
    monkeypatch.setattr(check_gpu, "list_usable_gpus", lambda: [0])
    monkeypatch.setitem(check_gpu.PARTS, "losses", crash_after_one_value)
    monkeypatch.setattr("sys.argv", ["check_gpu.py", "--part", "losses", "MLP", str(result_path)])
    with pytest.raises(RuntimeError, match="MLP"):
        check_gpu.main()
    assert json.loads(result_path.read_text()) == {"eager": 0.5}
