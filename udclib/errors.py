"""The error that users see."""

import importlib
from types import ModuleType


class UDCError(Exception):
    """Base of every error that a user can cause. Its message says what to do."""


def import_extra(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say which extra installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UDCError(f"This needs {module}. Run: pip install 'udclib[{extra}]'") from error
