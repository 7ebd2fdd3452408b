"""Undoing a panel in HDR frames, whose lamps are not clipped."""

from dataclasses import replace

import numpy as np
import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import Tensor

from udclib.kernels.switch import is_tracing
from udclib.panels.convolution import continued
from udclib.panels.panel import Panel

_ITERATIONS = 8  # more would begin to fit the noise, and the PSF's own errors
_DARKEST = 1e-4
_BRIGHTEST = 130.0  # about the middle of what the top level of an 8-bit reinhard file stands for


def deconvolve(light: Tensor, panel: Panel, whole_frame: bool | Tensor) -> Tensor:
    """The scene behind ``light`` (B x 3 x H x W), by Richardson and Lucy's iteration with momentum.

    A linear filter spreads a lamp's rounding errors over its dark surroundings, as rings. These
    steps are ratios, so each pixel's error stays in proportion to its own light.
    """
    light = light.clamp(_DARKEST, _BRIGHTEST)
    if (veil := panel.veil) is not None:  # so faint beside such a core that one step will do
        cells = veil.to_cells(light)
        light = (light - veil.to_pixels(panel.haze(cells, whole_frame)(cells), light)).clamp(
            min=_DARKEST
        )
    (height, width), (rows, columns) = light.shape[2:], (n // 2 for n in panel.core.shape[1:])
    size = [height + 2 * rows, width + 2 * columns]
    size = size if is_tracing() else [next_fast_len(side, real=True) for side in size]

    def spectrum(image: Tensor) -> Tensor:
        spare = (0, size[1] - image.shape[-1], 0, size[0] - image.shape[-2])
        return torch.fft.rfft2(F.pad(image, spare))

    def convolved(image: Tensor, response: Tensor, lit: Tensor | float = 1.0) -> Tensor:
        full = torch.fft.irfft2(spectrum(continued(image, (rows, columns)) * lit) * response, size)
        return full.narrow(-2, 2 * rows, height).narrow(-1, 2 * columns, width)

    gain = panel.core.sum((1, 2), keepdim=True)
    there, back = spectrum(panel.core), spectrum(panel.core.flip(1, 2) / gain)
    lit = continued(torch.ones_like(light[:1, :1]), (rows, columns), panel.surround)
    lit = torch.where(torch.as_tensor(whole_frame, device=light.device), lit, 1.0)
    scene = previous = light / gain
    for step in range(_ITERATIONS):
        guess, previous = scene * (scene / previous) ** (step / (step + 3)), scene
        ratio = light / convolved(guess, there, lit).clamp(min=_DARKEST)
        scene = (guess * convolved(ratio, back)).clamp(min=_DARKEST / 10)
    if panel.crosstalk is None:
        return scene
    return replace(panel, crosstalk=np.linalg.inv(panel.crosstalk).tolist()).mix(scene)
