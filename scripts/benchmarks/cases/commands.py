"""Whole commands, each in a new process."""

import itertools
import sys
from functools import partial

from table_commands import measure_training, measure_weights, write_tables
from timing import WERM_COMMAND, measure_command

from cases import register_case

register_command = partial(register_case, warm_up=False)

# With runs of one step, all the time is overhead.
_SWEEP = "bias=power_law bias.gamma=0.6,0.7,0.8,0.9,1 estimator=uniform,class fit.steps=1"
_PANDAS_PROGRAM = """
import pandas as pd
table = pd.read_csv("in.csv")
shares = pd.read_csv("shares.csv", index_col="region").share
table["weight"] = table.region.map(shares / shares.sum() / table.region.value_counts(True))
table.to_csv("pandas.csv", index=False)
"""


def run_sweep(run_count, directory):
    overrides = *_SWEEP.split(), f"seed=range({run_count // 10})", f"output_dir={directory}"
    return measure_command(*WERM_COMMAND, "train", *overrides)


@register_command("`werm --help`", "", 0)
def prepare_usage(_, directory):
    return {"werm": lambda: measure_command(*WERM_COMMAND, "--help")}


@register_command("`werm weights --by`", "{:,} rows", 1000, 2_000_000)
def prepare_weights_command(row_count, directory):
    write_tables(row_count, directory)
    pandas_command = sys.executable, "-c", _PANDAS_PROGRAM
    return {
        "werm": lambda: measure_weights("strata", directory),
        "pandas": lambda: measure_command(*pandas_command, directory=directory),
    }


@register_command("`werm train`, with its report", "{:,} runs of one step", 10, 1000)
def prepare_train(run_count, directory):
    output_directories = (directory / str(number) for number in itertools.count())
    return {"werm": lambda: run_sweep(run_count, next(output_directories))}


@register_command("the same, when all are finished", "{:,} runs", 1000)
def prepare_train_again(run_count, directory):
    run_sweep(run_count, directory)
    return {"werm": lambda: run_sweep(run_count, directory)}


@register_command("`werm report`", "{:,} runs", 10, 1000)
def prepare_report(run_count, directory):
    run_sweep(run_count, directory)
    return {"werm": lambda: measure_command(*WERM_COMMAND, "report", directory)}


@register_command("`werm train dataset=table`", "{:,} rows", 1000, 1_000_000)
def prepare_train_table(row_count, directory):
    write_tables(row_count, directory)
    seeds = itertools.count()
    return {"werm": lambda: measure_training(directory, next(seeds))}
