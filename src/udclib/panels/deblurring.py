"""The Wiener filter that undoes a panel's core."""

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.panels.panel import Panel

_GRID = 64
_MISFIT = 0.02  # the error that the core's response is assumed to have, against its gain
_ROUNDING_VARIANCE = 1 / 12 / 255**2
_TAIL = 2e-3  # the share of the restored signal's error that cutting the filter may add
_BLOCK = 4


def frequency_response(kernel: Tensor, size: int) -> Tensor:
    """The response of centred C x h x w kernels on a size x size FFT grid."""
    down, along = (
        torch.exp(-2j * torch.pi * torch.fft.fftfreq(size)[:, None] * (torch.arange(n) - n // 2))
        for n in kernel.shape[-2:]
    )
    return down @ kernel.cfloat() @ along.T


def design_filter(panel: Panel) -> Tensor:
    """The least-squares inverse of the core across all three channels, as 3 x 3 x h x w taps."""
    gain = panel.core.sum((1, 2))
    response = frequency_response(panel.core / gain[:, None, None], _GRID).permute(1, 2, 0)
    scene = panel.detail.spectrum(_GRID)
    level = (panel.detail.level * panel.transmittance)[None, :, None, None]
    variances = panel.noise.variance(level).flatten()
    noise = torch.einsum("c,cyxij->yxij", variances, panel.noise.unit_spectra(_GRID))
    noise = (noise + _ROUNDING_VARIANCE * torch.eye(3)) / (gain[:, None] * gain)

    shared = scene * response.conj()[..., None, :]
    observed = response[..., None] * shared + noise + _MISFIT**2 * scene
    inverse = torch.linalg.solve(observed.cdouble(), shared.cdouble(), left=False)
    taps = torch.fft.fftshift(torch.fft.ifft2(inverse, dim=(0, 1)).real.float(), (0, 1))
    taps = taps[1:, 1:].flip(0, 1).permute(2, 3, 0, 1)

    for axis in (2, 3):
        energy = taps.square().sum([other for other in range(4) if other != axis])
        cut = int(((energy + energy.flip(0)).cumsum(0) < _TAIL * energy.sum()).sum())
        cut = min(cut, len(energy) // 2 - 2)
        taps = taps.narrow(axis, cut, len(energy) - 2 * cut)
    # Spread what the cut lost over all taps, so that flat colours come back exactly.
    window = torch.outer(*(torch.hann_window(n + 2, False)[1:-1] for n in taps.shape[-2:]))
    taps = taps + (torch.eye(3) - taps.sum((2, 3)))[..., None, None] * window / window.sum()
    return taps / gain[:, None, None]


def apply_filter(image: Tensor, taps: Tensor) -> Tensor:
    """Correlate B x 3 x H x W with 3 x 3 x h x w taps, repeating the edge pixels."""
    # Three output channels leave most of a vector unit idle, so each step makes a block of pixels.
    last = _BLOCK - 1
    blocks = [F.pad(taps, (x, last - x, y, last - y)) for y in range(_BLOCK) for x in range(_BLOCK)]
    rows, columns = taps.shape[-2] // 2, taps.shape[-1] // 2
    padded = F.pad(image, (columns, columns + last, rows, rows + last), mode="replicate")
    result = F.conv2d(padded, torch.stack(blocks, 1).flatten(0, 1), stride=_BLOCK)
    result = F.pixel_shuffle(result, _BLOCK)
    return result.narrow(-2, 0, image.shape[-2]).narrow(-1, 0, image.shape[-1])
