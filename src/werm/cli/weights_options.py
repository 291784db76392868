"""The options of `werm weights` that describe a population. Importing this loads no library."""

import argparse
from pathlib import Path

WEIGHTS_EPILOG = """\
examples:
  werm weights survey.csv --by region sex --target margins.csv -o weighted.csv
  werm weights survey.csv --target-sample census-rows.csv --estimate income -o weighted.csv
  werm weights patients.csv --time days --event died --horizon 365 -o weighted.csv

TARGET has fractions, percentages or counts. It is a file of margins, as on the left, or a joint
table with the --by columns, as on the right:
  variable,level,share        region,sex,share
  region,North,25%            North,F,13%
  region,South,75%            North,M,12%
  sex,F,51%                   South,F,38%
  sex,M,49%                   South,M,37%

In a file of margins, `age,mean,41.5` gives a mean, and `region:sex,North:F,13%` a joint margin.
"""


def add_population_options(parser: argparse.ArgumentParser) -> None:
    """Add the options that weight a sample to a population."""
    add = parser.add_argument_group("to match a population").add_argument
    columns: dict = {"nargs": "+", "action": "extend", "metavar": "COLUMN"}
    add("--by", **columns, help="the columns to weight on; by default, all margins of --target")
    add("--target", type=Path, metavar="TARGET", help="the margins or the joint table of --by")
    add(
        "--target-sample",
        type=Path,
        metavar="TARGET",
        help="rows of the population, in place of --target; --by defaults to the shared columns",
    )
    add("--base-weight", metavar="COLUMN", help="design weights to multiply in, also for censoring")
    add(
        "--bounds",
        nargs=2,
        type=float,
        metavar=("LOW", "HIGH"),
        help="limits on a weight's ratio to its base weight, whose mean is 1, such as 0.3 3",
    )
    add("--estimate", **columns, help="print these columns' weighted means, with standard errors")
    add("--group", metavar="COLUMN", help="the clusters that were sampled, for --estimate")
    add("--report", type=Path, metavar="OUT.html", help="write the balance table and its plots")
    add("--case-sensitive", choices=["true", "false"], help="whether CC and cc are two levels")
