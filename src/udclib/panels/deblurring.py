"""The Wiener filter that undoes a panel's core."""

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.panels.panel import Panel

_BLOCK = 4
_GRID = 128


def design_filter(panel: Panel) -> Tensor:
    """A 3 x 3 x h x w filter."""
    fy, fx = torch.fft.fftfreq(_GRID)[:, None], torch.fft.fftfreq(_GRID)
    h, w = panel.core.shape[-2:]
    ey = torch.exp(-2j * torch.pi * fy * (torch.arange(h) - h // 2))
    ex = torch.exp(-2j * torch.pi * fx[:, None] * (torch.arange(w) - w // 2))
    response = ey @ panel.core.cfloat() @ ex.T
    gain = panel.core.sum((1, 2))[:, None, None]
    inverse = response.conj() / (response.abs() ** 2 + 4 * gain**2 * (fy**2 + fx**2))
    taps = torch.fft.fftshift(torch.fft.ifft2(inverse).real, (1, 2))[:, 52:77, 52:77].flip(1, 2)
    taps = taps / taps.sum((1, 2), keepdim=True) / gain
    return torch.eye(3)[..., None, None] * taps[:, None]


def apply_filter(image: Tensor, taps: Tensor) -> Tensor:
    """Filter B x 3 x H x W."""
    h, w = taps.shape[-2:]
    return F.conv2d(F.pad(image, (w // 2, w // 2, h // 2, h // 2), mode="replicate"), taps)
