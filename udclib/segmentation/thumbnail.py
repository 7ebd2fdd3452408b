"""The small, brightened copy of an image in which superpixels are found."""

import math

import torch
import torch.nn.functional as F
from torch import Tensor


def size_within(height: int, width: int, max_pixels: int) -> tuple[int, int]:
    """The largest size of the same shape that has at most ``max_pixels``. It never enlarges."""
    scale = min(1.0, math.sqrt(max_pixels / (height * width)))
    return max(1, int(height * scale)), max(1, int(width * scale))


def shrink(image: Tensor, size: tuple[int, ...]) -> Tensor:
    """Area-average B x C x H x W to ``size``."""
    if image.shape[-2:] == size:
        return image
    try:
        # Pooling from channels-last photos is fast as it is; only the small result is reordered.
        return F.interpolate(image, size, mode="area").contiguous()
    except RuntimeError:  # Apple's GPUs pool only where each side is a multiple of the new one
        return _average_windows(_average_windows(image, size[0]).mT, size[1]).mT.contiguous()


def _average_windows(image: Tensor, count: int) -> Tensor:
    """Adaptive average pooling of the rows: ``count`` windows, which share the rows they cut."""
    height = image.shape[2]
    edges = torch.arange(count + 1, device=image.device)[:, None] * height
    first, stop = edges[:-1] // count, (edges[1:] + count - 1) // count
    rows = first + torch.arange(height // count + 2, device=image.device)
    windows = image[:, :, rows.clamp(max=height - 1)]
    return windows.masked_fill_((rows >= stop)[..., None], 0).sum(3) / (stop - first)


def brighten(image: Tensor) -> Tensor:
    """Scale each channel's 99th percentile to 1, which undoes a panel's dimming and colour cast."""
    sample = image[..., ::3, ::3].flatten(2)
    bright = sample.topk(1 + sample.shape[2] // 100, sorted=False).values.amin(2)
    return (image / bright.clamp_min(1e-3)[..., None, None]).clamp(0, 1)
