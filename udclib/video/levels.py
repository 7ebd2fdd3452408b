"""Keeping each part of the scene at a steady level while the camera moves.

Even with a fixed veil, the haze at a point is worked out from the light that is in the frame, and
so it changes as things enter and leave. Only wide, small changes are slowed here. No detail is
carried from frame to frame, so nothing leaves a trail.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.panels.inverse.haze_evidence import gaussian_blurs

_SIDE = 96  # of the square grid that frames are squeezed onto
_BLUR = gaussian_blurs(_SIDE, (12.0,))[0]
#: How far the input, and the correction, may each move from one frame to the next.
_STEP = 0.1 / 255
#: How far each may be held from its true level. More would cost more fidelity than it gains calm.
_MAX_OFFSET = 16 / 255
#: The same for the whole input's mean, so that a slow fade is followed.
_MAX_LAG = 6 / 255
#: Where the input changes by more, something has moved, and there is nothing to keep.
_SAME_LEVEL = 12 / 255
#: A change of the whole input above this is one of the light, and is followed at once.
_NEW_LIGHT = 2 / 255


class Leveller:
    """Takes the frames of one shot, in order."""

    def __init__(self) -> None:
        #: On the grid: the last frame's input and correction, and then the offsets of both.
        self._last: Tensor | None = None

    def __call__(self, captured: Tensor, restored: Tensor) -> Tensor:
        """``restored``, at a steady level. ``captured`` is the model's input, `squeezed`."""
        levels = torch.cat([captured, squeezed(restored) - captured], 1)
        if self._last is None:
            offsets = torch.zeros_like(levels)
        else:
            offsets = _next_offsets(self._last, levels)
            offset = (offsets[:, :3] + offsets[:, 3:]).contiguous()
            restored = _enlarged(offset, *restored.shape[2:]).add_(restored).clamp_(0, 1)
        self._last = torch.cat([levels, offsets], 1)
        return restored


def _next_offsets(last: Tensor, levels: Tensor) -> Tensor:
    """The offsets that cancel the drift of ``levels``, less one step back toward zero."""
    last, inside = _moved(last, _shift(last[:, :3].mean(1, True), levels[:, :3].mean(1, True)))
    changes, offsets = levels - last[:, :6], last[:, 6:]
    same = inside / (1 + (changes[:, :3].abs().mean(1, True) / _SAME_LEVEL) ** 4)
    support = _blurred(same)
    drift = _blurred(same * changes) / support.clamp(min=0.1)
    kept = (1.1 * support).clamp(max=1).sqrt()  # less at the edges, and where things move
    offsets = kept * offsets - drift
    fading = F.softshrink(offsets[:, :3].mean(), _MAX_LAG)
    offsets[:, :3] -= fading
    offsets[:, 3:] -= offsets[:, 3:].clamp(-4 * fading.abs(), 4 * fading.abs())
    step = _STEP + 8 * (drift[:, :3].mean().abs() - _NEW_LIGHT).relu()
    # A low strength, or a model that changes little, must not get more change from here.
    limit = (2 * levels[:, 3:].abs().mean()).clamp(max=_MAX_OFFSET)
    return (offsets - offsets.clamp(-step, step)).clamp(-limit, limit)


def squeezed(frame: Tensor) -> Tensor:
    """A frame on the grid."""
    return F.interpolate(frame, (_SIDE, _SIDE), mode="bilinear", antialias=True)


def _enlarged(grid: Tensor, height: int, width: int) -> Tensor:
    """The grid is so smooth that rows may be repeated, which costs far less than interpolating."""
    rows = F.interpolate(grid, (2 * _SIDE, width), mode="bilinear")
    return rows.index_select(2, torch.arange(height) * 2 * _SIDE // height)


def _blurred(grid: Tensor) -> Tensor:
    return _BLUR @ grid @ _BLUR.T


def _shift(before: Tensor, now: Tensor) -> Tensor:
    """Where ``now``'s content was in ``before``: (x, y) in cells.

    Phase correlation gives whole cells, and steps of Lucas and Kanade's method the rest.
    """
    window = torch.hann_window(_SIDE)
    first, second = (
        torch.fft.rfft2((grey - grey.mean()) * window * window[:, None]) for grey in (before, now)
    )
    cross = first * second.conj()
    peak = int(torch.fft.irfft2(cross / (cross.abs() + 1e-3)).argmax())
    shift = (torch.tensor([peak % _SIDE, peak // _SIDE]) + _SIDE / 2) % _SIDE - _SIDE / 2
    gradients = torch.cat(torch.gradient(now, dim=(3, 2))).flatten(1)
    for _ in range(3):
        moved, inside = _moved(before, shift)
        error = (now - moved).flatten()
        weighted = gradients * inside.flatten() / (1 + (error / _SAME_LEVEL) ** 2)
        shift += torch.linalg.solve(weighted @ gradients.T + 1e-3 * torch.eye(2), weighted @ error)
    return shift


def _moved(grid: Tensor, shift: Tensor) -> tuple[Tensor, Tensor]:
    """``grid`` read at ``shift`` from each cell, and a mask of the cells that this has covered."""
    affine = torch.cat([torch.eye(2), 2 / _SIDE * shift[:, None]], 1)
    places = F.affine_grid(affine[None], [1, 1, _SIDE, _SIDE], align_corners=False)
    inside = places.abs().amax(3)[:, None] < 1 - 0.5 / _SIDE
    return F.grid_sample(grid, places, "bicubic", "border", align_corners=False), inside.float()
