"""Reading a recipe from TOML."""

import dataclasses
import os
import re
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from udclib.errors import UDCError
from udclib.messages import tell
from udclib.schema import parse
from udclib.training.migration import drop_removed_keys
from udclib.training.recipe import Recipe

_PACKAGED = Path(__file__).with_name("recipes")
_MAX_BYTES = 1 << 20
_MAX_DEPTH = 8
_BACKSLASH_ADVICE = (
    "Between double quotes a backslash starts an escape, so write paths with forward slashes "
    "or between single quotes."
)

RecipeSource = str | os.PathLike[str] | Recipe


def list_recipes() -> list[str]:
    """The names of the packaged recipes."""
    return sorted(path.stem for path in _PACKAGED.glob("[!_]*.toml"))


def load_recipe(source: RecipeSource, overrides: Mapping[str, Any] | None = None) -> Recipe:
    """Read and check a TOML file or a packaged recipe, or check a `Recipe`.

    ``overrides`` replaces values by dotted key, such as ``{"pairs.0.path": "mine", "steps": 500}``.
    ``None`` removes a key.
    """
    if isinstance(source, Recipe):
        table, where = dataclasses.asdict(source), "The recipe"
    else:
        table, where = _read(_find(os.fspath(source), Path()), _MAX_DEPTH), os.fspath(source)
    for key, value in (overrides or {}).items():
        table = _replace(table, key.split("."), value, key)
    if removed := drop_removed_keys(table):
        tell(f"{where}: going on without {', '.join(removed)}, which udclib no longer has.")
    return parse(Recipe, table, where)


def parse_override(text: str) -> tuple[str, Any]:
    """Split ``KEY=VALUE``. The value is TOML, or else plain text; an empty one removes the key."""
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise UDCError(f"A setting is written KEY=VALUE, such as batch=4, not {text!r}.")
    try:
        return key, _checked(tomllib.loads(f"value = {value}")["value"], key, "--set")
    except tomllib.TOMLDecodeError:
        return key, _checked(value, key, "--set") or None


def _find(name: str, folder: Path) -> Path:
    for path in (folder / name, _PACKAGED / f"{name}.toml"):
        if os.path.isfile(path):  # noqa: PTH113  # Path.is_file raises on overlong names
            return path
    raise UDCError(f"{name} is neither a file nor a recipe ({', '.join(list_recipes())}).")


def _read(path: Path, depth: int) -> dict[str, Any]:
    try:
        if path.stat().st_size > _MAX_BYTES:
            raise UDCError(f"{path} is over 1 MB, so it is not a recipe.")
        text = path.read_text("utf-8-sig")
        table = _checked(tomllib.loads(text), "", str(path))
    except OSError as error:
        raise UDCError(f"Cannot read {path}: {error.strerror}") from error
    except UnicodeDecodeError as error:
        raise UDCError(f"{path} is not UTF-8 text. Save it again with that encoding.") from error
    except (ValueError, RecursionError) as error:
        raise UDCError(f"{path} is not valid TOML: {error}{_quote_line(text, error)}") from error
    if (parent := table.pop("extends", None)) is None:
        return table
    if depth == 0:
        raise UDCError(f"{path}: recipes extend each other in a circle.")
    return _merge(_read(_find(str(parent), path.parent), depth - 1), table)


def _quote_line(text: str, error: Exception) -> str:
    if not (place := re.search(r"at line (\d+)", str(error))):
        return ""
    line = text.split("\n")[int(place[1]) - 1]
    advice = f"\n{_BACKSLASH_ADVICE}" if "\\" in line else ""
    if re.search("[\u2018\u2019\u201c\u201d\xa0]", line):
        advice = "\nIt has curly quotes or a no-break space. Type plain ones."
    return f"\n    {line.strip()[:200]}{advice}"


def _checked(value: Any, key: str, where: str) -> Any:
    """Give paths forward slashes, and refuse those in which ``\\t`` or ``\\n`` became a control."""
    if isinstance(value, dict):
        return {k: _checked(v, f"{key}.{k}".lstrip("."), where) for k, v in value.items()}
    if isinstance(value, list):
        return [_checked(item, f"{key}.{i}", where) for i, item in enumerate(value)]
    if isinstance(value, str):
        if re.search("[\0-\x1f]", value):
            raise UDCError(f"{where}: {key} holds a control character. {_BACKSLASH_ADVICE}")
        return value.replace("\\", "/")
    return value


def _merge(base: Any, changes: Any) -> Any:
    """Tables merge key by key. Everything else, lists too, is replaced."""
    if not (isinstance(base, dict) and isinstance(changes, dict)):
        return changes
    return base | {key: _merge(base.get(key), value) for key, value in changes.items()}


def _replace(node: Any, path: list[str], value: Any, key: str) -> Any:
    if not path:
        return os.fspath(value) if isinstance(value, os.PathLike) else value
    name, rest = path[0], path[1:]
    if isinstance(node, list | tuple) and name.isdecimal() and int(name) < len(node):
        index = int(name)
        item = _replace(node[index], rest, value, key)
        return [*node[:index], *([] if item is None else [item]), *node[index + 1 :]]
    if not isinstance(node, dict | None):
        advice = f": choose an entry below {len(node)}" if isinstance(node, list | tuple) else ""
        raise UDCError(f"Cannot set {key}. The recipe has no '{name}' there{advice}.")
    table = dict(node or {})
    table[name] = _replace(table.get(name), rest, value, key)
    if table[name] is None:
        del table[name]
    return table
