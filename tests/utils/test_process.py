import subprocess
import sys

import pytest

pytestmark = pytest.mark.slow

LIBRARY_CALLS = """
import gc, logging, os, signal, warnings
import numpy as np, pytorch_lightning, sklearn, threadpoolctl, torch, torch._dynamo
import werm

def get_state():
    return {
        "environment": dict(os.environ),
        "collector": (gc.isenabled(), gc.get_freeze_count(), gc.get_threshold()),
        "signals": {number: signal.getsignal(number) for number in signal.valid_signals()},
        "threads": torch.get_num_threads(),
        "generators": (torch.get_rng_state().tolist(), np.random.get_state()[1].tolist()),
        "cudnn": (torch.backends.cudnn.benchmark, torch.backends.cudnn.deterministic),
        "logging": logging.getLogger("pytorch_lightning").level,
    }

before = get_state()
X = np.random.default_rng(0).normal(size=(300, 3))
flags = (X[:, 0] > 0.5) & (np.arange(300) % 2 == 0)
werm.PUClassifier(0.3, max_steps=5).fit(X, flags).predict(X)
werm.ShiftClassifier(max_steps=5).fit(X, flags)
werm.density_ratio_weights(X, X[:100] + 0.1)
werm.pu_smi_projection(X, flags, prior=0.3)
after = get_state()
print([name for name in before if before[name] != after[name]])
"""


def run_python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


def test_library_calls_leave_the_process_unchanged():
    result = run_python("-c", LIBRARY_CALLS)
    assert result.stdout == "[]\n", result.stderr


def test_successful_command_prints_no_library_output(tmp_path):
    result = run_python("-m", "werm", "train", "dataset=digits", "fit.steps=2", cwd=tmp_path)
    assert (result.returncode, result.stderr) == (0, "Sweep: 1 of 1 runs to train\n")
