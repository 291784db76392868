"""Time each feature through its Python or command-line interface, and its peers.

Each case runs on a small and a large input. Growth is werm's time on the large input, divided by
its time on a tenth of that. cases/__init__.py explains how to add a case.
"""

import statistics
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cases import Case, load_cases
from timing import (
    add_case_arguments,
    create_parser,
    format_duration,
    format_number,
    print_header,
    print_row,
    read_clock,
)

# A call is repeated until either limit is reached.
_MAX_SECONDS, _MAX_REPEATS = 2, 1000


def time_call(call: Callable[[], Any], cpu_time: bool) -> tuple[float, Any]:
    """Return the median seconds of `call`, and its last result."""
    times: list[float] = []
    while sum(times) < _MAX_SECONDS and len(times) < _MAX_REPEATS:
        start_time = read_clock(cpu_time)
        result = call()
        times.append(read_clock(cpu_time) - start_time)
    return statistics.median(times), result


def measure_case(
    case: Case, size: int, cpu_time: bool, with_peers: bool
) -> dict[str, tuple[float, str]]:
    """Return each implementation's seconds, and its formatted error if the case defines one."""
    with tempfile.TemporaryDirectory() as directory:
        calls, measurements = case.prepare(size, Path(directory)), {}
        compute_error = calls.pop("error", None)
        for name in calls if with_peers else ["werm"]:
            if case.warm_up and size == case.sizes[0]:
                calls[name]()
            seconds, result = time_call(calls[name], cpu_time)
            error = f", error {compute_error(result):.2g}" if compute_error else ""
            measurements[name] = seconds, error
        return measurements


def main() -> None:
    parser, cases = create_parser(__doc__), load_cases()
    add_case_arguments(parser, cases)
    options = parser.parse_intermixed_args()
    warnings.simplefilter("ignore")
    print_header(["Feature", "Input", "`werm`", "Peers (relative to `werm`)"], ["Growth"])
    for case in (cases[name] for name in options.cases):
        for size in case.sizes:
            measurements = measure_case(case, size, options.cpu_time, not options.no_peers)
            werm_seconds, werm_error = measurements.pop("werm")
            peers = "; ".join(
                f"{name} {format_duration(seconds)} ({format_number(seconds / werm_seconds)})"
                + error
                for name, (seconds, error) in measurements.items()
            )
            title, growth = case.title, ""
            if size != case.sizes[0]:
                tenth_seconds, _ = measure_case(case, size // 10, options.cpu_time, False)["werm"]
                title, growth = "", format_number(werm_seconds / tenth_seconds)
            description = case.input_format.format(size)
            if size == 1:
                description = description.replace("1 rows", "1 row")
            print_row(title, description, format_duration(werm_seconds) + werm_error, peers, growth)


if __name__ == "__main__":
    main()
