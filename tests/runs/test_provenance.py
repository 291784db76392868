"""Code fingerprints."""

import ast

import pytest

from werm.runs.provenance import require_modules, serialize_syntax
from werm.utils.io import compute_fingerprint

SOURCE = """
import math
from os import path as p

def scale[T](x: T, *, factor=0.0, **rest) -> T:
    match rest:
        case {"name": str(name)} if name != "é":
            return f"{name!r:>{factor}} {x=}"
    return [value * -factor for value in x if value is not None] or {**rest, "a": ()}
"""


def hash_source(source):
    return compute_fingerprint(serialize_syntax(ast.parse(source)))


def test_syntax_fingerprint_is_the_same_under_every_python_version():
    assert hash_source(SOURCE) == "c618d5342a298545"


@pytest.mark.parametrize(
    ("old", "new"), [("0.0", "0"), ("0.0", "False"), ("()", "[]"), ("!r", ""), ("*, ", "")]
)
def test_syntax_fingerprint_changes_with_the_code(old, new):
    assert hash_source(SOURCE.replace(old, new)) != hash_source(SOURCE)


def test_module_without_source_is_an_error():
    with pytest.raises(ModuleNotFoundError, match=r"werm\.training\.moved"):
        require_modules(["werm.training.module", "werm.training.moved"])
