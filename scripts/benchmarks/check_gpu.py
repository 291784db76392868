"""Check werm on this machine's GPU, and write one table. It needs no data and no network.

It runs the tests marked `cuda`, compares the first losses of eager, graphed and compiled steps with
the CPU's, and times each kind of step against the plain loop. Every part runs in its own process,
so one failure does not stop the others. The timed inputs are generated, with the real shapes.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import scale
import torch
from stopwatch import Stopwatch
from timing import REPOSITORY, create_parser, format_header, format_number, format_row
from training import export_runs, probe_baseline

from werm.experiments.pipeline import Pipeline
from werm.experiments.sweep import expand_sweep
from werm.training.trainer import train_module
from werm.utils.device import (
    describe_device,
    list_usable_gpus,
    resolve_device,
    use_deterministic_kernels,
)

MODES = {
    "eager": ["fit.cuda_graph=false", "fit.compile=false"],
    "graphed": ["fit.cuda_graph=true", "fit.compile=false"],
    "compiled": ["fit.cuda_graph=true", "fit.compile=true"],
}
COMPARED_STEPS = 20
LOSS_TOLERANCE = 1e-3
PART_TIMEOUT_SECONDS = 200

_PU = "supervision=pu estimator=nnpu loss=sigmoid"
# In fp32 and with SGD, since Adam turns rounding in a gradient near zero into a whole step.
_COMPARED = "fit.precision=32 fit.optimizer=sgd fit.lr=0.001"
LOSS_CASES = {
    "MLP": f"dataset=digits_even_odd {_PU} model=mlp6 seed=0,1,2",
    "All-Conv": f"dataset=digits_even_odd {_PU} model=all_conv",
    "linear": "dataset=digits bias=power_law estimator=uniform,class",
}
_KIRYO = f"{_PU} supervision.positives=1000 fit=kiryo"
# Each has its overrides, the shape of its images, and the steps for werm and for the plain loop.
TIMING_CASES = {
    "MLP, batch 30,000": (f"{_KIRYO} model=mlp6 seed=range(20)", (1, 28, 28), 25, 15),
    "MLP, batch 500": (
        f"{_KIRYO} model=mlp6 fit.batch_size=500 seed=range(20)",
        (1, 28, 28),
        300,
        150,
    ),
    "All-Conv": (f"{_KIRYO} model=all_conv fit.batch_size=500", (3, 32, 32), 100, 50),
    "linear": ("fit=vogel estimator=class seed=range(16)", None, 250, 250),
}


def compare_losses(case):
    """Yield each mode's largest relative difference from the CPU's losses."""

    def compute_losses(*overrides):
        arguments = [*f"{LOSS_CASES[case]} {_COMPARED}".split(), *overrides]
        module = Pipeline().build_module(expand_sweep(arguments).configs)
        batches = module.batches.get_batches(range(COMPARED_STEPS))
        with use_deterministic_kernels():
            return torch.stack([module.run_step(batch)[1].cpu() for batch in batches])

    expected = compute_losses("fit.device=cpu")
    for mode, overrides in MODES.items():
        difference = compute_losses("fit.device=cuda", *overrides) - expected
        yield mode, float(difference.abs().max() / expected.abs().max())


def time_steps(case):
    """Yield the seconds of one model's step, in the plain loop and in each mode."""
    case_overrides, image_shape, step_count, plain_step_count = TIMING_CASES[case]
    with tempfile.TemporaryDirectory() as name:
        directory, pipeline = Path(name), Pipeline()
        arguments = [*case_overrides.split(), *scale.write_configs(directory, 50_000, image_shape)]
        arguments += [f"fit.steps={step_count}", "fit.evaluations=5"]
        export_runs(expand_sweep(arguments, directory).configs[:1], directory, cpu_time=False)
        yield (
            "plain loop",
            probe_baseline("plain loop", directory, plain_step_count)["step_seconds"],
        )
        for mode, overrides in MODES.items():
            module = pipeline.build_module(
                expand_sweep([*arguments, *overrides], directory).configs
            )
            yield mode, time_module(module)
        for peer in list_peers(case):
            yield peer, probe_baseline(peer, directory, plain_step_count)["step_seconds"]


def list_peers(case):
    """pu-toolbox is timed too where it is installed, as by `make peers`."""
    return ["pu-toolbox"] if _PU in TIMING_CASES[case][0] and find_spec("pu_toolbox") else []


def time_module(module):
    stopwatch = Stopwatch(module.total_steps, cpu_time=False)
    stopwatch.attach_module(module)
    train_module(module)
    return stopwatch.get_summary()["step_seconds"]


PARTS = {"losses": compare_losses, "timing": time_steps}


def run_process(arguments, log_path):
    """Run Python with `arguments`. Return whether it succeeded, and its standard output's lines."""
    output_path = log_path.with_suffix(".out")
    with output_path.open("w") as output, log_path.open("w") as log:
        command = [sys.executable, "-u", *arguments]
        try:
            status = subprocess.call(
                command, stdout=output, stderr=log, cwd=REPOSITORY, timeout=PART_TIMEOUT_SECONDS
            )
        except subprocess.TimeoutExpired:
            print(f"Timed out after {PART_TIMEOUT_SECONDS} s.", file=log)
            status = None
    return status == 0, output_path.read_text().splitlines()


def run_part(part, case, output_directory):
    """Return the values that the part reported before it ended or failed."""
    name = "-".join(filter(str.isalnum, [part, *case.replace(",", "").replace("-", " ").split()]))
    result_path = (output_directory / f"{name}.json").resolve()
    result_path.write_text("{}")
    run_process([__file__, "--part", part, case, result_path], output_directory / f"{name}.log")
    return json.loads(result_path.read_text())


def run_tests(output_directory):
    worker_count = min(8, os.cpu_count() or 1)
    arguments = ["-m", "pytest", "-m", "cuda", "-q", f"--numprocesses={worker_count}"]
    passed, lines = run_process(arguments, output_directory / "tests.log")
    return "`pytest -m cuda`", "", "", lines[-1] if lines else "", passed


def build_rows(output_directory):
    """Yield (check, case, mode, measurement, passed). Timings run last, with the GPU idle."""
    with ThreadPoolExecutor(1 + len(LOSS_CASES)) as pool:
        tests = pool.submit(run_tests, output_directory)
        results = pool.map(lambda case: run_part("losses", case, output_directory), LOSS_CASES)
        differences = dict(zip(LOSS_CASES, results, strict=True))
    yield tests.result()
    for case, by_mode in differences.items():
        for mode in MODES:
            value = by_mode.get(mode)
            text = "" if value is None else f"differ by {value:.0e}"
            passed = value is not None and value <= LOSS_TOLERANCE
            yield f"first {COMPARED_STEPS} losses", case, mode, text, passed
    for case in TIMING_CASES:
        seconds = run_part("timing", case, output_directory)
        for mode in ("plain loop", *MODES, *list_peers(case)):
            text = ""
            if mode in seconds:
                ratio = seconds["plain loop"] / seconds[mode]
                text = f"{format_number(1000 * seconds[mode])} ms ({format_number(ratio)}×)"
            yield "one model's step", case, mode, text, mode in seconds


def main():
    parser = create_parser(__doc__)
    parser.add_argument(
        "--output", type=Path, default=REPOSITORY / "outputs/check-gpu", metavar="DIR"
    )
    parser.add_argument("--part", nargs=3, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if not list_usable_gpus():
        sys.exit(f"PyTorch {torch.__version__} sees no usable GPU here, so nothing was checked.")
    if options.part:
        (part, case, result_path), results = options.part, {}
        # Written after each value, so that a later crash or timeout does not lose it.
        for mode, value in PARTS[part](case):
            results[mode] = value
            Path(result_path).write_text(json.dumps(results))
        return

    options.output.mkdir(parents=True, exist_ok=True)
    table_path, all_passed = options.output / "table.md", True
    with table_path.open("w", encoding="utf-8") as table:

        def write_line(line):
            print(line, flush=True)
            print(line, file=table, flush=True)

        write_line(f"{describe_device(resolve_device())}; torch {torch.__version__}\n")
        write_line(format_header(["Check", "Case", "Mode", "Measured", "Result"], []))
        for *cells, passed in build_rows(options.output):
            write_line(format_row(*cells, "ok" if passed else "FAILED"))
            all_passed &= passed
    print(f"\nThe table and each part's log are in {options.output}")
    sys.exit(not all_passed)


if __name__ == "__main__":
    main()
