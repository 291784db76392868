"""Time `werm train` and the baselines, on the same samples, models, batch size and steps.

Each implementation runs its whole sweep in its own process. The step time is the median for one
model, without warm-up and evaluation. Each time is followed by its ratio to werm's.
"""

import gc
import json
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scale
import torch
from baselines import BASELINES, DEVICE, run_sweep
from timing import (
    BENCHMARK_DIRECTORY,
    add_case_arguments,
    create_parser,
    format_number,
    measure_command,
    print_header,
    print_row,
)

from werm.experiments.pipeline import Pipeline
from werm.experiments.sweep import expand_sweep
from werm.utils.device import describe_device, resolve_dtype

HAS_GPU = DEVICE.type == "cuda"


class SweepSize(NamedTuple):
    """The work in one case. The baselines do less where werm's sweep would take them too long.

    Attributes:
        steps: Of each run.
        evaluations: Of each run.
        seed_count: werm's seeds.
        baseline_run_count: The complete runs that a baseline makes.
        probe_steps: If not 0, the baselines take only this many steps, to time one step. The plain
            loop still makes its complete runs, unless `baseline_run_count` is 0.
    """

    steps: int
    evaluations: int
    seed_count: int
    baseline_run_count: int
    probe_steps: int = 0


class Case(NamedTuple):
    overrides: str
    cpu_size: SweepSize
    gpu_size: SweepSize

    @property
    def size(self):
        return self.gpu_size if HAS_GPU else self.cpu_size


_PU_MNIST = "experiment=pu_mnist estimator=nnpu"
CASES = {
    "pu_mnist": Case(_PU_MNIST, SweepSize(10, 5, 2, 2), SweepSize(200, 100, 30, 10, 10)),
    "batch_500": Case(
        f"{_PU_MNIST} fit.batch_size=500",
        SweepSize(1200, 10, 3, 3),
        SweepSize(1200, 10, 30, 3, 240),
    ),
    "pu_cifar10": Case(
        "experiment=pu_cifar10 estimator=nnpu",
        SweepSize(3, 1, 1, 1),
        SweepSize(3000, 10, 1, 0, 100),
    ),
    "pu_bench": Case(
        "dataset=mnist_even_odd supervision=pu supervision.label_frequency=0.1 estimator=nnpu "
        "loss=sigmoid model=lenet fit=pu_bench",
        SweepSize(500, 2, 1, 1),
        SweepSize(9840, 20, 1, 1, 250),
    ),
    "shift_mnist": Case(
        "dataset=mnist bias=power_law bias.gamma=0.6 estimator=uniform,class,adjusted "
        "fit=vogel fit.weight_decay=0.01 model.std=0.01",
        SweepSize(1500, 5, 4, 12, 150),
        SweepSize(15_000, 50, 25, 0, 250),
    ),
    "imagenet_head": Case(
        "fit=vogel model.std=0.01 estimator=class",
        SweepSize(100, 1, 2, 2),
        SweepSize(20_000, 50, 100, 0, 250),
    ),
}


def export_runs(configs, directory, cpu_time):
    """Fill werm's cache, and write what baselines.py reads. Return whether the problem is PU."""
    pipeline, first = Pipeline(), configs[0]
    pipeline.prepare_features(first)
    arrays = *pipeline.build_features(first).load(), pipeline.load_dataset(first).test.labels
    for name, array in zip(("train", "test", "test_labels"), arrays, strict=True):
        np.save(directory / name, array)
    for index, config in enumerate(configs):
        rewrite = pipeline.build_rewrite(config)
        prior = rewrite.prior
        y = torch.from_numpy(rewrite.groups if prior is None else 1 - rewrite.groups)
        run = pipeline.build_model(config), rewrite.rows, y, prior, *get_class_terms(rewrite)
        torch.save(run, directory / f"run-{index}.pt")
    settings = first["fit"] | {"run_count": len(configs), "cpu_time": cpu_time}
    (directory / "settings.json").write_text(json.dumps(settings))
    return prior is not None


def get_class_terms(rewrite):
    """Return each class's weight and score offset. Either is None where it has no effect."""
    weights = None
    if rewrite.is_diagonal:
        weights = rewrite.mixing * len(rewrite.rows) / rewrite.sizes
        weights = None if np.allclose(weights, 1) else weights
    return [a if a is None else torch.tensor(a).float() for a in (weights, rewrite.offsets)]


def measure_case(name, options, directory):
    """Yield the name and the measurements of werm, and then of each baseline."""
    size, has_generated_data = CASES[name].size, name == "imagenet_head"
    overrides = [*CASES[name].overrides.split(), f"seed=range({size.seed_count})"]
    overrides += [f"fit.steps={size.steps}", f"fit.evaluations={size.evaluations}"]
    if has_generated_data:
        overrides += scale.write_configs(directory, scale.TRAIN_ROWS if HAS_GPU else 100_000)
    else:
        overrides.append(f"data_dir={options.data_dir}")
    overrides += options.set
    configs = expand_sweep(overrides, directory).configs[: size.baseline_run_count or 1]
    is_pu = export_runs(configs, directory, options.cpu_time)

    def measure_script(script, *arguments):
        usage = measure_command(sys.executable, BENCHMARK_DIRECTORY / script, *arguments)
        result = json.loads(usage.stdout.splitlines()[-1])
        return result | {
            "command_seconds": usage.cpu_seconds if options.cpu_time else usage.elapsed_seconds,
            "host_bytes": usage.peak_bytes,
            "run_count": len(result["errors"]),
            "errors": [] if has_generated_data else result["errors"],
        }

    arguments = directory, f"--config-dir={directory}", *overrides
    yield "`werm`", measure_script("timed_train.py", *arguments)
    applies = {"pu-toolbox": is_pu, "plain loop, bf16": resolve_dtype(DEVICE) == torch.bfloat16}
    for baseline in BASELINES:
        if options.no_peers or not applies.get(baseline, True):
            continue
        if not size.probe_steps or (baseline == "plain loop" and size.baseline_run_count):
            yield baseline, measure_script("baselines.py", baseline, directory)
        else:
            yield baseline, probe_baseline(baseline, directory, size.probe_steps)


def probe_baseline(baseline, directory, step_count):
    """Measure only a baseline's step time and GPU memory, in this process."""
    if HAS_GPU:
        torch.cuda.reset_peak_memory_stats()
    result = run_sweep(baseline, directory, steps=step_count, evaluations=1, run_count=1)
    gc.collect()
    torch.cuda.empty_cache()
    return result


def format_cells(result, werm_result):
    """Format one row. A shorter sweep's ratio is extrapolated to werm's runs, and marked with ≈."""
    step_ratio = format_number(result["step_seconds"] / werm_result["step_seconds"])
    step = f"{format_number(1000 * result['step_seconds'])} ({step_ratio})"
    device_memory = [f"{result['device_bytes'] / 1e9:.1f}"] if HAS_GPU else []
    if "command_seconds" not in result:
        return "", step, "", "", *device_memory, ""
    seconds, marker = result["command_seconds"], ""
    if missing_runs := werm_result["run_count"] - result["run_count"]:
        seconds, marker = seconds + missing_runs * result["seconds_per_run"], "≈"
    command_ratio = format_number(seconds / werm_result["command_seconds"])
    command = f"{format_number(result['command_seconds'])} ({marker}{command_ratio})"
    errors = [100 * error for error in result["errors"]]
    error = f"{statistics.mean(errors):.1f}" if errors else ""
    error += f" ± {statistics.stdev(errors):.1f}" if len(errors) > 1 else ""
    host_memory = f"{result['host_bytes'] / 1e9:.1f}"
    return result["run_count"], step, command, host_memory, *device_memory, error


def main():
    parser = create_parser(__doc__)
    add = parser.add_argument
    add("data_dir", nargs="?", default="data", help="the directory for MNIST and CIFAR-10")
    add_case_arguments(parser, [*CASES, "features"])
    add("--jpegs", metavar="DIRECTORY", help="photographs, which the case `features` needs")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="such as fit.precision=32")
    options = parser.parse_intermixed_args()

    print(f"{describe_device(DEVICE)}; torch {torch.__version__}\n")
    if names := [name for name in options.cases if name in CASES]:
        memory = ["Peak GB", "On the GPU"] if HAS_GPU else ["Peak GB"]
        columns = ["Runs", "Step, ms", "Command, s", *memory, "Test error % ± sd"]
        print_header(["Case", "Implementation"], columns)
    for name in names:
        with tempfile.TemporaryDirectory() as directory:
            settings = " ".join(options.set) or f"{CASES[name].size.steps:,} steps"
            title, werm_result = f"`{name}`, {settings}", None
            for implementation, result in measure_case(name, options, Path(directory)):
                werm_result = werm_result or result
                print_row(title, implementation, *format_cells(result, werm_result))
                title = ""
    if "features" in options.cases and options.jpegs:
        print(flush=True)
        script, count = BENCHMARK_DIRECTORY / "features.py", 50_000 if HAS_GPU else 320
        subprocess.run([sys.executable, script, options.jpegs, f"--images={count}"], check=True)
    elif "features" in options.cases:
        print("\nResNet50 features were not timed. Give --jpegs DIRECTORY.")


if __name__ == "__main__":
    main()
