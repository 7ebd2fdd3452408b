"""Demosaicing a large mosaic band by band, so that no temporary leaves the CPU's cache."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

_BAND_PIXELS = 1 << 18
_FEWEST_ROWS = 32


def is_cpu_inference(x: Tensor) -> bool:
    """Whether nothing records the work on ``x``, so that a result may be filled in by parts."""
    return (
        not (torch.compiler.is_compiling() or torch.jit.is_tracing())
        and type(x) is Tensor
        and x.is_cpu
        and not (x.requires_grad and torch.is_grad_enabled())
        and not torch._C._are_functorch_transforms_active()
    )


def in_bands(method: Callable[[Tensor], Tensor], mosaic: Tensor, reach: int) -> Tensor:
    """``method(mosaic)``, B x 3 x H x W, for a method that looks an even ``reach`` rows away."""
    if not is_cpu_inference(mosaic) or mosaic.numel() <= 2 * _BAND_PIXELS:
        return method(mosaic)
    batch, _, height, width = mosaic.shape
    rows = max(_BAND_PIXELS // (batch * width) // 2 * 2, _FEWEST_ROWS)
    # Unlike PyTorch, NumPy asks the system for huge pages, which are far cheaper to touch.
    memory = np.empty((batch, 3, height, width * mosaic.element_size()), np.uint8)
    rgb = torch.from_numpy(memory).view(mosaic.dtype)
    for top in range(0, height, rows):
        above = min(top, reach)
        band = method(mosaic[:, :, top - above : top + rows + reach])
        rgb[:, :, top : top + rows] = band[:, :, above : above + rows]
    return rgb
