"""Imports point only down the layers."""

import ast
from importlib.util import resolve_name
from pathlib import Path

import pytest

import sknocnn

LAYERS = [
    "_inspection",
    "_estimators",
    "_stream",
    "_fit",
    "_init",
    "_inference",
    "_optim",
    "_model",
    "_data",
]
ROOT = Path(sknocnn.__file__).parent


def imported(path):
    """The top-level parts of the package that a module imports, even lazily."""
    package = ".".join(path.relative_to(ROOT.parent).parts[:-1])
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = ""
            if isinstance(node, ast.ImportFrom):
                prefix = resolve_name("." * node.level + (node.module or ""), package)
            for alias in node.names:
                top, *rest = f"{prefix}.{alias.name}".strip(".").split(".")
                yield from rest[:1] if top == "sknocnn" else ()


def layers_reached(path, seen):
    """Directly, or by way of modules that belong to no layer."""
    for name in set(imported(path)) - seen:
        seen.add(name)
        if name in LAYERS:
            yield name
        else:
            for other in [*ROOT.glob(f"{name}.py"), *ROOT.glob(f"{name}/**/*.py")]:
                yield from layers_reached(other, seen)


@pytest.mark.parametrize("layer", LAYERS)
def test_no_import_points_up(layer):
    paths, above = list((ROOT / layer).rglob("*.py")), LAYERS[: LAYERS.index(layer)]
    assert paths
    reached = [(p.name, name) for p in paths for name in layers_reached(p, set())]
    assert [pair for pair in reached if pair[1] in above] == []


def test_imports_are_seen():
    reached = layers_reached(ROOT / "_estimators" / "base.py", set())
    assert {"_fit", "_inference", "_data"} <= set(reached)
