import shutil
from pathlib import Path

import pytest
import torch

from werm.cli import main
from werm.data.features import Pixels
from werm.errors import WermError
from werm.utils.device import resolve_device, use_deterministic_kernels


@pytest.fixture
def set_gpus(monkeypatch):
    """Report GPUs with these compute capabilities, to a PyTorch built for `architectures`."""

    def set_capabilities(*capabilities, architectures=("sm_75", "sm_86", "sm_90a")):
        monkeypatch.setattr(torch.cuda, "is_available", lambda: bool(capabilities))
        monkeypatch.setattr(torch.cuda, "device_count", lambda: len(capabilities))
        monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
        monkeypatch.setattr(torch.cuda, "get_device_capability", capabilities.__getitem__)
        monkeypatch.setattr(torch.cuda, "get_device_name", lambda index: f"card {index}")
        monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: list(architectures))

    return set_capabilities


@pytest.mark.parametrize(
    ("capabilities", "expected"),
    [
        ([], "cpu"),
        ([(6, 1)], "cpu"),
        ([(8, 0)], "cpu"),
        ([(12, 0)], "cpu"),
        ([(8, 9)], "cuda:0"),
        ([(6, 1), (9, 0)], "cuda:1"),
    ],
)
def test_auto_skips_gpus_without_kernels(set_gpus, capabilities, expected):
    set_gpus(*capabilities)
    assert resolve_device() == torch.device(expected)


def test_ptx_supports_later_gpus(set_gpus):
    set_gpus((12, 0), architectures=["sm_90", "compute_100"])
    assert resolve_device() == torch.device("cuda:0")


def test_device_index_is_kept(set_gpus):
    set_gpus((9, 0), (9, 0))
    assert resolve_device("cuda:1") == torch.device("cuda:1")
    assert resolve_device("cuda") == torch.device("cuda:0")


@pytest.mark.parametrize(
    ("name", "message"),
    [("cuda:2", "last visible GPU is cuda:1"), ("cuda:1", "no kernels.*card 1"), ("gpu", "'gpu'")],
)
def test_unusable_device_is_an_error(set_gpus, name, message):
    set_gpus((9, 0), (6, 1))
    with pytest.raises(WermError, match=f"--device.*{message}"):
        resolve_device(name, "--device")


@pytest.mark.skipif(not hasattr(torch.backends, "python_native"), reason="an older PyTorch")
def test_triton_operators_are_disabled_only_during_a_computation(monkeypatch):
    triton = torch.backends.python_native.triton
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    with use_deterministic_kernels(), use_deterministic_kernels():
        assert not triton.enabled
    assert triton.enabled


def test_cudnn_flags_hold_until_the_last_overlapping_block_exits():
    def get_flags():
        return torch.backends.cudnn.deterministic, torch.backends.cudnn.conv.fp32_precision

    initial_flags = get_flags()
    first_block = use_deterministic_kernels()
    first_block.__enter__()
    with use_deterministic_kernels():
        first_block.__exit__(None, None, None)
        assert get_flags() == (True, "ieee")
    assert get_flags() == initial_flags != (True, "ieee")


@pytest.mark.slow
def test_fit_device_reaches_feature_extraction(run_train, monkeypatch):
    devices = []
    monkeypatch.setattr(Pixels, "prepare", lambda self, executor, device: devices.append(device))
    assert run_train("dataset=digits fit.steps=1 fit.device=cpu").status == 0
    assert devices == ["cpu"]


@pytest.mark.slow
def test_predict_accepts_a_device(tmp_path, capsys):
    root = shutil.copytree(
        Path(__file__).parents[1] / "experiments/stored/format-1-table", tmp_path / "run"
    )
    command = ["predict", str(root), str(root / "new.csv"), "-o", str(tmp_path / "scored.csv")]
    assert main([*command, "--device", "cuda:1"]) == 2
    assert "--device=cuda:1, but PyTorch sees no GPU" in capsys.readouterr().err
    assert main([*command, "--device", "cpu"]) == 0
