"""Identify the source code and the library versions that produced a run."""

import ast
import sys
import sysconfig
from collections.abc import Iterable
from functools import cache
from importlib.machinery import PathFinder
from importlib.metadata import version
from importlib.util import resolve_name
from pathlib import Path

from werm.utils.io import compute_fingerprint

_PACKAGES = ("werm", "torch", "torchvision", "pytorch-lightning", "hydra-core", "numpy", "timm")
_STANDARD_LIBRARY = Path(sysconfig.get_path("stdlib"))
_INSTALL_DIRECTORIES = {"site-packages", "dist-packages"}


@cache
def get_versions() -> dict[str, str]:
    """Return {name: version} for Python, werm and the main libraries."""
    return {"python": sys.version.split()[0]} | {name: version(name) for name in _PACKAGES}


@cache
def compute_package_fingerprint() -> str:
    """Return the fingerprint of all of werm's source except the report, which changes no result."""
    root = Path(__file__).parent.parent
    paths = sorted(path for path in root.rglob("*.py") if not path.is_relative_to(root / "report"))
    return compute_fingerprint(*(path.read_bytes() for path in paths))


@cache
def compute_code_fingerprint(modules: frozenset[str]) -> str:
    """Return the fingerprint of the named modules and their transitive imports.

    Comments, docstrings and formatting are ignored. So are installed libraries, other than the
    packages of `modules`, so that upgrading a library does not retrain every run.
    """
    packages = {name.split(".")[0] for name in modules}
    fingerprints: dict[str, str] = {}
    pending = list(modules)
    while pending:
        name = pending.pop()
        path = _find_source_file(name)
        if name in fingerprints or path is None:
            continue
        if name.split(".")[0] in packages or not _is_installed(path):
            fingerprints[name], imports = _parse_module(name, path)
            pending += imports
    return compute_fingerprint(*(fingerprints[name] for name in sorted(fingerprints)))


def require_modules(names: Iterable[str]) -> None:
    """Raise for a module without a source file, whose changes would not change run ids."""
    for name in names:
        if _find_source_file(name) is None:
            raise ModuleNotFoundError(
                f"Cannot fingerprint {name}: it has no source file.", name=name
            )


def serialize_syntax(node: object) -> object:
    """Convert a syntax tree to nested lists that are equal under every Python version.

    `ast.dump` and `ast.unparse` change between versions. Fields that a later grammar adds are empty
    in code that does not use them, so empty fields are omitted.
    """
    if isinstance(node, ast.Constant):
        return ascii(node.value)
    if isinstance(node, ast.JoinedStr):
        # Some versions of the parser emit empty strings between an f-string's fields.
        return ["JoinedStr", *(part for part in map(serialize_syntax, node.values) if part != "''")]
    if isinstance(node, ast.AST):
        fields = {name: serialize_syntax(value) for name, value in ast.iter_fields(node) if value}
        return [type(node).__name__, fields]
    return list(map(serialize_syntax, node)) if isinstance(node, list) else node


def _is_installed(path: Path) -> bool:
    return path.is_relative_to(_STANDARD_LIBRARY) or not _INSTALL_DIRECTORIES.isdisjoint(path.parts)


@cache
def _find_source_file(name: str) -> Path | None:
    """Locate a module without importing it, so the result is independent of earlier imports."""
    package, *submodules = name.split(".")
    spec = getattr(sys.modules.get(package), "__spec__", None) or PathFinder.find_spec(package)
    for submodule in submodules:
        if spec is None or not spec.submodule_search_locations:
            return None
        spec = PathFinder.find_spec(submodule, list(spec.submodule_search_locations))
    origin = spec.origin if spec else None
    return Path(origin) if origin and origin.endswith(".py") else None


@cache
def _parse_module(name: str, path: Path) -> tuple[str, list[str]]:
    """Return the fingerprint of a module's syntax tree without docstrings, and its imports."""
    tree = ast.parse(path.read_bytes())
    statements = list(_iterate_statements(tree))
    for node in statements:
        documented_types = ast.Module | ast.ClassDef | ast.FunctionDef
        if isinstance(node, documented_types) and ast.get_docstring(node, clean=False):
            del node.body[0]
    package = name if path.name == "__init__.py" else name.rpartition(".")[0]
    return compute_fingerprint(serialize_syntax(tree)), list(_iterate_imports(statements, package))


def _iterate_statements(node: ast.AST) -> Iterable[ast.AST]:
    """Like `ast.walk`, but skip expressions, which are most nodes and contain no statement."""
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from _iterate_statements(child)


def _iterate_imports(statements: Iterable[ast.AST], package: str) -> Iterable[str]:
    for node in statements:
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield module
            yield from (f"{module}.{alias.name}" for alias in node.names)
