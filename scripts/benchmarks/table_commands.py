"""Measure the time and peak memory of the table commands on simulated files.

`train` trains the default model on PU labels, and applies it to the training file.
`predict` applies a run that was trained on 5,000 rows.
"""

import shutil
import tempfile
from argparse import Namespace
from pathlib import Path

import duckdb
from timing import (
    WERM_COMMAND,
    CommandUsage,
    create_parser,
    measure_command,
    print_header,
    print_row,
)

WEIGHT_OPTIONS = {
    "strata": "--by region --target shares.csv",
    "censoring": "--time days --event died",
}
TRAIN_OVERRIDES = "dataset=table dataset.path=in.csv dataset.label=died estimator=uniform"
PU_OVERRIDES = "dataset=table dataset.path=in.csv dataset.label=fraud estimator.prior=0.05"


def write_tables(row_count: int, directory: Path) -> None:
    """Write in.csv and shares.csv."""
    with duckdb.connect(config={"threads": 1}) as database:
        database.execute("SET enable_progress_bar = false")
        database.sql(f"""
            SELECT i AS id, 'region ' || hash(i, 1) % 12 AS region, 18 + hash(i, 2) % 70 AS age,
                (hash(i, 3) % 10000000) / 100 AS income, (hash(i, 4) % 36500000) / 10000 AS days,
                (hash(i, 5) % 3 > 0)::INT AS died
            FROM range({row_count}) AS rows(i)
        """).write_csv(str(directory / "in.csv"))
        shares = "SELECT 'region ' || i AS region, i + 1 AS share FROM range(12) AS rows(i)"
        database.sql(shares).write_csv(str(directory / "shares.csv"))


def write_pu_table(row_count: int, directory: Path, has_text: bool) -> None:
    """Write in.csv with ten numbers, a category, a date, and flags on 1% of the rows."""
    numbers = ", ".join(
        f"(hash(i, {j}) % 100000 + {30000 * (j < 4)} * is_positive::INT) / 100 AS x{j}"
        for j in range(10)
    )
    words = ", ".join(
        f"'w' || (hash(i, 20 + {j}) % {50 * (j + 1) ** 2} + 25 * is_positive::INT)"
        for j in range(12)
    )
    with duckdb.connect(config={"threads": 1}) as database:
        database.execute("SET enable_progress_bar = false")
        database.sql(f"""
            SELECT {numbers}, 'region ' || hash(i, 11) % 12 AS region,
                DATE '2024-01-01' + (hash(i, 12) % 365)::INT AS day,
                {f"concat_ws(' ', {words}) AS comment," if has_text else ""}
                CASE WHEN is_positive AND hash(i, 13) % 5 = 0 THEN 1 END AS fraud
            FROM (SELECT i, hash(i, 10) % 20 = 0 AS is_positive FROM range({row_count}) AS rows(i))
        """).write_csv(str(directory / "in.csv"))


def measure_werm(arguments: str, directory: Path) -> CommandUsage:
    return measure_command(*WERM_COMMAND, *arguments.split(), directory=directory)


def measure_weights(method: str, directory: Path) -> CommandUsage:
    return measure_werm(f"weights in.csv {WEIGHT_OPTIONS[method]} -o out.csv", directory)


def measure_training(directory: Path, seed: int = 0) -> CommandUsage:
    return measure_werm(f"train {TRAIN_OVERRIDES} output_dir=trained seed={seed}", directory)


def measure_pu_training(overrides: list[str], directory: Path) -> CommandUsage:
    shutil.rmtree(directory / "trained", ignore_errors=True)
    return measure_werm(f"train {PU_OVERRIDES} output_dir=trained {' '.join(overrides)}", directory)


def measure_cases(options: Namespace, row_count: int, directory: Path) -> dict[str, CommandUsage]:
    if options.command == "weights":
        write_tables(row_count, directory)
        return {method: measure_weights(method, directory) for method in WEIGHT_OPTIONS}
    write_pu_table(row_count, directory, options.text)
    usages = {}
    if options.command == "train":
        usages["train"] = measure_pu_training(options.override, directory)
    return usages | {"predict": measure_werm("predict trained in.csv -o out.csv", directory)}


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("command", choices=["weights", "train", "predict"])
    parser.add_argument("rows", nargs="*", type=int)
    parser.add_argument("--text", action="store_true", help="add a text column of twelve words")
    parser.add_argument("--override", action="append", default=[], help="such as model=gated")
    options = parser.parse_args()
    default_rows = [10_000, 10**6] if options.command == "train" else [1000, 10**6, 10**7]
    print_header(["Case"], ["Rows", "File (MB)", "Elapsed (s)", "CPU (s)", "Peak memory (MB)"])
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        if options.command == "predict":
            write_pu_table(5000, directory, options.text)
            measure_pu_training(options.override, directory)
        for row_count in options.rows or default_rows:
            for case, usage in measure_cases(options, row_count, directory).items():
                size = f"{(directory / 'in.csv').stat().st_size / 1e6:,.0f}"
                times = f"{usage.elapsed_seconds:.1f}", f"{usage.cpu_seconds:.1f}"
                print_row(case, f"{row_count:,}", size, *times, f"{usage.peak_bytes / 1e6:,.0f}")


if __name__ == "__main__":
    main()
