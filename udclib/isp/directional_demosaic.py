"""Demosaicing along edges.

Green uses the estimates of Hamilton and Adams (US patent 5,629,734, 1997), blended smoothly rather
than switched, so that the result is differentiable and noise does not flip it.
"""

import torch
from torch import Tensor

from udclib.isp.bayer import CFA, cfa_offset, mirror_pad
from udclib.isp.linear_demosaic import linear_demosaic


def _along_rows(padded: Tensor) -> tuple[Tensor, Tensor]:
    """Green estimated from each pixel's row, and how rough the row is there."""
    width = padded.shape[3] - 4
    far_left, left, centre, right, far_right = (padded[:, :, 2:-2, i : i + width] for i in range(5))
    curvature = (far_left + far_right).sub(centre, alpha=2)
    estimate = (left + right).sub(curvature, alpha=0.5) / 2
    roughness = ((left - right).abs() + curvature.abs()).square()
    return estimate, roughness + max(1e-10, torch.finfo(padded.dtype).tiny)


def directional_demosaic(mosaic: Tensor, cfa: CFA) -> Tensor:
    """B x 1 x H x W to B x 3 x H x W. Red and blue are interpolated as differences from green."""
    padded = mirror_pad(mosaic, 2, 2, 2, 2)
    across, rough_across = _along_rows(padded)
    down, rough_down = (part.mT for part in _along_rows(padded.mT))
    green = torch.lerp(across, down, rough_across / (rough_across + rough_down))
    first = 1 - sum(cfa_offset(cfa, "RGGB")) % 2  # the first green column of the first row
    green[..., 0::2, first::2] = mosaic[..., 0::2, first::2]
    green[..., 1::2, 1 - first :: 2] = mosaic[..., 1::2, 1 - first :: 2]
    return linear_demosaic(mosaic - green, cfa, "bilinear") + green
