"""Restore photos taken through a phone's display (under-display cameras)."""

from udclib.errors import UDCError

__version__ = "0.1.0"
__all__ = ["UDCError"]
