"""Refine the core where lamps show it best: in their flare, which draws the faintest orders.

The lamps' own levels are unknowns too, since the references clip them or round them coarsely.
"""

from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.panels.calibration.frames import Frame, enlarge, grow, local_mean, shrink, smooth
from udclib.panels.calibration.wings import Wings
from udclib.panels.convolution import continued, fast_length
from udclib.panels.panel import Panel

_BRIGHT = 3.0  # times white
_LEAST_FLARE = 500.0  # light above that, in pixels of white, from which flare shows the far orders
_GRID, _WINDOWS, _STEPS = 768, 3, 220
_CELL, _FLARE_CELLS = 16, 5
_ALIKE_PIXELS = 4  # errors in flare are shared between neighbours: this many count as one


def fit_to_lamps(frames: Sequence[Frame], panel: Panel) -> tuple[Tensor, list[Frame]]:
    """A better core than the panel's positive one, and the frames with their lamps' levels.

    The captures are free of offset and shading.
    """
    radius = panel.core.shape[-1] // 2
    windows = [
        (index, _Window(frames[index], panel, rows, columns))
        for index, rows, columns in _brightest_places(frames, _GRID - 2 * radius)
    ]
    wings = Wings(panel.core)
    wings.descend(
        lambda core: sum((window.slope(core) for _, window in windows), torch.zeros_like(core)),
        _STEPS,
        [(window.logs, 0.04) for _, window in windows],
    )
    result = list(frames)
    for index, window in windows:
        scene = result[index].scene.clone()
        area = (..., *window.place)
        scene[area] = frames[index].scene[area] * window.factors()
        result[index] = replace(result[index], scene=scene)
    return wings.value(), result


def has_flare(frames: Sequence[Frame]) -> bool:
    """Whether any frame has lamps that are worth a fit."""
    return any(_flare(frame).sum() >= _LEAST_FLARE for frame in frames)


def near_lamps(frame: Frame) -> Tensor:
    """The pixels (H x W, boolean) in the flare of bright lamps, where every fit is rough."""
    near = grow((_flare(frame) > _LEAST_FLARE / 10).float()[None, None], _FLARE_CELLS)
    return enlarge(near, _CELL, frame.size)[0, 0] > 0.5


def _flare(frame: Frame) -> Tensor:
    """The light in each cell (h x w) that is far above white and its surroundings, unlike a sky."""
    if frame.scene.max() <= _BRIGHT:
        return shrink(0 * frame.weight, _CELL)[0, 0]
    cells = shrink(frame.scene, _CELL)
    around = enlarge(local_mean(cells, torch.ones_like(cells), 3), _CELL, frame.size)
    above = (frame.scene - (_BRIGHT * around).clamp(min=_BRIGHT)).clamp_(min=0)
    return shrink(above, _CELL).mean(1)[0] * _CELL**2


def _brightest_places(frames: Sequence[Frame], side: int) -> list[tuple[int, slice, slice]]:
    """Windows around the most lamps, in different frames first: the frame, rows and columns."""
    # The root favours many lamps over one. Frames without lamps still show the PSF's centre.
    maps = [_flare(f).sqrt() + 1e-3 * shrink(f.weight, _CELL)[0, 0] for f in frames]
    maps = [
        light * (smooth(shrink(f.weight, _CELL)[0, 0], 3) > 0.1)
        for light, f in zip(maps, frames, strict=True)
    ]
    places: list[tuple[int, slice, slice]] = []
    for index in sorted(range(len(frames)), key=lambda index: -maps[index].sum()) * _WINDOWS:
        if len(places) == _WINDOWS or not maps[index].any():
            continue
        scores = smooth(maps[index], side / _CELL / 4)
        middle = divmod(int(scores.argmax()), scores.shape[1])
        starts = (
            max(min(c * _CELL - side // 2, n - side), 0)
            for c, n in zip(middle, frames[index].size, strict=True)
        )
        rows, columns = (
            slice(a, min(a + side, n)) for a, n in zip(starts, frames[index].size, strict=True)
        )
        down, along = (slice(s.start // _CELL, -(-s.stop // _CELL)) for s in (rows, columns))
        covered = maps[index][down, along]
        if covered.sum() > 1 or all(index != place[0] for place in places):
            places.append((index, rows, columns))
        covered.zero_()
    return places


class _Window:
    """A part of a frame, with a robust loss on values whose highlights are compressed."""

    def __init__(self, frame: Frame, panel: Panel, rows: slice, columns: slice) -> None:
        self.place, self._radius = (rows, columns), panel.core.shape[-1] // 2
        reach = self._radius, self._radius
        down, along = (slice(part.start, part.stop + 2 * self._radius) for part in self.place)
        mixed = panel.mix(frame.scene)
        self._haze = (panel.blur(frame.scene) - panel.through_core(mixed))[0, :, rows, columns]
        self._scene = continued(mixed, reach, panel.surround)[0, :, down, along].contiguous()
        self._grid = [fast_length(side) for side in self._scene.shape[1:]]
        capture, self._weight = (
            frame.capture[0, :, rows, columns],
            frame.weight[0, :, rows, columns],
        )
        self._knee = 2 * float(capture.median().clamp(min=0)) + 0.02
        self._target = 1 - self._knee / (capture.clamp(min=0) + self._knee)

        lamps = torch.zeros_like(frame.scene) if frame.lamps is None else frame.lamps
        clipped = continued(lamps, reach, panel.surround)[0, :, down, along] > 0
        self._unknown = (clipped | (self._scene > _BRIGHT)).flatten().nonzero()[:, 0]
        self._levels = self._scene.flatten()[self._unknown]
        # What is not clipped is known to about a step of 8 bits in the reinhard encoding.
        self._spreads = torch.where(clipped.flatten()[self._unknown], 1.5, self._levels / 60).clamp(
            max=1.5
        )
        self.logs, self._calls = torch.zeros_like(self._levels), 0

    def slope(self, core: Tensor) -> Tensor:
        """The loss's derivative by ``core``. Every other call also sets that by the levels."""
        side, turn = 2 * self._radius + 1, self._calls % 2
        self._calls += 1
        if turn == 0:
            self._scene.view(-1)[self._unknown] = self._levels * self.logs.exp()
            self._spectrum = torch.fft.rfft2(self._scene, self._grid)
        height, width = self._target.shape[1:]
        response = torch.fft.rfft2(core, self._grid)
        light = torch.fft.irfft2(self._spectrum * response, self._grid)
        light = light[:, side - 1 : side - 1 + height, side - 1 : side - 1 + width] + self._haze
        squeeze = self._knee / light.clamp_(min=0).add_(self._knee)
        error = (1 - squeeze).sub_(self._target)
        if self._calls % 20 == 1:
            self._typical = 1.5 * float(error[:, self._weight[0] > 0].abs().median()) + 1e-4
        pull = error.div_(self._typical).clamp_(-1, 1).mul_(squeeze.square_()).mul_(self._weight)
        pull = F.pad(
            pull / (self._knee * self._typical * _ALIKE_PIXELS), (side - 1, 0, side - 1, 0)
        )
        back = torch.fft.rfft2(pull, self._grid)
        if turn == 1:
            by_scene = torch.fft.irfft2(back * response.conj(), self._grid)
            by_scene = by_scene[:, : self._scene.shape[1], : self._scene.shape[2]] * self._scene
            self.logs.grad = by_scene.flatten()[self._unknown] + self.logs / self._spreads**2
        return torch.fft.irfft2(back.mul_(self._spectrum.conj()), self._grid)[:, :side, :side]

    def factors(self) -> Tensor:
        """By how much each value of the window's scene was found to be brighter."""
        factors = torch.ones_like(self._scene)
        factors.view(-1)[self._unknown] = self.logs.exp()
        return F.pad(factors, (-self._radius,) * 4)
