"""Recipes and training states that an earlier release wrote."""

from dataclasses import replace
from typing import Any

from udclib.training.recipe import Optimizer, Recipe

#: Keys of ``[[simulated]]`` that no longer exist. A run that names one goes on without it.
REMOVED_KEYS = (
    "keep_white",
    "kept_flare",
    "kept_wider",
    "shrink",
)
#: The defaults of ``[optimizer]`` in release 0.1.0, where they have changed since.
_EARLIER_DEFAULTS: dict[str, Any] = {"rate": 1e-3, "schedule": "cosine", "muon": False}


def drop_removed_keys(recipe: Any) -> list[str]:
    """Take them out of a recipe's plain data, which is still unchecked. Returns those it had."""
    found = []
    for holder in (recipe, _entry(recipe, "validation")):
        tables = _entry(holder, "simulated")
        for table in tables if isinstance(tables, list | tuple) else ():
            for key in REMOVED_KEYS:
                if _entry(table, key, ...) is not ...:
                    found.append(key)
                    del table[key]
    return list(dict.fromkeys(found))


def with_earlier_defaults(recipe: Recipe, stored: Recipe) -> Recipe:
    """``recipe`` as it was understood when the run that stored it began."""
    kept = {
        key: value
        for key, value in _EARLIER_DEFAULTS.items()
        if vars(stored.optimizer)[key] == value
        and vars(recipe.optimizer)[key] == vars(Optimizer())[key]
    }
    return replace(recipe, optimizer=replace(recipe.optimizer, **kept))


def _entry(table: Any, key: str, default: Any = None) -> Any:
    return table.get(key, default) if isinstance(table, dict) else default
