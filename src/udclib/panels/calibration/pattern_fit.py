"""Fit the fixed patterns: the part of the residual that is the same whatever the scene.

In these functions a frame's ``scene`` is the capture that the PSF alone predicts.
"""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.panels.calibration.frames import (
    Frame,
    enlarge,
    grow,
    local_mean,
    shrink,
    smooth,
    without_haze,
)
from udclib.panels.patterns import Patterns, displace

_DARK_CELL = 8
_BAND_BLOCK = (64, 2)  # along and across the bands
_MAX_HOT_PIXELS = 5000


def fit_patterns(frames: Sequence[Frame]) -> Patterns:
    """Fit the shift, the stray light and the flat map to frames of one size."""
    size, shift = frames[0].size, _fit_shift(frames)
    field = F.interpolate(shift[None], size, mode="bilinear")
    frames = [replace(frame, scene=displace(frame.scene, field)) for frame in frames]
    stray = _find_stray_light(frames)
    clear = enlarge(stray, _DARK_CELL, size) == 0
    flat = _fit_flat([replace(frame, weight=frame.weight * clear) for frame in frames])

    dark = torch.zeros(3, 1, 1)
    if stray.any():
        gain = F.interpolate(flat[None], size, mode="bilinear")
        excess = _total(shrink((f.capture - gain * f.scene) * f.weight, _DARK_CELL) for f in frames)
        count = _total(shrink(f.weight, _DARK_CELL) for f in frames)
        fade = local_mean(stray, torch.ones_like(stray), 1)
        dark = (local_mean(excess / count.clamp(min=1e-6), count, 1.5, 0.6) * fade)[0]
    no_positions = torch.zeros(0, 2, dtype=torch.int32)
    return Patterns(
        flat.half().float(), dark.half().float(), no_positions, torch.zeros(0, 3), shift
    )


def with_hot_pixels(patterns: Patterns, frames: Sequence[Frame]) -> Patterns:
    """Add the pixels that stand out of the noise in every frame that shows them."""
    size = frames[0].size
    excess, scores, lowest = torch.zeros(1, 3, *size), torch.zeros(1, 3, *size), torch.tensor(9.0)
    for frame in frames:
        residual = without_haze(frame.capture - patterns.apply(frame.scene), frame.weight)
        spread = 1.25 * local_mean(shrink(residual.abs(), 4), shrink(frame.weight, 4), 1.5)
        score = residual / (enlarge(spread, 4, size) + 1e-4)
        excess, scores = excess + residual * frame.weight, scores + score * frame.weight
        lowest = torch.minimum(lowest, torch.where(frame.weight > 0, score, 9.0))
    count = _total(frame.weight for frame in frames).clamp(min=1)
    strength = (scores / count.sqrt() * (lowest > 3)).amax(1, keepdim=True)
    cutoff = strength.flatten().topk(min(_MAX_HOT_PIXELS, strength.numel())).values[-1]
    hot = grow((strength > cutoff.clamp(min=6)).float(), 1)[0, 0] > 0  # demosaicing spreads them
    levels = (excess / count)[0, :, hot].T
    return replace(patterns, hot_positions=hot.nonzero().int(), hot_levels=levels.half().float())


def _total(tensors: Iterable[Tensor]) -> Tensor:
    return functools.reduce(torch.add, tensors)


def _fit_shift(frames: Sequence[Frame]) -> Tensor:
    """A quadratic displacement field, 2 x 9 x 9, from the residual's likeness to the gradient."""
    gram, right = torch.zeros(12, 12).double(), torch.zeros(12).double()
    for frame in frames:
        residual = without_haze(frame.capture - frame.scene, frame.weight) * frame.weight
        slopes = [-slope * frame.weight for slope in torch.gradient(frame.scene, dim=(2, 3))]
        sums = torch.stack(
            [shrink(a * b, 16).sum((0, 1)) for a in slopes for b in (*slopes, residual)]
        )
        terms = _quadratic_terms(*sums.shape[1:]).double()
        sums = sums.double().unflatten(0, (2, 3))
        gram += torch.einsum("abyx,iyx,jyx->aibj", sums[:, :2], terms, terms).reshape(12, 12)
        right += torch.einsum("ayx,iyx->ai", sums[:, 2], terms).flatten()
    weights = torch.linalg.solve(gram + (1e-3 * gram.diag().mean() + 1e-6) * torch.eye(12), right)
    return (
        (weights.view(2, 6).float() @ _quadratic_terms(9, 9).flatten(1)).view(2, 9, 9).clamp(-1, 1)
    )


def _quadratic_terms(height: int, width: int) -> Tensor:
    axes = [(2 * torch.arange(length) + 1) / length - 1 for length in (height, width)]
    y, x = torch.meshgrid(*axes, indexing="ij")
    return torch.stack([torch.ones_like(x), y, x, y * y, y * x, x * x])


def _find_stray_light(frames: Sequence[Frame]) -> Tensor:
    """The cells that are much too bright in at least two frames, and in all that show them."""
    bright, votes = torch.tensor(True), torch.tensor(0)
    for frame in frames:
        weight = shrink(frame.weight, _DARK_CELL).floor()
        residual = shrink(frame.capture - frame.scene, _DARK_CELL).mean(1, keepdim=True)
        blobs = local_mean(residual, weight, 2) - local_mean(residual, weight, 32)
        seen = smooth(weight, 2) > 0.2
        typical = 1.5 * blobs[seen].abs().median()
        bright, votes = bright & ((blobs > 2.5 * typical) | ~seen), votes + seen
    return grow((bright & (votes >= 2)).float(), 3)


def _fit_flat(frames: Sequence[Frame]) -> Tensor:
    """Shading, with bands down the columns or along the rows, whichever the frames agree on."""
    columns, agreement = _fit_column_gains(frames)
    turned = [Frame(frame.capture.mT, frame.scene.mT, frame.weight.mT) for frame in frames]
    rows, turned_agreement = _fit_column_gains(turned)
    return (columns if agreement >= turned_agreement else rows.mT).clamp(0.2, 5).contiguous()


def _fit_column_gains(frames: Sequence[Frame]) -> tuple[Tensor, float]:
    """The gains, scale by scale, each trusted as far as two halves of the frames agree on it."""
    halves = []
    for half in filter(None, (frames[::2], frames[1::2])):
        energy = _total(shrink(f.scene * f.scene * f.weight, _BAND_BLOCK) for f in half)
        excess = _total(
            shrink((f.capture - f.scene) * f.scene * f.weight, _BAND_BLOCK) for f in half
        )
        halves.append((excess / energy.clamp(min=1e-9), energy))

    flat, agreement = torch.ones_like(halves[0][0]), 0.0
    for sigmas in ((2.0, 64.0), (3.0, 12.0), (3.0, 2.5), (3.0, 0.5)):
        layers = [local_mean(ratio, energy, *sigmas) for ratio, energy in halves]
        seen = [(smooth(energy, *sigmas) > 0.02 * energy.mean()).float() for _, energy in halves]
        both = seen[0] * seen[-1]
        if len(halves) == 1 or not both.any():  # nothing tells a pattern from the scene's ghost
            break
        shared = max(float((layers[0] * layers[1] * both).sum() / both.sum()), 0)
        apart = float(((layers[0] - layers[1]).square() * both).sum() / both.sum()) / 2
        votes = layers[0] * seen[0] + layers[1] * seen[1]
        flat += shared * votes / (shared * (seen[0] + seen[1]) + apart + 1e-12)
        agreement += shared
        halves = [
            (ratio - layer, energy) for (ratio, energy), layer in zip(halves, layers, strict=True)
        ]
    return flat[0], agreement
