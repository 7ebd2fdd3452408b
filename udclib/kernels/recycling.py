"""Reuse of the memory of feature maps during one pass through a network.

The system clears every fresh page, which for a narrow layer takes as long as the arithmetic.
"""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

from udclib.kernels.switch import is_tracing


class _Spares(list[Any]):
    """A list that can be weakly referenced."""


spare_buffers: ContextVar[_Spares | None] = ContextVar("spare_buffers", default=None)


def recycling_maps() -> AbstractContextManager[None]:
    """Inside this ``with`` block, CPU kernels write new maps over ones that nobody holds."""
    return nullcontext() if is_tracing() else _recycling()


@contextmanager
def _recycling() -> Iterator[None]:
    token = spare_buffers.set(_Spares())
    try:
        yield
    finally:
        spare_buffers.reset(token)
