"""Shared by the benchmarks: clocks, timed subprocesses, common options and Markdown tables."""

import argparse
import pickle
import resource
import subprocess
import sys
import time
from collections.abc import Collection, Iterable
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

WERM_COMMAND = (sys.executable, "-m", "werm")
BENCHMARK_DIRECTORY = Path(__file__).parent
REPOSITORY = BENCHMARK_DIRECTORY.parent.parent

_PEER_PYTHON = REPOSITORY / ".venv-peers/bin/python"
# A child inherits its parent's peak memory, so a small intermediate process starts the command.
_MEASURING_PROGRAM = """
import resource, subprocess, sys, time
start = time.perf_counter()
status = subprocess.call(sys.argv[1:])
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss, end="")
sys.exit(status)
"""

# By the value of `cpu_time`.
_clock_offsets = {False: 0.0, True: 0.0}


class CommandUsage(NamedTuple):
    elapsed_seconds: float
    cpu_seconds: float
    peak_bytes: float
    stdout: str


def measure_command(*command: object, directory: Path | None = None) -> CommandUsage:
    """Run a command in a new process, in `directory`. Exit if it fails."""
    arguments = [str(argument) for argument in command]
    wrapped = [sys.executable, "-S", "-c", _MEASURING_PROGRAM, *arguments]
    result = subprocess.run(wrapped, cwd=directory, capture_output=True, text=True)
    if result.returncode:
        sys.exit(f"{' '.join(arguments)} failed.\n{result.stderr}")
    stdout, _, measurements = result.stdout.rpartition("\n")
    elapsed_seconds, cpu_seconds, peak_kibibytes = map(float, measurements.split())
    return CommandUsage(elapsed_seconds, cpu_seconds, peak_kibibytes * 1024, stdout)


def read_clock(cpu_time: bool) -> float:
    """Return elapsed seconds, or the CPU seconds of this process and its finished children."""
    if not cpu_time:
        return time.perf_counter() + _clock_offsets[False]
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime + _clock_offsets[True]


def call_peer(name: str, *arguments: Any) -> Any:
    """Call a function of `isolated_peers.py` in its own environment.

    `read_clock` advances by the function's time alone, without start-up and data transfer.
    """
    start_times = {cpu_time: read_clock(cpu_time) for cpu_time in (False, True)}
    server = _start_peer_server()
    pickle.dump((name, arguments), server.stdin)
    server.stdin.flush()
    result, elapsed_seconds, cpu_seconds = pickle.load(server.stdout)
    for cpu_time, seconds in ((False, elapsed_seconds), (True, cpu_seconds)):
        _clock_offsets[cpu_time] += start_times[cpu_time] + seconds - read_clock(cpu_time)
    return result


@cache
def _start_peer_server() -> Any:
    if not _PEER_PYTHON.exists():
        sys.exit(f"{_PEER_PYTHON} is missing. Create the peers' environment with `make peers`.")
    command = [_PEER_PYTHON, BENCHMARK_DIRECTORY / "isolated_peers.py"]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def create_parser(description: str | None) -> argparse.ArgumentParser:
    """Create a parser whose help keeps the line breaks of `description`."""
    formatter = argparse.RawDescriptionHelpFormatter
    return argparse.ArgumentParser(description=description, formatter_class=formatter)


def add_case_arguments(parser: argparse.ArgumentParser, cases: Collection[str]) -> None:
    """Add the names of the `cases` to run, `--cpu-time` and `--no-peers`."""
    parser.add_argument("cases", nargs="*", choices=cases, default=list(cases))
    cpu_time_help = "report CPU time, for a busy machine; set OMP_NUM_THREADS=1 too"
    parser.add_argument("--cpu-time", action="store_true", help=cpu_time_help)
    parser.add_argument("--no-peers", action="store_true", help="time only werm")


def format_number(value: float) -> str:
    """Format with two or three significant digits."""
    return f"{value:,.0f}" if value >= 99.5 else f"{value:.1f}" if value >= 1 else f"{value:#.2g}"


def format_duration(seconds: float) -> str:
    return f"{format_number(seconds)} s" if seconds >= 1 else f"{format_number(1000 * seconds)} ms"


# Rows are printed one at a time, because a benchmark can take minutes to compute the next.
def format_header(text_columns: Iterable[str], number_columns: Iterable[str]) -> str:
    """Format a Markdown table's header. The right-aligned `number_columns` come last."""
    rules = dict.fromkeys(text_columns, "---") | dict.fromkeys(number_columns, "--:")
    return f"{format_row(*rules)}\n|{'|'.join(rules.values())}|"


def format_row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def print_header(text_columns: Iterable[str], number_columns: Iterable[str]) -> None:
    print(format_header(text_columns, number_columns))


def print_row(*cells: object) -> None:
    print(format_row(*cells), flush=True)
