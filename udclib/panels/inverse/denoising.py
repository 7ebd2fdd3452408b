"""Shrinking the noise that undoing a panel has amplified, by as much as each frame has.

The frame is split into octaves of brightness and of two colour differences. Each fades where it is
no stronger than its noise: a Wiener filter that follows the picture.
"""

from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.panels.detail import OPPONENTS
from udclib.panels.enlarging import enlarge
from udclib.panels.inverse.deblurring import apply_filter
from udclib.panels.noise import ROUNDING_VARIANCE
from udclib.panels.panel import Panel

_OCTAVES = 6
_STRENGTH = 1.7  # an octave is halved where its power is this many times its noise's
_TRUST = 0.8  # the power to which a measured gain is taken, since grain and texture add to it
_SAMPLE_SIDE = 256
_BLOCK = 8  # of the finest octave's 2 x 2 means, in which noise is measured


def noise_by_octave(panel: Panel, taps: Tensor) -> Tensor:
    """The variance of the panel's noise behind the filter ``taps``: octaves x 3 x 3.

    For each of the three components: what a brightness of 1 adds, in the same place and
    through the veil, and the variance in the dark.
    """
    generator = torch.Generator().manual_seed(0)
    light = panel.transmittance[None, :, None, None].expand(1, 3, _SAMPLE_SIDE, _SAMPLE_SIDE)
    shot = replace(panel.noise, read=(0, 0, 0)).on_rgb(light, generator)
    dark = panel.noise.on_rgb(0 * light, generator)
    if panel.encoding == "linear":  # the other encodings' steps are far finer in the shadows
        dark += ROUNDING_VARIANCE**0.5 * torch.randn(dark.shape, generator=generator)
    bands, _ = _split(_mixed(apply_filter(torch.cat([shot, dark]), taps), OPPONENTS))
    lit, unlit = torch.stack([band.square().mean((2, 3)) for band in bands], 1)
    direct = (panel.core.sum() / panel.transmittance.sum()).clamp(0, 1)
    variances = torch.stack([lit * direct, lit * (1 - direct), unlit + 1e-10], -1)
    # Taking a strong veil away leaves errors of its own, in all but the finest octave.
    variances[1:] *= 1 + 1.2 * (1 - direct) ** 2
    return variances


def remove_noise(image: Tensor, variances: Tensor) -> Tensor:
    """Denoise B x 3 x H x W, whose noise is some multiple of `noise_by_octave`'s ``variances``."""
    level = _halved(image.mean(1, keepdim=True)).clamp(min=0)
    # Each full-size image is let go as soon as it can be: they set a large photo's peak memory.
    image = _mixed(image, OPPONENTS)
    bands, result = _split(image)
    del image
    mean, gain = level.mean((2, 3), keepdim=True), None
    for octave, (near, far, dark) in enumerate(variances.mT[..., None, None]):
        power = F.avg_pool2d(_padded(bands[octave]).square_(), 2)
        noise = torch.addcmul(far * mean + dark, near, level)
        gain = _noise_gain(power, noise) if gain is None else gain
        kept = _share_kept(power, gain * noise)
        del power, noise
        bands[octave] = enlarge(kept, bands[octave].shape[2:]).mul_(bands[octave])
        level = _halved(level)
    while bands:
        result = enlarge(result, bands[-1].shape[2:]).add_(bands.pop())
    return _mixed(result, OPPONENTS.T)


def _share_kept(power: Tensor, noise: Tensor) -> Tensor:
    ratio = (_smoothed(power) / (_STRENGTH * noise)).clamp(max=1e3).square()
    return ratio / (1 + ratio)


def _noise_gain(power: Tensor, expected: Tensor) -> Tensor:
    """How many times the expected noise each frame has, B x 1 x 1 x 1.

    The finest colour detail is nearly all noise. Its most common strength is found by mean shift,
    so that neither texture nor clipped areas count.
    """
    ratios = (power[:, 1:] / expected[:, 1:]).mean(1, keepdim=True)
    logs = (
        F.avg_pool2d(F.pad(ratios, (0, _BLOCK - 1) * 2, mode="replicate"), _BLOCK).add(1e-3).log()
    )
    noisy = (logs > -4) + 1e-6
    weights, mode = noisy, logs
    for width in (1.5, 0.7, 0.5, 0.5, 0.5):
        mode = (logs * weights).sum((2, 3), True) / weights.sum((2, 3), True)
        weights = noisy * (torch.exp(-0.5 * ((logs - mode + width**2 / 2) / width) ** 2) + 1e-9)
    return (_TRUST * mode).exp()


def _split(rest: Tensor) -> tuple[list[Tensor], Tensor]:
    """A Laplacian pyramid, finest first, and what is left."""
    bands = []
    for _ in range(_OCTAVES):
        coarse = _reduced(rest)
        bands.append(enlarge(coarse, rest.shape[2:]).neg_().add_(rest))
        rest = coarse
    return bands, rest


def _mixed(image: Tensor, matrix: Tensor) -> Tensor:
    return (matrix.to(image) @ image.flatten(2)).view_as(image)


def _padded(image: Tensor) -> Tensor:
    return F.pad(image, (0, 1, 0, 1), mode="replicate")


def _halved(image: Tensor) -> Tensor:
    return F.avg_pool2d(_padded(image), 2)


def _reduced(image: Tensor) -> Tensor:
    """`_halved` with the weights 1, 3, 3, 1, which alias less."""
    # A convolution would first widen the three channels to a whole vector register.
    padded = F.pad(image, (1, 2, 1, 2), mode="replicate")
    rows = padded[..., 1:-2:2, :] + padded[..., 2:-1:2, :]
    rows.mul_(3).add_(padded[..., :-3:2, :]).add_(padded[..., 3::2, :])
    inner = rows[..., 1:-2:2] + rows[..., 2:-1:2]
    return inner.mul_(3).add_(rows[..., :-3:2]).add_(rows[..., 3::2]).div_(64)


def _smoothed(image: Tensor) -> Tensor:
    padded = F.pad(image, (1, 1, 1, 1), mode="replicate")
    rows = padded[..., :-2, :] + padded[..., 1:-1, :] + padded[..., 2:, :]
    return (rows[..., :-2] + rows[..., 1:-1] + rows[..., 2:]) / 9
