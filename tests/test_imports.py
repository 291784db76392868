"""The layering of the packages, and the libraries that each entry point loads."""

import ast
import gc
import re
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

from werm.utils.process import preload_module

ROOT = Path(__file__).parent.parent
SOURCE = ROOT / "src"


@pytest.fixture(scope="module")
def syntax_trees():
    """{module name: syntax tree} for the whole package."""
    trees = {}
    for path in SOURCE.glob("werm/**/*.py"):
        name = ".".join(path.relative_to(SOURCE).with_suffix("").parts)
        trees[name.removesuffix(".__init__")] = ast.parse(path.read_bytes())
    return trees


def list_imported_names(nodes):
    """Return the dotted names that import statements may refer to as modules."""
    names = set()
    for node in nodes:
        if isinstance(node, ast.Import):
            names |= {alias.name for alias in node.names}
        elif isinstance(node, ast.ImportFrom):
            names |= {node.module, *(f"{node.module}.{alias.name}" for alias in node.names)}
    return names


@pytest.mark.slow
def test_packages_import_only_from_earlier_layers(syntax_trees):
    page = (ROOT / "docs/extending.md").read_text("utf-8")
    layers = [f"werm.{name}" for name in re.findall(r"^\| `(\w+)/` \|", page, re.MULTILINE)]
    assert set(layers) == {f"werm.{path.parent.name}" for path in SOURCE.glob("werm/*/__init__.py")}

    def get_layer_index(name):
        package = ".".join(name.split(".")[:2])
        return layers.index(package) if package in layers else -1

    violations = [
        (module, name)
        for module, tree in syntax_trees.items()
        for name in list_imported_names(ast.walk(tree)) & syntax_trees.keys()
        if 0 <= get_layer_index(module) < get_layer_index(name)
    ]
    assert violations == []


@pytest.mark.slow
def test_module_level_imports_have_no_cycle(syntax_trees):
    graph = {
        module: list_imported_names(tree.body) & syntax_trees.keys() - {module}
        for module, tree in syntax_trees.items()
    }
    assert set(TopologicalSorter(graph).static_order()) == syntax_trees.keys()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("code", "excluded"),
    [
        ("import werm.cli, werm.migrations", {"numpy"}),
        ("werm.class_weights([0], {0: 1}); werm.censoring_weights([1], [1])", {"torch", "sklearn"}),
        ("werm.estimate_prior; werm.pu_smi", {"torch"}),
        ("import werm.report.build, werm.report.console, werm.report.page", {"torch"}),
        ("import werm.cli.predict", set()),
        ("werm.load_model", {"skops"}),
    ],
)
def test_entry_point_loads_no_unneeded_library(code, excluded):
    command = [sys.executable, "-c", f"import sys, werm; {code}; print(*sys.modules)"]
    loaded = subprocess.check_output(command, text=True).split()
    assert not {"hydra", "pytorch_lightning", *excluded}.intersection(loaded)


def test_failed_preload_enables_garbage_collection():
    with pytest.raises(ImportError):
        preload_module("werm.nothing")
    assert gc.isenabled()


@pytest.mark.slow
def test_training_freezes_library_objects(run_train):
    assert run_train("dataset=digits fit.steps=1").status == 0
    assert not any(tracked is vars(re) for tracked in gc.get_objects())
