"""How far a network has come, where one kernel stands in for all of its blocks."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_watcher: ContextVar[Callable[[float], None] | None] = ContextVar("watcher", default=None)


@contextmanager
def watching(advance: Callable[[float], None]) -> Iterator[None]:
    """Inside this ``with`` block, ``advance`` gets what this thread's kernels `report`."""
    token = _watcher.set(advance)
    try:
        yield
    finally:
        _watcher.reset(token)


def report(share: float) -> None:
    """Say that another ``share`` of the network's work is done."""
    if advance := _watcher.get():
        advance(share)
