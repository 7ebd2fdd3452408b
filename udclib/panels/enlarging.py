"""Bilinear enlargement of coarse maps to whole frames."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.kernels.strips import row_slices
from udclib.kernels.switch import is_tracing


def enlarge(coarse: Tensor, size: Sequence[int]) -> Tensor:
    """``F.interpolate(coarse, size, mode="bilinear")``, which is several times slower on a CPU.

    Only the coarse rows are interpolated pixel by pixel. The rest are blends of two whole rows.
    """
    if is_tracing() or not coarse.is_cpu or coarse.requires_grad:
        return F.interpolate(coarse, tuple(size), mode="bilinear")
    (height, width), count = size, coarse.shape[-2]
    rows = F.interpolate(coarse.flatten(0, 2)[None], width, mode="linear").view(-1, count, width)
    places = ((torch.arange(height, dtype=torch.float64) + 0.5) * count / height - 0.5).clamp(min=0)
    upper, shares = places.long(), places.frac().to(coarse.dtype)[:, None]
    lower = (upper + 1).clamp(max=count - 1)
    result = coarse.new_empty(len(rows), height, width)
    for plane, source in zip(result, rows, strict=True):
        for band in row_slices(height, width):
            pair = source.index_select(0, upper[band]), source.index_select(0, lower[band])
            torch.lerp(*pair, shares[band], out=plane[band])
    return result.unflatten(0, coarse.shape[:2])
