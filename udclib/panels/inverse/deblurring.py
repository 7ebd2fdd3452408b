"""The Wiener filter that undoes a panel's core."""

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from udclib.kernels.switch import is_tracing
from udclib.panels.convolution import fast_length
from udclib.panels.detail import radial_frequencies
from udclib.panels.noise import ROUNDING_VARIANCE
from udclib.panels.panel import Panel

_GRID = 128
_NOISE_LEFT_TO_FILTER = 0.3  # where denoising follows, which spares detail better
_MAX_TAPS = 600
_TAP_COST = 1e-6  # the share of the energy that a tap must add
_BLOCK = 4


def frequency_response(kernel: Tensor, size: int) -> Tensor:
    """The response of centred C x h x w kernels on a size x size FFT grid."""
    down, along = (
        torch.exp(-2j * torch.pi * torch.fft.fftfreq(size)[:, None] * (torch.arange(n) - n // 2))
        for n in kernel.shape[-2:]
    )
    return down @ kernel.to(torch.cfloat) @ along.T


def design_filter(panel: Panel) -> Tensor:
    """The least-squares inverse of the core across all three channels, as 3 x 3 x h x w taps."""
    gain = panel.core.sum((1, 2))
    response = frequency_response(panel.core / gain[:, None, None], _GRID).permute(1, 2, 0)
    scene = panel.detail.spectrum(_GRID).double()
    noise = panel.noise.spectrum(panel.detail.level * panel.transmittance, _GRID)
    noise = (noise + ROUNDING_VARIANCE * torch.eye(3)) / (gain[:, None] * gain)
    noise = noise * (_NOISE_LEFT_TO_FILTER if panel.follows_noise else 1)
    misfit = panel.misfit**2 * scene.diagonal(0, 2, 3).diag_embed()
    mixing = panel.mix(torch.eye(3).double()[..., None, None])[..., 0, 0].T
    transfer = response[..., None] * mixing
    shared = scene.to(torch.cdouble) @ transfer.mH  # between the scene and its capture
    observed = transfer @ shared + noise + misfit

    rows, columns = _reach(torch.linalg.solve(observed, shared, left=False))
    offsets = torch.cartesian_prod(*(torch.arange(-n, n + 1) for n in (rows, columns)))
    y, x = offsets.T
    among, between = (torch.fft.ifft2(part, dim=(0, 1)).real for part in (observed, shared))
    gram = rearrange(among[y[:, None] - y, x[:, None] - x], "p q i j -> (i p) (j q)")
    wanted = rearrange(between[-y, -x], "p i j -> (j p) i")
    taps = torch.cholesky_solve(wanted, torch.linalg.cholesky(gram)).T.float()
    taps = taps.unflatten(1, (3, 2 * rows + 1, 2 * columns + 1))
    # Flat colours must come back exactly.
    taps = taps + (mixing.pinverse().float() - taps.sum((2, 3)))[..., None, None] / len(offsets)
    return taps / gain[:, None, None]


def _reach(ideal: Tensor) -> tuple[int, int]:
    """The vertical and horizontal radius that keep the most of an ideal filter's energy."""
    # Errors at low frequencies cost the most, since that is where the signal is.
    ideal = ideal * torch.exp(-((radial_frequencies(_GRID) / 0.2) ** 2))[..., None, None]
    energy = torch.fft.ifft2(ideal, dim=(0, 1)).real.square().sum((2, 3))
    distance = torch.fft.fftfreq(_GRID, 1 / _GRID).abs()
    within = (distance <= torch.arange(_GRID // 4 + 1)[:, None]).double()
    sides = within.sum(1)
    taps = sides[:, None] * sides
    kept = within @ energy @ within.T / energy.sum() - _TAP_COST * taps
    return divmod(int(kept.where(taps <= _MAX_TAPS, -1).argmax()), len(sides))


def apply_filter(image: Tensor, taps: Tensor) -> Tensor:
    """Correlate B x 3 x H x W with 3 x 3 x h x w taps, repeating the edge pixels."""
    if image.is_cpu and not is_tracing():
        return _filter_tiles(image, taps)
    # Three output channels leave most of a vector unit idle, so each step makes a block of pixels.
    last = _BLOCK - 1
    blocks = [F.pad(taps, (x, last - x, y, last - y)) for y in range(_BLOCK) for x in range(_BLOCK)]
    rows, columns = taps.shape[-2] // 2, taps.shape[-1] // 2
    padded = F.pad(image, (columns, columns + last, rows, rows + last), mode="replicate")
    result = F.conv2d(padded, torch.stack(blocks, 1).flatten(0, 1), stride=_BLOCK)
    result = F.pixel_shuffle(result, _BLOCK)
    return result.narrow(-2, 0, image.shape[-2]).narrow(-1, 0, image.shape[-1])


def _filter_tiles(image: Tensor, taps: Tensor) -> Tensor:
    """`apply_filter` through the FFT, on one row of overlapping tiles at a time."""
    (height, width), (rows, columns) = image.shape[-2:], (n // 2 for n in taps.shape[-2:])
    size = fast_length(max(5 * rows, 64)), fast_length(max(8 * columns, 128))
    down, along = size[0] - 2 * rows, size[1] - 2 * columns
    response = torch.fft.rfft2(taps, size).conj_physical()[:, :, None]
    sides = columns, columns + -width % along
    result = torch.empty_like(image, memory_format=torch.contiguous_format)
    for top in range(0, height, down):
        above, below = max(rows - top, 0), max(top + down + rows - height, 0)
        band = image[..., top - rows + above : top + down + rows, :].contiguous()
        band = F.pad(band, (*sides, above, below), mode="replicate")
        spectra = torch.fft.rfft2(band.unfold(3, size[1], along).transpose(2, 3))
        mixed = spectra[:, :1] * response[:, 0]
        for channel in (1, 2):
            mixed.addcmul_(spectra[:, channel, None], response[:, channel])
        tiles = torch.fft.irfft2(mixed, size)[..., : min(down, height - top), :along]
        result[..., top : top + down, :] = tiles.transpose(2, 3).flatten(3)[..., :width]
    return result
