"""A page in the browser, for people who do not program."""

from udclib.app.server import launch

__all__ = ["launch"]
