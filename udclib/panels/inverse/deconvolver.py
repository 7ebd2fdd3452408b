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
from udclib.panels.veil import Spread, Veil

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
    rows, columns = (n // 2 for n in panel.core.shape[1:])
    gain = panel.core.sum((1, 2), keepdim=True)
    lit = continued(torch.ones_like(light[:1, :1]), (rows, columns), panel.surround)
    lit = torch.where(torch.as_tensor(whole_frame, device=light.device), lit, 1.0)
    there, back = _convolver(panel.core, lit), _convolver(panel.core.flip(1, 2) / gain, lit)
    scene = previous = light / gain
    for step in range(_ITERATIONS):
        guess, previous = scene * (scene / previous) ** (step / (step + 3)), scene
        ratio = light / there(continued(guess, (rows, columns)) * lit).clamp(min=_DARKEST)
        scene = (guess * back(continued(ratio, (rows, columns)))).clamp(min=_DARKEST / 10)
    if panel.crosstalk is None:
        return scene
    return replace(panel, crosstalk=np.linalg.inv(panel.crosstalk).tolist()).mix(scene)


def _convolver(kernel: Tensor, like: Tensor) -> Spread:
    """The convolution of images shaped as ``like``, where ``kernel`` lies wholly within them."""
    rows, columns = (n // 2 for n in kernel.shape[1:])
    if torch.compiler.is_exporting():  # any kernel is a sum of separable terms, one for each row
        spread = Veil(torch.eye(2 * rows + 1).to(kernel), kernel).matrix_spreader(like)
        return lambda image: F.pad(spread(image), (-columns, -columns, -rows, -rows))
    height, width = like.shape[2:]
    size = [side if is_tracing() else next_fast_len(side, real=True) for side in (height, width)]
    response = torch.fft.rfft2(kernel, size)

    def convolve(image: Tensor) -> Tensor:
        full = torch.fft.irfft2(torch.fft.rfft2(image, size) * response, size)
        return full[..., 2 * rows : height, 2 * columns : width]

    return convolve
