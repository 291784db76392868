"""Parse the command line, run a subcommand and turn its errors into exit statuses.

Subcommands are imported only when they run, so that `--help` loads no library.
"""

import argparse
import logging
import signal
import sys
from collections.abc import Sequence
from pathlib import Path

from werm.cli.weights_options import WEIGHTS_EPILOG, add_population_options
from werm.errors import WermError
from werm.utils.logs import configure_logging
from werm.utils.process import configure_process, preload_module
from werm.utils.resources import OUT_OF_MEMORY_HINT
from werm.utils.signals import raise_on_sigterm

logger = logging.getLogger(__name__)

_BAD_INPUT_STATUS = 2
_BROKEN_PIPE_STATUS = 141

_TABLE_HELP = "a CSV, TSV, Parquet, Excel or JSON Lines table"
_OUTPUT_HELP = "the file to write: .csv, .tsv, .txt or .parquet"

_CONFIG_NAME_HINT = "Save the config as DIR/experiment/NAME.yaml, and use -cd DIR experiment=NAME."
_HYDRA_OPTION_HINTS = {
    "--config-name": _CONFIG_NAME_HINT,
    "-cn": _CONFIG_NAME_HINT,
    "--config-path": "Use --config-dir.",
    "-cp": "Use --config-dir.",
    "--hydra-help": "Use --help.",
    "--run": "Omit it.",
    "-r": "Omit it.",
    "--experimental-rerun": "Delete the run's run.json, and repeat its command.",
}

_TRAIN_EPILOG = """\
examples:
  werm train                                    the demo, on embedded data
  werm train dataset=table dataset.path=orders.csv dataset.label=fraud estimator.prior=0.03
  werm train experiment=pu_mnist estimator=nnpu seed=0
  werm train dataset=mnist bias=power_law bias.gamma=0.4,0.8 estimator=uniform,class seed='range(5)'
  werm train dataset=digits validation=folds fit.lr='tag(log,interval(1e-4,1e-1))' search.trials=10

groups:
{groups}

other keys: seed, data_dir, output_dir, and a group's settings, such as bias.gamma, estimator.prior,
fit.epochs or fit.steps. --cfg job shows them all.
"""

_PREDICT_EPILOG = """\
examples:
  werm predict outputs/train new-orders.csv -o scored.csv
  werm predict outputs/train new-orders.csv -o explained.csv --reasons
  werm predict outputs/train/runs/9a06323400939a44 photos -o photos.csv

With two classes, probability is that of the positive class. With more, it is that of the predicted
class. If the run's loss gives no probabilities, or its prior is unknown, the column is named score.
"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run the `werm` command.

    Args:
        arguments: the command line without the program's name. The default is `sys.argv[1:]`.

    Returns:
        The exit status: 0 on success, 1 if a run failed, 2 for bad input, 128 + n after signal n.
    """
    options = _parse_arguments(arguments)
    configure_process()
    configure_logging()
    can_resume = options.command in ("train", "reproduce")
    resume_hint = " Run the same command to resume." if can_resume else ""
    try:
        return _run_command(options)
    except WermError as error:
        logger.error("%s", error)
    except MemoryError:
        logger.error("out of memory. %s", OUT_OF_MEMORY_HINT)
    except BrokenPipeError:
        return _BROKEN_PIPE_STATUS
    except OSError as error:
        purpose = "to resume" if can_resume else "again"
        logger.error("%s. Fix the cause, and run the same command %s.", error, purpose)
    except KeyboardInterrupt as interrupt:
        logger.error("stopped.%s", resume_hint)
        return 128 + getattr(interrupt, "signal_number", signal.SIGINT)
    return _BAD_INPUT_STATUS


def _run_command(options: argparse.Namespace) -> int:
    if (config_dir := vars(options).get("config_dir")) and not config_dir.is_dir():
        raise WermError(f"--config-dir {config_dir} is not a directory.")
    if options.command == "weights":
        raise_on_sigterm()
        preload_module("werm.cli.weights")
        if options.time:
            preload_module("werm.stats.censoring")
        from werm.cli.weights import run_weights

        return run_weights(options)
    if options.command == "predict":
        raise_on_sigterm()
        preload_module("werm.cli.predict")
        from werm.cli.predict import run_predict

        return run_predict(options)

    if options.command == "train" and options.shell_completion:
        from werm.cli.completion import run_completion

        return run_completion(options.shell_completion, _build_parsers()[1])
    if options.command == "train" and (options.cfg or options.info):
        from werm.cli.config_info import run_config_info

        return run_config_info(options)

    from werm.cli import train

    if options.command == "report":
        return train.run_report(options.output_dir)
    if options.command == "reproduce":
        return train.run_reproduce(options.overrides, options.imagenet)
    return train.run_train(options.overrides, options.config_dir, options.multirun)


def _parse_arguments(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = build_parser()
    # Overrides can appear on both sides of an option, which `parse_args` does not allow.
    options, remaining = parser.parse_known_args(arguments)
    if options.command == "train":
        # `-cn` would otherwise be read as `-c n`.
        for word in sys.argv[1:] if arguments is None else arguments:
            if hint := _HYDRA_OPTION_HINTS.get(name := word.partition("=")[0]):
                parser.error(f"Hydra's {name} is not supported. {hint}")
        if options.resolve and not (options.cfg or options.info):
            parser.error("--resolve needs --cfg job or --info")
        if options.package and not options.cfg:
            parser.error("--package needs --cfg job")
    if remaining:
        if "overrides" not in options or any(word.startswith("-") for word in remaining):
            parser.error(f"unrecognized arguments: {' '.join(remaining)}")
        options.overrides += remaining
    return options


def build_parser() -> argparse.ArgumentParser:
    """Return the parser of the `werm` command and its subcommands."""
    return _build_parsers()[0]


def _build_parsers() -> tuple[argparse.ArgumentParser, dict[str, argparse.ArgumentParser]]:
    """Return the command's parser, and each subcommand's by name."""
    parser = argparse.ArgumentParser(
        prog="werm",
        description="Train classifiers on biased or weakly labelled data by rewriting the risk.",
    )
    commands = parser.add_subparsers(dest="command", required=True)

    train = commands.add_parser(
        "train",
        help="train a run or a sweep, and report on it",
        description="Train a run or a sweep. Finished runs are skipped, and interrupted runs "
        "resume.",
        epilog=_TRAIN_EPILOG.format(groups=_format_config_groups()),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    _add_train_options(train)

    report = commands.add_parser(
        "report",
        help="rebuild tables, plots and report.html",
        description="Rebuild results.csv, the tables, the plots and report.html from stored runs.",
    )
    report.add_argument("output_dir", type=Path, metavar="DIR", help="a sweep's output_dir")

    reproduce = commands.add_parser(
        "reproduce",
        help="run the two papers' experiments",
        description="Run the experiments of Kiryo et al. 2017 and Vogel et al. 2020, which need a "
        "GPU at full size. Those whose data is unavailable are listed as not run.",
    )
    reproduce.add_argument(
        "overrides", nargs="*", metavar="key=value", help="overrides for every experiment"
    )
    reproduce.add_argument("--imagenet", metavar="PATH", help="the path of ImageNet, in any layout")

    predict = commands.add_parser(
        "predict",
        help="apply a trained run to a table or a directory of images",
        description="Add the columns prediction and probability to a table or a list of images.",
        epilog=_PREDICT_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    _add_predict_options(predict)

    weights = commands.add_parser(
        "weights",
        help="add a column of weights to a table, for a population or for censoring",
        description="Add a column of weights to a table, for use as any learner's sample_weight.",
        epilog=WEIGHTS_EPILOG,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    _add_weights_options(weights)
    return parser, commands.choices


def _add_train_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("overrides", nargs="*", metavar="key=value", help="config overrides, in Hydra's grammar")
    add("-m", "--multirun", action="store_true", help="optional: a list of values always sweeps")
    add("-cd", "--config-dir", type=Path, help="a directory of custom configs")
    add("--resolve", action="store_true", help="optional: a printed config is always resolved")
    add("-p", "--package", metavar="KEY", help="with --cfg job, print only this group or key")
    add = parser.add_mutually_exclusive_group().add_argument
    add("-c", "--cfg", metavar="job", help="print the config without training")
    add(
        "-i",
        "--info",
        nargs="?",
        const="all",
        metavar="SECTION",
        help="print how the config is composed: searchpath, defaults-tree, defaults, config or all",
    )
    add(
        "-sc",
        "--shell-completion",
        metavar="install=SHELL",
        help="print the script that enables tab completion in bash, zsh or fish",
    )


def _add_predict_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("run", type=Path, metavar="RUN_DIR", help="an output_dir, or a directory in its runs/")
    add("input", type=Path, metavar="INPUT", help=f"{_TABLE_HELP}, or a directory of images")
    add("-o", "--output", type=Path, required=True, metavar="OUT", help=_OUTPUT_HELP)
    add("-cd", "--config-dir", type=Path, help="the directory of custom configs that the run used")
    add("--device", default="auto", help="auto (default), cpu, cuda, cuda:INDEX or mps")
    add("--reasons", action="store_true", help="add each row's three main reasons; much slower")
    _add_read_options(parser, {"--": "INPUT"})


def _add_weights_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("input", type=Path, metavar="INPUT", help=_TABLE_HELP)
    add("-o", "--output", type=Path, required=True, metavar="OUT", help=_OUTPUT_HELP)
    add("--name", default="weight", metavar="COLUMN", help="the new column (default: weight)")

    add_population_options(parser)

    add = parser.add_argument_group("to correct for right censoring").add_argument
    add("--time", metavar="COLUMN", help="the follow-up time of each row")
    add("--event", metavar="COLUMN", help="whether follow-up ended in the event: 1/0, yes/no, ...")
    add("--horizon", type=float, metavar="T", help="a row followed until T counts as uncensored")
    _add_read_options(parser, {"--": "INPUT", "--target-": "TARGET"})


def _add_read_options(parser: argparse.ArgumentParser, files_by_prefix: dict[str, str]) -> None:
    add = parser.add_argument_group("to read an ambiguous file").add_argument
    for prefix, file in files_by_prefix.items():
        add(f"{prefix}encoding", metavar="NAME", help=f"the encoding of {file}, such as cp1250")
        add(f"{prefix}decimal", choices=["point", "comma"], help=f"the decimal mark of {file}")


def _format_config_groups() -> str:
    """Return a line for each packaged config group, with its options."""
    from importlib.resources import files

    lines = []
    for group in sorted(files("werm.configs").iterdir(), key=lambda path: path.name):
        names = sorted(path.name for path in group.iterdir()) if group.is_dir() else []
        if options := [name.removesuffix(".yaml") for name in names if name.endswith(".yaml")]:
            lines.append(f"  {group.name:<12} {', '.join(options)}")
    return "\n".join(lines)
