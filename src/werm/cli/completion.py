"""Tab completion, with the commands of Hydra's: `-sc install=SHELL` prints a shell script.

The script calls `werm train -sc query=SHELL` with the line up to the cursor in COMP_LINE. That
prints the candidates for the last word, one per line.
"""

import os
import re
import shlex
from argparse import ArgumentParser
from collections.abc import Iterable
from contextlib import suppress
from itertools import pairwise
from pathlib import Path

from werm.errors import WermError

# Without candidates, each shell completes file names.
_INSTALL_SCRIPTS = {
    # Bash replaces only $2, which is the part of the word after any = or :.
    "bash": """\
_werm_complete() {
    local line=${COMP_LINE:0:COMP_POINT}
    local word=${line##* }
    COMPREPLY=($(COMP_LINE=$line "$1" train -sc query=bash 2>/dev/null))
    COMPREPLY=("${COMPREPLY[@]#"${word%"$2"}"}")
    if [[ ${#COMPREPLY[@]} == 1 && $COMPREPLY != *[=.] ]]; then COMPREPLY[0]+=' '; fi
}
complete -o nospace -o default -F _werm_complete werm""",
    "zsh": """\
_werm_complete() {
    local -a items
    items=(${(f)"$(COMP_LINE="${words[1,CURRENT-1]} $PREFIX" $words[1] train -sc query=zsh 2>/dev/null)"})
    compadd -S '' -- ${(M)items:#*[=.]}
    compadd -- ${items:#*[=.]}
    (( $#items )) || { compset -P '*='; _files }
}
compdef _werm_complete werm""",  # noqa: E501
    "fish": """\
complete -c werm -a '(env COMP_LINE=(commandline -cp) werm train -sc query=fish 2>/dev/null)'""",
}
_UNINSTALL_SCRIPTS = {
    "bash": "complete -r werm",
    "zsh": "compdef -d werm",
    "fish": "complete -e -c werm",
}


def run_completion(request: str, parsers: dict[str, ArgumentParser]) -> int:
    """Answer `install=SHELL`, `uninstall=SHELL` or `query=SHELL`, and return the exit status."""
    action, _, shell = request.partition("=")
    if action not in ("install", "uninstall", "query") or shell not in _INSTALL_SCRIPTS:
        raise WermError(
            f"--shell-completion is {request!r}. Give install=SHELL or uninstall=SHELL, where "
            "SHELL is bash, zsh or fish."
        )
    if action == "query":
        for candidate in list_completions(os.environ.get("COMP_LINE", ""), parsers):
            print(candidate)
    else:
        print((_INSTALL_SCRIPTS if action == "install" else _UNINSTALL_SCRIPTS)[shell])
    return 0


def list_completions(line: str, parsers: dict[str, ArgumentParser]) -> list[str]:
    """Return the completions of the last word of `line`, which starts with the program's name.

    Args:
        line: the command line up to the cursor.
        parsers: the subcommands' parsers, by name.
    """
    head, _, word = line.rpartition(" ")
    try:
        words = shlex.split(head)[1:]
    except ValueError:  # The cursor is within quotes.
        return []
    candidates: Iterable[str] = []
    if not words:
        candidates = parsers
    elif word.startswith("-") and words[0] in parsers:
        candidates = re.findall(
            r"^  (?:-\w+.*?, )?(--[\w-]+)", _format_help(parsers[words[0]]), re.M
        )
    elif words[0] == "train" and words[-1] in ("-c", "--cfg"):
        candidates = ["job"]
    elif words[0] == "train" and words[-1] not in ("-cd", "--config-dir"):
        candidates = _list_overrides(words[1:], word)
    return sorted({candidate for candidate in candidates if candidate.startswith(word)})


def _format_help(parser: ArgumentParser) -> str:
    """Return the help without the terminal's colour codes."""
    return re.sub(r"\x1b\[[\d;]*m", "", parser.format_help())


def _list_overrides(words: list[str], word: str) -> list[str]:
    """Return a group's options after `=`, and otherwise the keys of the command's configs."""
    # Imported here, so that completing a subcommand or an option does not load Hydra.
    from werm.experiments import sweep

    directories = [value for name, value in pairwise(words) if name in ("-cd", "--config-dir")]
    directories += [each.partition("=")[2] for each in words if each.startswith("--config-dir=")]
    config_dir = Path(directories[-1]).expanduser() if directories else None
    key, equals, values = word.partition("=")
    with sweep.open_config_loader(config_dir) as loader:
        groups = sweep.list_config_groups(loader)
        if equals:
            prefix = word.removesuffix(values.rpartition(",")[2])
            options = loader.get_group_options(key) if key in groups else []
            return [prefix + option for option in options]
    if "." not in word:
        return [f"{name}=" for name in (*groups, "seed", "data_dir", "output_dir")] + [
            f"{group}." for group in groups - {"experiment"}
        ]
    selections = [each for each in words if each.partition("=")[0] in groups and "=" in each]
    with suppress(WermError):
        configs = sweep.expand_sweep(["experiment=null", *selections, "seed=0"], config_dir).configs
        keys = {key for config in configs for key in sweep.iterate_keys(config)}
        return [f"{key}=" for key in keys if not key.endswith("._target_")]
    return []
