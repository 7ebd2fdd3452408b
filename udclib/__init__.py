"""Restore photos taken through a phone's display (under-display cameras)."""

import importlib
from typing import TYPE_CHECKING, Any

from udclib.errors import UDCError

if TYPE_CHECKING:
    from udclib.adaptation import adapt
    from udclib.panels import calibrate
    from udclib.pipeline import restore, restore_files
    from udclib.zoo import list_pretrained, load_pretrained

__version__ = "0.1.0"
__all__ = [
    "UDCError",
    "adapt",
    "calibrate",
    "list_pretrained",
    "load_pretrained",
    "restore",
    "restore_files",
]

# Looked up on first use, so that importing the package does not load PyTorch.
_HOMES = {
    "adapt": "udclib.adaptation",
    "calibrate": "udclib.panels",
    "list_pretrained": "udclib.zoo",
    "load_pretrained": "udclib.zoo",
    "restore": "udclib.pipeline",
    "restore_files": "udclib.pipeline",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'udclib' has no attribute '{name}'")
    return getattr(importlib.import_module(_HOMES[name]), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_HOMES})
