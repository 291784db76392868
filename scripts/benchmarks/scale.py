"""Measure the memory and step time of sweeps on generated features of ImageNet's size.

The features are random, so the test errors mean nothing. Other benchmarks use these data sets too.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import yaml
from timing import create_parser, print_header, print_row

from werm.data import cache
from werm.data.dataset import Dataset, from_classes
from werm.data.features import ShardExecutor
from werm.utils.process import preload_module

TRAIN_ROWS, TEST_ROWS = 1_281_167, 50_000
FEATURE_COUNT, CLASS_COUNT, STRATUM_COUNT = 2048, 1000, 31
SWEEP = "bias=geometric bias.gamma=0.2 estimator=uniform,strata fit=vogel fit.evaluations=1"


def generate_labels(data_dir: Path, *, rows: int) -> Dataset:
    """Generate ImageNet's numbers of classes and strata, with placeholder images."""
    train, test = (
        (np.zeros((n, 1, 1, 1), np.uint8), np.arange(n) % CLASS_COUNT) for n in (rows, TEST_ROWS)
    )
    names = [str(label) for label in range(CLASS_COUNT)]
    strata = [str(label % STRATUM_COUNT) for label in range(CLASS_COUNT)]
    return from_classes(train, test, names, class_strata=strata)


def generate_images(data_dir: Path, *, rows: int, shape: list[int], positive: list[int]) -> Dataset:
    """Generate random pixels in ten classes."""
    generator = np.random.default_rng(0)
    train, test = (
        (generator.integers(256, size=(n, *shape), dtype=np.uint8), np.arange(n) % 10)
        for n in (rows, 1000)
    )
    return from_classes(train, test, list("0123456789"), positive=positive)


class GeneratedFeatures:
    """Random features, stored in the feature cache's format."""

    shape, fingerprint = (FEATURE_COUNT,), ""

    def __init__(self, dataset: Dataset, cache_dir: Path) -> None:
        directory = cache.get_section_directory(cache_dir, "generated")
        row_counts = len(dataset.train.labels), len(dataset.test.labels)
        self._files = [(directory / f"{count}.npy", count) for count in row_counts]

    def prepare(self, executor: ShardExecutor, device: str = "auto") -> None:
        block = np.random.default_rng(0).random((8192, FEATURE_COUNT)).astype(np.float16)
        for path, row_count in self._files:
            if not cache.is_complete(path):
                blocks = (block[: row_count - i] for i in range(0, row_count, len(block)))
                cache.write_array(path, row_count, blocks)

    def load(self) -> tuple[np.ndarray, np.ndarray]:
        train, test = (cache.read_array(path) for path, _ in self._files)
        return train, test


def write_configs(
    directory: Path, row_count: int, image_shape: tuple[int, ...] | None = None
) -> list[str]:
    """Write the configs of a generated data set, and return the overrides that select them.

    Args:
        directory: The config directory, which is also the data directory.
        row_count: The number of training rows.
        image_shape: If given, the rows are random pixels, and the even classes are positive.
    """
    configs = {
        "dataset": {"_target_": "scale.generate_labels", "rows": row_count},
        "features": {"_target_": "scale.GeneratedFeatures"},
    }
    if image_shape:
        settings = {"rows": row_count, "shape": list(image_shape), "positive": [0, 2, 4, 6, 8]}
        configs = {"dataset": {"_target_": "scale.generate_images", **settings}}
    for group, config in configs.items():
        (directory / group).mkdir(parents=True, exist_ok=True)
        (directory / group / "generated.yaml").write_text(yaml.safe_dump(config))
    return [*(f"{group}=generated" for group in configs), f"data_dir={directory}"]


def measure_sweep(arguments: list[str]) -> None:
    """Run `werm train` in this process, and print its measurements as JSON."""
    preload_module("werm.experiments.execution")
    from werm import cli
    from werm.training.module import StackModule

    step_seconds, run_optimizer_step = [], StackModule.run_optimizer_step

    def run_timed_step(module, batch):
        start_time = time.process_time()
        result = run_optimizer_step(module, batch)
        step_seconds.append((time.process_time() - start_time) / len(module.members))
        return result

    StackModule.run_optimizer_step = run_timed_step
    if status := cli.main(["train", *arguments]):
        sys.exit(status)
    peak_bytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024
    print(json.dumps([peak_bytes, statistics.median(step_seconds)]))


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("directory", type=Path, help="a scratch directory with 6 GB free")
    parser.add_argument("--measure", nargs=argparse.REMAINDER, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.measure:
        measure_sweep(options.measure)
        return

    directory = options.directory
    print_header([], ["Rows", "Runs", "Steps", "Peak memory (GB)", "One run's step (CPU ms)"])
    sizes = [(TRAIN_ROWS // 10, 1, 400), (TRAIN_ROWS, 1, 400), (TRAIN_ROWS, 10, 40)]
    for row_count, seed_count, step_count in sizes:
        command = [
            *(sys.executable, __file__, directory, "--measure", f"--config-dir={directory}"),
            *(*SWEEP.split(), *write_configs(directory, row_count)),
            *(f"seed=range({seed_count})", f"fit.steps={step_count}"),
            f"output_dir={directory / str(time.time_ns())}",
        ]
        output = subprocess.check_output(command, text=True)
        peak_bytes, step_seconds = json.loads(output.splitlines()[-1])
        measurements = f"{peak_bytes / 1e9:.2f}", f"{1000 * step_seconds:.1f}"
        print_row(f"{row_count:,}", 2 * seed_count, step_count, *measurements)


if __name__ == "__main__":
    main()
