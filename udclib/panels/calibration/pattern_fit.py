"""Fit the fixed patterns: the part of the residual that is the same whatever the scene.

In these functions a frame's ``scene`` is the capture that the PSF alone predicts.
"""

import functools
from collections.abc import Iterable, Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.panels.calibration.flat_fit import fit_flat
from udclib.panels.calibration.frames import (
    Frame,
    enlarge,
    grow,
    local_mean,
    shrink,
    smooth,
    without_haze,
)
from udclib.panels.calibration.movement import find_movement
from udclib.panels.enlarging import enlarge as enlarge_to
from udclib.panels.patterns import Patterns, local_contrast

_DARK_CELL = 8
_LEAST_FIELD = torch.tensor([0.07, 0.07, 0.02])  # shifts and contrast that are worth undoing
_MAX_HOT_PIXELS = 5000


def fit_patterns(frames: Sequence[Frame], shading: Tensor, with_field: bool) -> Patterns:
    """Fit the shift, the stray light and the bands to frames of one size, given their shading.

    The field is a first-order change, which is too rough for frames with bright lamps.
    """
    size, patterns = frames[0].size, Patterns.of_shading(shading)
    if with_field:
        gain = enlarge_to(shading[None], size)
        shaded = (replace(frame, scene=gain * frame.scene) for frame in frames)
        field = _fit_field([frame.without(find_movement(frame)) for frame in shaded])
        patterns = replace(patterns, field=field)
    frames = [replace(frame, scene=patterns.apply(frame.scene)) for frame in frames]
    stray = _find_stray_light(frames)
    clear = enlarge(stray, _DARK_CELL, size) == 0
    flat = fit_flat([replace(frame, weight=frame.weight * clear) for frame in frames])
    shape = [max(sides) for sides in zip(flat.shape[1:], shading.shape[1:], strict=True)]
    gain, both = (F.interpolate(flat[None], each, mode="bilinear") for each in (size, shape))
    both = both * F.interpolate(shading[None], shape, mode="bilinear")
    patterns = replace(patterns, flat=both[0].half().float())
    if not stray.any():
        return patterns

    excess = _total(shrink((f.capture - gain * f.scene) * f.weight, _DARK_CELL) for f in frames)
    count = _total(shrink(f.weight, _DARK_CELL) for f in frames)
    fade = local_mean(stray, torch.ones_like(stray), 1)
    dark = local_mean(excess / count.clamp(min=1e-6), count, 1.2, 0.6) * fade
    return replace(patterns, dark=dark[0].half().float())


def with_hot_pixels(patterns: Patterns, frames: Sequence[Frame]) -> Patterns:
    """Add the pixels that stand out of the noise in every frame that shows them.

    The frames' scenes have been through ``patterns``.
    """
    size = frames[0].size
    excess, scores, lowest = torch.zeros(1, 3, *size), torch.zeros(1, 3, *size), torch.tensor(9.0)
    for frame in frames:
        residual = without_haze(frame.capture - frame.scene, frame.weight)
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


def _fit_field(frames: Sequence[Frame]) -> Tensor | None:
    """Polynomial maps of shift and contrast, from the residual's likeness to what they would do."""
    sums = torch.tensor(0.0)
    for frame in frames:
        effects = [-slope for slope in torch.gradient(frame.scene, dim=(2, 3))]
        effects = [part * frame.weight for part in (*effects, local_contrast(frame.scene))]
        residual = local_contrast((frame.capture - frame.scene) * frame.weight)
        products = [shrink((a * b).sum(1), 16) for a in effects for b in (*effects, residual)]
        sums = sums + torch.cat(products).unflatten(0, (3, 4)).double()
    terms = _polynomials(*sums.shape[2:])
    gram = torch.einsum("abyx,iyx,jyx->aibj", sums[:, :3], terms, terms).flatten(2).flatten(0, 1)
    right = torch.einsum("ayx,iyx->ai", sums[:, 3], terms).flatten()
    ridge = sums[:, :3].diagonal().sum((0, 1)).repeat_interleave(len(terms)) * 0.01 + 1e-3
    weights = torch.linalg.solve(gram + ridge.diag(), right).view(3, -1)
    field = torch.einsum("ai,iyx->ayx", weights, _polynomials(16, 16)).float()
    # A polynomial swings where there is little to fit, so each map is judged where there is much.
    maps, evidence = (
        torch.einsum("ai,iyx->ayx", weights, terms),
        sums[:, :3].diagonal().movedim(2, 0),
    )
    sizes = ((maps**2 * evidence).sum((1, 2)) / (evidence.sum((1, 2)) + 1e-20)).sqrt()
    if not (field := field * (sizes > _LEAST_FIELD)[:, None, None]).any():
        return None
    return torch.cat([field[:2].clamp(-1, 1), field[2:].clamp(-0.3, 0.3)])


def _polynomials(height: int, width: int) -> Tensor:
    """Chebyshev polynomials over the frame, up to the fourth degree."""
    y, x = (((2 * torch.arange(n).double() + 1) / n - 1).acos() for n in (height, width))
    degrees = [(i, j) for i in range(5) for j in range(5 - i)]
    return torch.stack([torch.outer((i * y).cos(), (j * x).cos()) for i, j in degrees])


def _find_stray_light(frames: Sequence[Frame]) -> Tensor:
    """The cells that are much too bright in at least two frames, and in all that show them."""
    bright, votes = torch.tensor(True), torch.tensor(0)
    for frame in frames:
        weight = shrink(frame.weight, _DARK_CELL).floor()
        residual = shrink(frame.capture - frame.scene, _DARK_CELL).mean(1, keepdim=True)
        blobs = local_mean(residual, weight, 2) - local_mean(residual, weight, 32)
        seen = smooth(weight, 2) > 0.2
        typical = 1.5 * blobs[seen].abs().median()
        bright, votes = bright & ((blobs > 3 * typical) | ~seen), votes + seen
    return grow((bright & (votes >= 2)).float(), 5)
