"""Imports point one way, in the order that docs/architecture.md gives, and form no circle."""

import ast
import functools
import graphlib
import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]


@functools.cache
def imports():
    """For each of our modules, those that it imports, in functions too."""
    files = {}
    for file in (ROOT / "udclib").rglob("*.py"):
        files[".".join(file.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__")] = (
            file
        )
    return {name: set(imported_by(file, files)) - {name} for name, file in files.items()}


def imported_by(file, modules):
    for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names if alias.name in modules)
        elif isinstance(node, ast.ImportFrom) and node.module in modules:
            yield from (home_of(node.module, alias.name, modules) for alias in node.names)


def home_of(module, name, modules):
    """A package that loads its names on first use lists their homes in a stub."""
    if f"{module}.{name}" in modules:
        return f"{module}.{name}"
    stub = modules[module].with_suffix(".pyi")
    for node in ast.parse(stub.read_text(encoding="utf-8")).body if stub.exists() else ():
        if isinstance(node, ast.ImportFrom) and name in (alias.name for alias in node.names):
            return f"{module}.{node.module}"
    return module


def test_no_part_imports_one_above_it():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    rows = re.findall(r"^\| `([\w/]+?)(?:/|\.py)` \|", page, re.MULTILINE)
    order = [f"udclib.{row.replace('/', '.')}." for row in rows]

    def level(module):
        """Helpers that the table leaves out, such as ``errors``, are below everything."""
        parts = [part for part in order if f"{module}.".startswith(part)]
        return order.index(max(parts, key=len)) if parts else len(order)

    upward = [
        (module, other)
        for module, others in imports().items()
        for other in others
        if module not in ("udclib", "udclib.__main__") and level(other) < level(module)
    ]
    assert len(order) > 10 and not upward


def test_there_is_no_import_circle():
    # The top package names every call for type checkers only.
    graph = {module: others for module, others in imports().items() if module != "udclib"}
    assert len(list(graphlib.TopologicalSorter(graph).static_order())) > 100


RESTORE = """
import sys, numpy, udclib
image = numpy.random.default_rng(0).random((64, 64, 3), numpy.float32)
for model in ("auto", "poled", "dreudc-zfold3"):
    udclib.restore(image, model)
print(*sys.modules)
"""


def test_restoring_loads_nothing_that_only_makes_models():
    run = subprocess.run(
        [sys.executable, "-c", RESTORE], check=True, capture_output=True, text=True
    )
    panels = [f"panels.{part}" for part in ("calibration", "simulation", "capture")]
    unwanted = tuple(f"udclib.{part}" for part in (*panels, "training", "datasets", "evaluation"))
    assert "udclib.pipeline" in run.stdout.split()
    assert not [module for module in run.stdout.split() if module.startswith(unwanted)]
