"""How the Triton kernels see a B x C x H x W map: a table with a row of channels for each pixel."""

import torch
from torch import Tensor


def as_table(x: Tensor) -> tuple[Tensor, int]:
    """``x`` with evenly spaced pixels and adjacent channels, and the step between its pixels.

    Channels-last maps and their channel slices are not copied.
    """
    _, channels, height, width = x.shape
    step = x.stride(3)
    if x.stride() == (height * width * step, 1, width * step, step):
        return x, step
    return x.contiguous(memory_format=torch.channels_last), channels


def empty_map(like: Tensor, dtype: torch.dtype | None = None, channels: int = 0) -> Tensor:
    """A channels-last map of the size of ``like``, with its dtype and channels unless given."""
    shape = like.shape[0], channels or like.shape[1], *like.shape[2:]
    return torch.empty(
        shape, dtype=dtype or like.dtype, device=like.device, memory_format=torch.channels_last
    )


def dense(x: Tensor) -> Tensor:
    """``x`` as a table without gaps."""
    return x.contiguous(memory_format=torch.channels_last)


def contiguous(*parameters: Tensor | None) -> list[Tensor | None]:
    """Each of the ``parameters`` that is there, without gaps."""
    return [None if x is None else x.contiguous() for x in parameters]


def block_for(size: int) -> int:
    """The smallest tile side that holds ``size`` and that Triton can multiply."""
    return max(16, 1 << (size - 1).bit_length())


def tiles(size: int, tile: int) -> int:
    """How many tiles cover ``size``."""
    return -(-size // tile)
