"""Convolution with large kernels, through the FFT."""

import itertools

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.panels.bending import Margins


def fast_length(length: int) -> int:
    """The first FFT length at or above ``length`` that is a power of two times 4, 5, 6 or 8."""
    step = 2 ** max((length - 1).bit_length() - 3, 0)
    return next(step * factor for factor in (4, 5, 6, 8) if step * factor >= length)


def continued(image: Tensor, reach: tuple[int, int], surround: Margins | None = None) -> Tensor:
    """Pad by ``reach`` (rows, columns) with the edge pixels; past ``surround``, with zeros."""
    wanted = reach[0], reach[0], reach[1], reach[1]
    top, bottom, left, right = map(min, wanted, surround or wanted)
    padded = F.pad(image, (left, right, top, bottom), mode="replicate")
    dark = reach[1] - left, reach[1] - right, reach[0] - top, reach[0] - bottom
    return F.pad(padded, dark) if any(dark) else padded


def convolve(image: Tensor, kernel: Tensor, surround: Margins | None = None) -> Tensor:
    """Convolve each channel of B x C x H x W with its own of C x h x w (odd sides).

    The image's edge pixels are repeated outwards, as far as the ``surround`` if there is one.
    """
    height, width = image.shape[-2:]
    rows, columns = kernel.shape[-2] - 1, kernel.shape[-1] - 1
    padded = continued(image, (rows // 2, columns // 2), surround)
    size = [fast_length(height + rows), fast_length(width + columns)]
    if image.is_cpu:  # tiles that fit the cache, and share one transform of the kernel
        size = [
            min(n, fast_length(max(4 * k, 256))) for n, k in zip(size, (rows, columns), strict=True)
        ]
    response = torch.fft.rfft2(kernel.to(image.dtype), size)
    result, down, along = torch.empty_like(image), size[0] - rows, size[1] - columns
    for top, left in itertools.product(range(0, height, down), range(0, width, along)):
        tile = padded[..., top : top + size[0], left : left + size[1]]
        full = torch.fft.irfft2(torch.fft.rfft2(tile, size) * response, size)
        valid = full[..., rows : tile.shape[-2], columns : tile.shape[-1]]
        result[..., top : top + down, left : left + along] = valid
    return result
