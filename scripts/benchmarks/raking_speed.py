"""Time calibration to ten margins beside balance and svy, and measure its memory on large tables.

Each library starts from its own in-memory table, and keeps its default tolerance. The rows are
generated, with correlated variables.
"""

import statistics
import tempfile
from functools import partial
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
from timing import (
    WERM_COMMAND,
    add_case_arguments,
    call_peer,
    create_parser,
    format_duration,
    measure_command,
    print_header,
    print_row,
    read_clock,
)

import werm

LEVEL_COUNTS = (2, 2, 3, 3, 4, 4, 5, 5, 6, 8)
MARGINS = {
    f"v{index}": {f"level{level}": 1 / count for level in range(count)}
    for index, count in enumerate(LEVEL_COUNTS)
}


def generate_sample(row_count: int) -> pd.DataFrame:
    """Return categorical columns that share a latent factor, and are skewed to their low levels."""
    rng = np.random.default_rng(0)
    latent, columns = rng.random(row_count, np.float32), {}
    for name, levels in MARGINS.items():
        values = np.where(rng.random(row_count) < 0.4, latent, rng.random(row_count, np.float32))
        codes = (values**1.3 * len(levels)).astype(np.int8).clip(max=len(levels) - 1)
        columns[name] = pd.Categorical.from_codes(codes, list(levels))
    return pd.DataFrame(columns)


def time_call(call, sample: pd.DataFrame, cpu_time: bool) -> tuple[float, float]:
    """Return the median seconds of up to 20 calls, and the largest error in a proportion."""
    seconds = []
    while len(seconds) < 20 and sum(seconds) < 3:
        start_time = read_clock(cpu_time)
        weights = call()
        seconds.append(read_clock(cpu_time) - start_time)
    balance = werm.compute_balance(sample, weights, MARGINS)
    return statistics.median(seconds), (balance.weighted - balance.target).abs().max()


def compare_speed(options) -> None:
    libraries = [] if options.no_peers else ["svy", "balance"]
    print_header(["Rows", "Columns"], [f"{name} (error)" for name in ["werm", *libraries]])
    for row_count in (1000, 1_000_000):
        for dtype in ("category", "str"):
            sample = generate_sample(row_count).astype(dtype)
            call = partial(werm.calibrate_weights, sample, MARGINS)
            results = [time_call(call, sample, options.cpu_time)]
            for library in libraries:
                call_peer("prepare_raking", library, sample, MARGINS)
                results.append(
                    time_call(partial(call_peer, "run_raking"), sample, options.cpu_time)
                )
            cells = (f"{format_duration(seconds)} ({error:.0e})" for seconds, error in results)
            print_row(f"{row_count:,}", dtype, *cells)


def measure_scale(options) -> None:
    print_header(["Rows"], ["`werm weights`", "Peak memory (GB)"])
    shares = [(name, *item) for name, levels in MARGINS.items() for item in levels.items()]
    with tempfile.TemporaryDirectory() as directory:
        margins = pd.DataFrame(shares, columns=["variable", "level", "share"])
        margins.to_csv(Path(directory, "margins.csv"), index=False)
        for row_count in (1_000_000, 10_000_000):
            duckdb.from_df(generate_sample(row_count)).write_csv(f"{directory}/sample.csv")
            arguments = ["sample.csv", "--by", *MARGINS, "--target=margins.csv", "-o", "out.csv"]
            usage = measure_command(*WERM_COMMAND, "weights", *arguments, directory=Path(directory))
            seconds = usage.cpu_seconds if options.cpu_time else usage.elapsed_seconds
            print_row(f"{row_count:,}", format_duration(seconds), f"{usage.peak_bytes / 1e9:.2f}")


def main() -> None:
    cases = {"speed": compare_speed, "scale": measure_scale}
    parser = create_parser(__doc__)
    add_case_arguments(parser, cases)
    options = parser.parse_args()
    for name in options.cases:
        cases[name](options)


if __name__ == "__main__":
    main()
