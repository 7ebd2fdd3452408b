"""Reuse of the memory of feature maps during one pass through a network.

The system clears every fresh page, which for a narrow layer takes as long as the arithmetic.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from typing import Any

import numpy as np
import torch
from torch import Tensor

from udclib.kernels.switch import is_tracing

_HUGE_PAGE_FLOATS = 1 << 20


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


def empty_image(size: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    """An uninitialised channels-last B x C x H x W image."""
    batch, channels, height, width = size
    if device.type == "cpu" and dtype == torch.float32 and math.prod(size) >= _HUGE_PAGE_FLOATS:
        # NumPy asks the system for huge pages, which are several times cheaper to touch.
        pixels = np.empty((batch, height, width, channels), np.float32)
        return torch.from_numpy(pixels).permute(0, 3, 1, 2)
    return torch.empty(tuple(size), dtype=dtype, device=device, memory_format=torch.channels_last)
