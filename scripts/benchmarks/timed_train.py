"""`werm train` under a stopwatch, for training.py: timed_train.py DIRECTORY KEY=VALUE...

The last line of its output is the measurements, as JSON.
"""

import csv
import json
import sys
from pathlib import Path

from werm import cli
from werm.utils.process import preload_module


def main(directory, overrides):
    # The command does this itself, but only if the imports below have not loaded PyTorch yet.
    preload_module("werm.experiments.execution")
    from stopwatch import Stopwatch

    from werm.training.module import StackModule

    settings = json.loads((directory / "settings.json").read_text())
    stopwatch = Stopwatch(settings["steps"], settings["cpu_time"])
    StackModule.on_fit_start = lambda module: stopwatch.attach_module(module)
    # One worker, so that it trains in this process and on one GPU, as the baselines do.
    arguments = ["train", *overrides, "launcher.workers=1", f"output_dir={directory}/werm"]
    if status := cli.main(arguments):
        sys.exit(status)
    with (directory / "werm/results.csv").open() as file:
        errors = [float(row["test_error"]) for row in csv.DictReader(file)]
    print(json.dumps(stopwatch.get_summary() | {"errors": errors}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2:])
