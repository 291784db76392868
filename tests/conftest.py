import os
import signal
import struct
import sys
from types import SimpleNamespace

import pandas as pd
import pytest
import torch

from werm.cli import main
from werm.data.datasets import digits
from werm.experiments.pipeline import Pipeline
from werm.experiments.sweep import expand_sweep
from werm.runs import provenance
from werm.runs.store import RunStore
from werm.utils import config

os.environ["WANDB_ERROR_REPORTING"] = "false"
# A shell starts background jobs with Ctrl-C ignored, which subprocesses would inherit.
signal.signal(signal.SIGINT, signal.default_int_handler)

PU_OVERRIDES = "dataset=digits_even_odd supervision=pu loss=sigmoid"


def pytest_collection_modifyitems(items):
    """Run the GPU tests first, since PyTorch's compiler caches the absence of a GPU."""
    if torch.cuda.is_available():
        items.sort(key=lambda item: not item.get_closest_marker("cuda"))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Show one GPU to tests marked `cuda`, and none to the others, which assume CPU rounding."""
    with pytest.MonkeyPatch.context() as patch:
        if torch.cuda.is_available():
            gpu_count = 1 if item.get_closest_marker("cuda") else 0
            patch.setattr(torch.cuda, "device_count", lambda: gpu_count)
            if not gpu_count:
                patch.setattr(torch.cuda, "is_available", lambda: False)
                patch.setenv("CUDA_VISIBLE_DEVICES", "")
        return (yield)


def pytest_runtest_setup(item):
    if item.get_closest_marker("cuda") and not torch.cuda.is_available():
        pytest.skip("no GPU")


@pytest.fixture(autouse=True)
def restore_sigterm_handler():
    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)


def split_overrides(line):
    """Split a command line, in which PU abbreviates a PU problem on scikit-learn's digits."""
    return line.replace("PU", PU_OVERRIDES).split()


@pytest.fixture
def run_train(tmp_path, capsys, monkeypatch):
    """Run `werm train` in this process. Without `with_report`, it writes only results.csv."""

    def run(line, *arguments, output_name="out", with_report=False):
        from werm.report.build import write_results

        store = RunStore(tmp_path / output_name)
        path_overrides = [f"output_dir={store.root}", f"data_dir={tmp_path / 'data'}"]
        with monkeypatch.context() as patch:
            if not with_report:
                patch.setattr("werm.report.build.build_report", write_results)
            status = main(["train", *path_overrides, *split_overrides(line), *arguments])
        out, err = capsys.readouterr()
        path = store.root / "results.csv"
        results = pd.read_csv(path, dtype={"run": str}) if path.exists() else None
        return SimpleNamespace(status=status, out=out, err=err, store=store, results=results)

    return run


@pytest.fixture(scope="session")
def small_mnist(tmp_path_factory):
    """A data_dir override whose MNIST files hold scikit-learn's digits, repeated ten times."""
    root, dataset = tmp_path_factory.mktemp("mnist"), digits.load_digit_images(None)
    (root / "MNIST/raw").mkdir(parents=True)
    for name, split, repeat_count in (("train", dataset.train, 10), ("t10k", dataset.test, 1)):
        for content, array in (("images", split.inputs[:, 0]), ("labels", split.labels)):
            array = array.repeat(repeat_count, axis=0).astype("uint8")
            header = struct.pack(f">{array.ndim + 1}I", 0x800 + array.ndim, *array.shape)
            path = root / f"MNIST/raw/{name}-{content}-idx{array.ndim}-ubyte"
            path.write_bytes(header + array.tobytes())
    return f"data_dir={root}"


@pytest.fixture
def build_stack():
    """Build the untrained module of a command line whose runs form one stack."""

    def build(line):
        return Pipeline().build_module(
            expand_sweep(["experiment=null", *split_overrides(line)]).configs
        )

    return build


@pytest.fixture
def load_member_state():
    """Copy a model's `state_dict` into the first member of a module's stack."""

    def load_state(module, state):
        for name, (tensor, index) in module.stack.get_tensor_slices(0).items():
            tensor.detach()[index].copy_(state[name])

    return load_state


@pytest.fixture
def write_plugin(tmp_path, monkeypatch):
    """Write custom modules and configs from {name: text}, and return the --config-dir option."""
    directory = tmp_path / "mine"
    directory.mkdir()
    monkeypatch.syspath_prepend(directory)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def write(files):
        for name, text in files.items():
            (directory / name).parent.mkdir(exist_ok=True)
            (directory / name).write_text(text)
        # Clear the caches that a new process would not have.
        for path in directory.glob("*.py"):
            sys.modules.pop(path.stem, None)
        sys.path_importer_cache.pop(str(directory), None)
        for module in (config, provenance):
            for value in vars(module).values():
                getattr(value, "cache_clear", lambda: None)()
        return ["--config-dir", str(directory)]

    return write
