"""`werm weights`: copy a table, and add a column of weights for a population or for censoring.

Modules that load pandas or Matplotlib are imported on demand, since either would double the time
that `--target` takes.
"""

import logging
from argparse import Namespace

import numpy as np

from werm.data.tables.csv_injection import is_formula
from werm.data.tables.margins import Weighting, read_base_weights, read_margins
from werm.data.tables.reader import open_table
from werm.data.tables.table import Table
from werm.data.tables.targets import reject_total_row
from werm.data.tables.writer import find_unused_name, validate_output_path, write_table
from werm.errors import WermError
from werm.preprocessing.cell_source import ReadOptions
from werm.stats.balance import Balance, format_text_table, measure_balance
from werm.stats.raking import fit_calibration, parse_base_weight, parse_bounds
from werm.stats.weights import effective_sample_size
from werm.utils.io import write_atomic
from werm.utils.logs import log_warnings

logger = logging.getLogger(__name__)

_POPULATION_OPTIONS = {
    *("by", "base_weight", "bounds", "estimate", "group", "report"),
    *("target_encoding", "target_decimal", "case_sensitive"),
}
# Each weighting method's required options, and its other options.
_METHOD_OPTIONS = (
    ({"target"}, _POPULATION_OPTIONS),
    ({"target_sample"}, _POPULATION_OPTIONS),
    ({"time", "event"}, {"horizon", "base_weight"}),
)
_ESTIMATE_HEADER = ["Estimate", "Level", "Weighted", "Std. error", "95% interval", "Rows"]


def run_weights(options: Namespace) -> int:
    """Run the subcommand with the parsed command line, and return the exit status."""
    _validate_options(options)
    is_censored = options.time is not None
    columns = [options.time, options.event] if is_censored else options.by or []
    other_columns = [name for name in (options.base_weight, options.group) if name is not None]
    case_sensitive = None if options.case_sensitive is None else options.case_sensitive == "true"
    read_options = ReadOptions(options.encoding, options.decimal, case_sensitive=case_sensitive)
    required_columns = [*columns, *other_columns, *(options.estimate or [])]
    with open_table(options.input, required_columns, read_options, bool(required_columns)) as table:
        log_warnings(table.notes)
        _validate_column_name(table, options.name)
        if len(set(map(table.get_column_index, columns))) < len(columns):
            raise WermError(f"{' and '.join(columns)} name one column twice. Give different ones.")
        base_weight = read_base_weights(table, options.base_weight) if options.base_weight else None
        estimates: list[list[str]]
        if is_censored:
            weights = _compute_censoring_weights(table, options, base_weight)
            balance, estimates = None, []
        else:
            weights, balance, estimates = _weight_to_population(table, options, base_weight)
        write_table(table, {options.name: weights}, options.output)
    if balance and options.report:
        _write_report(options, balance, estimates)
    _print_summary(weights, balance, estimates)
    print(f"Written to {options.output}" + f" and {options.report}" * bool(options.report))
    return 0


def _validate_options(options: Namespace) -> None:
    given = {name for name, value in vars(options).items() if value is not None}
    given &= {name for required, other in _METHOD_OPTIONS for name in required | other}
    if not any(required <= given <= required | other for required, other in _METHOD_OPTIONS):
        raise WermError(
            "Give either --target or --target-sample, to match a population, or --time and --event "
            "(and optionally --horizon), to correct for censoring. The options of these three "
            "cannot be combined."
        )
    if options.group and not options.estimate:
        raise WermError("--group changes only the standard errors. Add --estimate, or omit it.")
    parse_bounds(options.bounds)
    inputs = list(filter(None, [options.input, options.target, options.target_sample]))
    validate_output_path(options.output, inputs)
    if options.report:
        validate_output_path(options.report, inputs, suffixes=(".html", ".htm"))


def _print_summary(
    weights: np.ndarray, balance: Balance | None, estimates: list[list[str]]
) -> None:
    size = effective_sample_size(weights)
    print(f"Rows: {len(weights):,}")
    if zero_count := np.count_nonzero(weights == 0):
        print(f"Rows with weight 0: {zero_count:,}")
    print(f"Effective sample size: {size:,.1f} ({size / len(weights):.1%} of the rows)")
    print(f"Largest weight: {weights.max():,.3f}")
    if balance:
        print(*balance.format_lines(), "", sep="\n")
        log_warnings(filter(None, [balance.format_warning()]))
    if estimates:
        print(format_text_table(_ESTIMATE_HEADER, estimates), end="\n\n")


def _write_report(options: Namespace, balance: Balance, estimates: list[list[str]]) -> None:
    from werm.report import formatting
    from werm.report.balance import render_balance_page

    caption = "Weighted estimates. Their standard errors account for the calibration"
    caption += f" and for the clusters in {options.group}." if options.group else "."
    table = formatting.Table(_ESTIMATE_HEADER, estimates, range(2, len(_ESTIMATE_HEADER)), caption)
    title = f"{options.input.name}, weighted to {(options.target or options.target_sample).name}"
    write_atomic(options.report, render_balance_page(title, balance, [table] if estimates else []))


def _validate_column_name(table: Table, name: str) -> None:
    if not name.strip() or is_formula(name):
        raise WermError(
            f"--name is {name!r}, which is blank or would be a formula in a spreadsheet. Give "
            "another name."
        )
    if table.has_column(name):
        raise WermError(
            f"{table.path} already has a column {name!r}. Name the new one with --name, such as "
            f"--name={find_unused_name(table, name)}."
        )


def _weight_to_population(
    table: Table, options: Namespace, base_weight: np.ndarray | None
) -> tuple[np.ndarray, Balance, list[list[str]]]:
    """Return the weights, their balance, and the rows of the table of estimates."""
    read_options = ReadOptions(options.target_encoding, options.target_decimal, prefix="--target-")
    if options.target_sample:
        from werm.cli.weights_sample import weight_to_sample

        weighting = weight_to_sample(table, options, read_options, base_weight)
    else:
        notes: list[str] = []
        try:
            margins, others = read_margins(
                table, options.target, options.by or [], read_options, notes
            )
        finally:
            log_warnings(notes)
        weights = fit_calibration(margins, base_weight, options.bounds).weights
        weighting = Weighting(weights, margins, margins + others)
    estimates = []
    if options.estimate:
        from werm.cli.weights_estimates import build_estimate_rows

        estimates = build_estimate_rows(table, options.estimate, options.group, weighting)
    balance = measure_balance(weighting.compared, weighting.weights, base_weight)
    return weighting.weights, balance, estimates


def _compute_censoring_weights(
    table: Table, options: Namespace, base_weight: np.ndarray | None
) -> np.ndarray:
    from werm.stats.censoring import compute_censoring_weights, parse_follow_up

    times = table.read_numbers(options.time)
    if (is_negative := times < 0).any():
        message = "but a follow-up time must be at least 0. Correct or remove the row."
        raise table.build_cell_error(options.time, is_negative, message)
    # A total is the largest time, and the check costs a pass over the file.
    if times[-1] == times.max():
        reject_total_row(table)
    follow_up = parse_follow_up(times, _read_events(table, options.event), options.horizon)
    result = compute_censoring_weights(follow_up, row_weights=base_weight)
    if warning := result.format_tail_warning("--horizon"):
        logger.warning(warning)
    return result.weights * parse_base_weight(base_weight, len(times))


def _read_events(table: Table, name: str) -> np.ndarray:
    """Parse each distinct cell once, and report an invalid one with its line."""
    from werm.preprocessing.validation import read_flags

    cells, codes = table.read_categories(name)
    is_event = np.empty(len(cells), bool)
    for code, cell in enumerate(cells):
        try:
            is_event[code] = read_flags([cell], name)[0]
        except WermError as error:
            location = table.locate_row(int((codes == code).argmax()))
            raise WermError(f"{location}: {error}") from None
    is_blank = np.array([not cell.strip() for cell in cells])
    if is_blank.any() and (~is_event & ~is_blank).any():
        message = "but other rows mark censoring explicitly. Fill it in."
        raise table.build_cell_error(name, is_blank[codes], message)
    return is_event[codes]
