"""Kill a sweep with SIGKILL at random times, and compare its files with an uninterrupted one's."""

import argparse
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from werm.runs.checkpoints import list_checkpoints
from werm.runs.store import RunStore, read_record
from werm.runs.tensor_files import load_weights

SWEEP = (
    "dataset=digits_even_odd supervision=pu loss=sigmoid estimator=upu,nnpu seed=range(6) "
    "model=mlp6 model.width=32 fit.steps=300 fit.stack_size=3 fit.checkpoint_seconds=0"
)


def start_sweep(directory: Path, overrides: list[str]) -> subprocess.Popen[bytes]:
    """Start `werm train`, and return once it has written its manifest and begins to train."""

    def get_manifest_times() -> set[int]:
        return {path.stat().st_mtime_ns for path in directory.glob("sweeps/*.json")}

    previous_times = get_manifest_times()
    arguments = [*SWEEP.split(), *overrides, f"output_dir={directory}"]
    process = subprocess.Popen(
        [sys.executable, "-m", "werm", "train", *arguments], stdout=subprocess.DEVNULL
    )
    while get_manifest_times() == previous_times:
        if process.poll():
            sys.exit(f"The sweep exited with status {process.returncode} before training.")
        time.sleep(0.01)
    return process


def verify_store(store: RunStore) -> set[str]:
    """Read every stored file, which raises if one is incomplete. Return the finished runs."""
    store.read_manifests()
    for checkpoint in list_checkpoints(store):
        checkpoint.load(list(checkpoint.members))
    for record in store.read_records():
        store.read_curve(record.run)
    finished = {record.run for record in store.read_records() if record.status == "finished"}
    for run in finished:
        read_record(store.get_run_directory(run))
        load_weights(store.get_run_directory(run))
    return finished


def read_result_files(directory: Path) -> dict[Path, bytes]:
    patterns = "results.csv", "runs/*/curves.csv", "runs/*/weights*"
    paths = [path for pattern in patterns for path in directory.glob(pattern)]
    return {path.relative_to(directory): path.read_bytes() for path in paths}


def check_recovery(root: Path, kill_count: int, overrides: list[str]) -> bool:
    """Return whether the killed and the uninterrupted sweep wrote identical results."""
    uninterrupted, killed = root / "uninterrupted", root / "killed"
    process = start_sweep(uninterrupted, overrides)
    start_time = time.monotonic()
    if process.wait():
        sys.exit(f"The uninterrupted sweep exited with status {process.returncode}.")
    mean_delay = (time.monotonic() - start_time) / kill_count

    generator, finished = random.Random(0), set[str]()
    for number in range(1, kill_count + 1):
        process = start_sweep(killed, overrides)
        time.sleep(generator.uniform(0, 2 * mean_delay))
        process.kill()
        process.wait()
        previously_finished, finished = finished, verify_store(RunStore(killed))
        if lost := previously_finished - finished:
            sys.exit(f"Kill {number} lost the finished runs {lost}.")
        steps = [checkpoint.step for checkpoint in list_checkpoints(RunStore(killed))]
        print(
            f"kill {number}: status {process.returncode}, {len(finished)} runs finished, "
            f"checkpoints at steps {steps}"
        )
    start_sweep(killed, overrides).wait()
    return read_result_files(uninterrupted) == read_result_files(killed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=20)
    parser.add_argument("overrides", nargs="*", metavar="KEY=VALUE", help="changes to the sweep")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        is_identical = check_recovery(Path(name), options.kills, options.overrides)
    print(f"results.csv, curves and weights are {'identical' if is_identical else 'DIFFERENT'}")
    sys.exit(not is_identical)


if __name__ == "__main__":
    main()
