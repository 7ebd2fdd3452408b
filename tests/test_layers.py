"""Imports point one way, in the order that docs/architecture.md gives."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_no_part_imports_one_above_it():
    page = (ROOT / "docs/architecture.md").read_text(encoding="utf-8")
    order = re.findall(r"^\| `(\w+)(?:/|\.py)` \|", page, re.MULTILINE)
    package, upward = ROOT / "udclib", []
    for file in package.rglob("*.py"):
        own = file.relative_to(package).parts[0].removesuffix(".py")
        if own not in order:
            continue
        for node in ast.walk(ast.parse(file.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and (node.module or "").startswith("udclib"):
                parts = node.module.split(".")[1:2] or [alias.name for alias in node.names]
                upward += [(file, p) for p in parts if p in order[: order.index(own)]]
    assert len(order) > 10 and not upward
