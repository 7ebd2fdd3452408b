"""Fit what smooth shading leaves of the flat map: patches, and bands along columns or rows.

Two halves of the frames are fitted apart, and each part is trusted as far as they agree on it.
A frame's ``scene`` is here the capture that the PSF and that shading predict.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from udclib.panels.calibration.frames import Frame, enlarge, local_mean, shrink, smooth

_BLOCK = (32, 4)  # pixels along and across the bands
_SHADING_SIGMAS = ((4, 32), (6, 6))  # in blocks
_BAND_SIGMA = 1.2


def fit_flat(frames: Sequence[Frame]) -> Tensor:
    """Gains around 1, 3 x h x w."""
    if len(frames) == 1:  # nothing tells a pattern from the ghost of the one scene
        return torch.ones(3, 1, 1)
    turned = [Frame(frame.capture.mT, frame.scene.mT, frame.weight.mT) for frame in frames]
    columns, rows = _fit_bands(frames), _fit_bands(turned)
    if columns.std() >= rows.std():
        flat = _fit_shading(frames) + columns
    else:
        flat = (_fit_shading(turned) + rows).mT
    return flat.clamp(0.2, 5).contiguous()


def _fit_shading(frames: Sequence[Frame]) -> Tensor:
    ratios, weights = _gain_errors(frames, quiet_first=False)
    flat = torch.ones_like(ratios[0])
    for sigmas in _SHADING_SIGMAS:
        layers = local_mean(ratios, weights, *sigmas)
        seen = (smooth(weights, *sigmas) / (0.1 * weights.mean() + 1e-20)).clamp(max=1)
        both = seen.prod(0) / (seen.prod(0).sum() + 1e-20)
        shared = (layers.prod(0) * both).sum().clamp(min=0)
        apart = ((layers[0] - layers[1]).square() * both).sum() / 2
        flat += shared * (layers * seen).sum(0) / (shared * seen.sum(0) + apart + 1e-12)
        ratios = ratios - layers
    return flat


def _fit_bands(frames: Sequence[Frame]) -> Tensor:
    ratios, weights = _gain_errors(frames, quiet_first=True)
    ratios = ratios - local_mean(ratios, weights, 0.5, 4)
    bands = local_mean(ratios, weights, _BAND_SIGMA, 0.3)
    # How much of one half's bands is found again in the other half.
    found = (bands.flip(0) * ratios * weights).sum((1, 2, 3))
    trust = (found / ((bands.flip(0).square() * weights).sum((1, 2, 3)) + 1e-20)).max()
    pooled = (ratios * weights).sum(0) / (weights.sum(0) + 1e-20)
    pooled = local_mean(pooled, weights.sum(0), _BAND_SIGMA, 0.3)
    # Averaging over blocks and interpolating between them both soften the bands.
    return (2 * pooled - smooth(pooled, 0.3, 0.52)) * (1.5 * trust).clamp(0, 1)


def _gain_errors(frames: Sequence[Frame], quiet_first: bool) -> tuple[Tensor, Tensor]:
    """Per half and block: how much brighter the captures are than predicted, and its weight."""
    sums = torch.zeros(2, 2, *shrink(frames[0].scene, _BLOCK).shape[1:])
    for index, frame in enumerate(frames):
        residual, weight = frame.capture - frame.scene, frame.scene * frame.weight
        if quiet_first:  # where the scene is busy, the residual is mostly the PSF's error
            clutter = shrink(residual.square().mean(1, keepdim=True), 16) + 1e-6
            weight = weight / enlarge(clutter, 16, frame.size)
        sums[:, index % 2] += shrink(torch.cat([residual * weight, frame.scene * weight]), _BLOCK)
    return sums[0] / sums[1].clamp(min=1e-9), sums[1]
