"""Run the examples in the docs, and check the links and the generated reference pages.

A page's code blocks run in order in one directory, which starts with the tutorials' input files.

- A block introduced by "Save ... as `PATH`:" is written to PATH.
- A block introduced by "output file `PATH`:" must equal that file.
- A `text` block must appear in the output so far, apart from its digits.
- A `werm train` command that needs a download or an external service is only composed.
"""

import re
import shlex
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

import werm
from werm.cli import main
from werm.experiments.sweep import expand_sweep

ROOT = Path(__file__).parent.parent
DOCS = ROOT / "docs"
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted(DOCS.rglob("*.md"))]
BLOCK = re.compile(r"((?:.+\n)*)\n```(\w*)\n((?s:.*?))```")
DOWNLOADED_DATASETS = ("mnist", "cifar10", "imagenet", "tiny_imagenet", "folder")


def get_page_id(page):
    return page.relative_to(ROOT).as_posix()


def read_blocks(page):
    """Return each code block's preceding paragraph, language and code."""
    blocks = BLOCK.findall(page.read_text("utf-8"))
    return [(" ".join(paragraph.split()), language, code) for paragraph, language, code in blocks]


def read_prose(page):
    return re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)


def split_commands(script):
    """Return the words of each command, without leading environment variables."""
    lines = script.replace("\\\n", " ").splitlines()
    return [shlex.split(re.sub(r"^([A-Z_]+=\S+ )+", "", line), comments=True) for line in lines]


def mask_digits(text):
    return " ".join(re.sub(r"\w*\d[\w.,]*", "0", text).split())


def compose_configs(arguments):
    config_directory = None
    if arguments[:1] == ["--config-dir"]:
        config_directory, arguments = Path(arguments[1]), arguments[2:]
    overrides = [argument for argument in arguments if argument not in ("--cfg", "job")]
    return expand_sweep(overrides, config_directory).configs


def runs_offline(config):
    return not (
        config["dataset"]["name"].startswith(DOWNLOADED_DATASETS)
        or config["features"]["name"] == "text"
        or config["launcher"]["name"] == "slurm"
        or config["logger"].get("mode") == "auto"
    )


def check_command(words, *, execute):
    """Run a werm command if possible, and check that other commands name existing targets."""
    match words:
        case ["werm", "train", *arguments]:
            configs = compose_configs(arguments)
            assert configs
            if execute and ("--cfg" in arguments or all(map(runs_offline, configs))):
                assert main(words[1:]) == 0, shlex.join(words)
        case ["werm", *arguments] if execute:
            assert main(arguments) == 0, shlex.join(words)
        case ["make", *arguments]:
            subprocess.run(["make", "--dry-run", *arguments], cwd=ROOT, check=True)
        case ["python", script, *_]:
            assert (ROOT / script).is_file()


@pytest.fixture
def run_page(tmp_path, monkeypatch, capsys, write_plugin):
    """Return a function that runs a page's code blocks and returns their Python variables."""
    monkeypatch.chdir(tmp_path)
    for _, language, code in read_blocks(DOCS / "tutorials.md"):
        if language == "python" and "to_csv" in code:
            exec(code, {})

    def run(page):
        variables, output = {}, ""
        for paragraph, language, code in read_blocks(page):
            if match := re.search(r"[Ss]ave [\w ]+ as `(.+?)`:$", paragraph):
                if match[1].startswith("mine/"):
                    write_plugin({match[1].removeprefix("mine/"): code})
                else:
                    Path(match[1]).write_text(code, "utf-8")
            elif match := re.search(r"output file `(.+?)`:$", paragraph):
                assert Path(match[1]).read_text("utf-8") == code
            elif language == "python":
                if "/RUN/" in code:
                    configs = Path("outputs/train/runs").glob("*/config.yaml")
                    run_id = next(p.parent.name for p in configs if "name: mlp" in p.read_text())
                    code = code.replace("/RUN/", f"/{run_id}/")
                exec(code, variables)
            elif language == "sh":
                for words in split_commands(code):
                    check_command(words, execute=True)
            else:
                assert language == "text", f"This block is not tested:\n{code}"
                output += capsys.readouterr().out
                for expected in code.split("\n\n"):
                    assert mask_digits(expected) in mask_digits(output)
        return variables

    return run


def read_test_error(output_directory):
    return pd.read_csv(f"{output_directory}/results.csv").test_error.item()


def check_tutorial_results(variables):
    assert pd.read_csv("scored.csv").probability.mean() == pytest.approx(0.03, abs=0.01)
    assert set(pd.read_csv("cyclists.csv").prediction) == {"yes", "no"}
    assert variables["population_rate"] < variables["survey_rate"] - 0.1


def check_extension_results(variables):
    """The estimator has its own tests in experiments/test_extension_example.py."""
    assert read_test_error("outputs/moons") < 0.05
    assert read_test_error("outputs/labelling") < 0.2
    assert read_test_error("outputs/residual") < 0.1


def check_classifier_results(variables):
    assert variables["model"].estimates_["error"].high < 0.2
    assert variables["search"].best_score_ > 0.7


def check_readme_results(variables):
    assert variables["weights"].mean() == pytest.approx(1)
    assert variables["model"].weight.grad.any()


RESULT_CHECKS = {
    "README.md": check_readme_results,
    "docs/tutorials.md": check_tutorial_results,
    "docs/extending.md": check_extension_results,
    "docs/scikit-learn.md": check_classifier_results,
}


@pytest.mark.slow
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if page.parent.name != "reference" and read_blocks(page)],
    ids=get_page_id,
)
def test_examples_run(page, run_page):
    assert len(read_blocks(page)) == page.read_text("utf-8").count("```") // 2
    variables = run_page(page)
    if check_results := RESULT_CHECKS.get(get_page_id(page)):
        check_results(variables)


@pytest.mark.slow
def test_inline_benchmark_commands_are_valid():
    pattern = r"`((?:werm train \w+=|make |python )[^`]*)`"
    commands = re.findall(pattern, read_prose(DOCS / "benchmarks.md"))
    assert commands
    for command in commands:
        check_command(shlex.split(command), execute=False)


@pytest.mark.slow
def test_reference_pages_are_current(tmp_path):
    script = "scripts/generate_reference.py"
    subprocess.run([sys.executable, ROOT / script, tmp_path], check=True)
    for page in (DOCS / "reference").iterdir():
        expected = (tmp_path / page.name).read_text("utf-8")
        assert page.read_text("utf-8") == expected, f"Run: python {script}"


def test_api_reference_covers_all_public_names():
    text = (DOCS / "reference/api.md").read_text("utf-8")
    assert set(werm.__all__) <= set(re.findall(r"^### `werm\.(\w+)", text, re.MULTILINE))


def list_anchors(page):
    headings = re.findall(r"^#+ (.*)", read_prose(page), re.MULTILINE)
    return [re.sub(r"[^\w\- ]", "", heading.lower()).replace(" ", "-") for heading in headings]


def list_links(page):
    """Return the target path and the anchor of each relative link."""
    prose = re.sub(r"`[^`]*`", "", read_prose(page))
    links = re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose)
    return [((page.parent / path).resolve() if path else page, anchor) for path, anchor in links]


@pytest.mark.parametrize("page", PAGES, ids=get_page_id)
def test_links_and_anchors_exist(page):
    broken = [
        (path, anchor)
        for path, anchor in list_links(page)
        if not path.exists() or (anchor and anchor not in list_anchors(path))
    ]
    assert not broken


def test_every_page_and_image_is_linked():
    linked = {path for page in PAGES for path, _ in list_links(page) if path != page}
    assert not {path.resolve() for path in DOCS.rglob("*.*")} - linked
