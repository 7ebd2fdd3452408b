"""Restore photos taken through a phone's display (under-display cameras).

Every call and every part, such as ``udclib.blocks``, loads on first use, so that importing the
package does not load PyTorch.
"""

import importlib
import pkgutil
from typing import TYPE_CHECKING, Any

from udclib.errors import UDCError

if TYPE_CHECKING:
    from udclib.adaptation import adapt
    from udclib.evaluation import evaluate
    from udclib.panels import calibrate
    from udclib.pipeline import restore, restore_files, restore_frames
    from udclib.training import train
    from udclib.zoo import list_pretrained, load_pretrained

__version__ = "0.1.0"
__all__ = [
    "UDCError",
    "adapt",
    "calibrate",
    "evaluate",
    "list_pretrained",
    "load_pretrained",
    "restore",
    "restore_files",
    "restore_frames",
    "train",
]

_HOMES = {
    "adapt": "adaptation",
    "calibrate": "panels",
    "evaluate": "evaluation",
    "list_pretrained": "zoo",
    "load_pretrained": "zoo",
    "restore": "pipeline",
    "restore_files": "pipeline",
    "restore_frames": "pipeline",
    "train": "training",
}


def _parts() -> list[str]:
    return [part.name for part in pkgutil.iter_modules(__path__) if not part.name.startswith("_")]


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"udclib.{_HOMES[name]}"), name)
    if name in _parts():
        return importlib.import_module(f"udclib.{name}")
    raise AttributeError(f"module 'udclib' has no attribute '{name}'")


def __dir__() -> list[str]:
    return sorted({*__all__, *_parts(), "__version__"})
