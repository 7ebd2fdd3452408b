"""Fit a whole panel, part by part, to pairs in linear light."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
import torch.nn.functional as F
from torch import Tensor

from udclib.panels.bending import softness
from udclib.panels.calibration.core_fit import fit_core
from udclib.panels.calibration.crosstalk_fit import fit_crosstalk
from udclib.panels.calibration.frames import Frame
from udclib.panels.calibration.geometry_fit import find_bend, find_surround, in_cells
from udclib.panels.calibration.pattern_fit import fit_patterns, with_hot_pixels
from udclib.panels.calibration.spectra import fit_detail, fit_noise, sample_noise
from udclib.panels.calibration.veil_fit import fit_wide_kernel
from udclib.panels.convolution import convolve
from udclib.panels.panel import Panel
from udclib.panels.veil import Veil

_CORE_RADIUS = 20
_VEIL_CELLS = 512  # along the frame's longer side, at most
_VEIL_TERMS = 20
_ENDLESS = (256, 256, 256, 256)


def fit_roughly(frames: Sequence[Frame]) -> Panel:
    """A coarse veil and a core: enough to compare encodings, and the start for `refine`."""
    radius = min(_CORE_RADIUS, *(min(frame.size) // 8 for frame in frames))
    panel = Panel(F.pad(torch.ones(3, 1, 1), (radius,) * 4))
    if len({frame.size for frame in frames}) == 1:
        surround = find_surround(frames, 4 * _finest_cell(frames))
        panel = replace(panel, frame_size=frames[0].size, surround=surround)
    return _with_core(_with_veil(panel, frames, fine=False), frames)


def refine(panel: Panel, frames: Sequence[Frame]) -> Panel:
    """Alternate between the fixed patterns and the PSF."""
    for fine in (False, True):
        if panel.frame_size is not None:
            panel = replace(panel, patterns=fit_patterns(_predicted(panel, frames)))
        corrected = [_without_patterns(panel, frame) for frame in frames]
        panel = replace(panel, crosstalk=fit_crosstalk(panel, corrected))
        if panel.surround is not None and not fine:
            mixed, cell = _mixed(panel, corrected), _finest_cell(frames)
            panel = replace(panel, bend=find_bend(mixed, 2 * cell, panel.surround))
        panel = _with_core(_with_veil(panel, corrected, fine), corrected)
    return panel


def finish(panel: Panel, frames: Sequence[Frame]) -> Panel:
    """Given the PSF, fit the fixed patterns with their hot pixels, the noise and the detail."""
    predicted = _predicted(panel, frames)
    if panel.frame_size is not None:
        patterns = with_hot_pixels(fit_patterns(predicted), predicted)
        predicted = [replace(frame, scene=patterns.apply(frame.scene)) for frame in predicted]
        panel = replace(panel, patterns=patterns)
    # The noise follows the level of the capture, offset included.
    offset = _offset(panel)
    levels = [Frame(f.capture + offset, f.scene + offset, f.weight) for f in predicted]
    return replace(panel, noise=fit_noise(sample_noise(levels)), detail=fit_detail(frames))


def _finest_cell(frames: Sequence[Frame]) -> int:
    return 4 * math.ceil(max(max(frame.size) for frame in frames) / 4 / _VEIL_CELLS)


def _offset(panel: Panel) -> Tensor:
    return torch.tensor(panel.offset)[:, None, None]


def _predicted(panel: Panel, frames: Sequence[Frame]) -> list[Frame]:
    return [Frame(f.capture - _offset(panel), panel.blur(f.scene), f.weight) for f in frames]


def _mixed(panel: Panel, frames: Sequence[Frame]) -> list[Frame]:
    return [replace(frame, scene=panel.mix(frame.scene)) for frame in frames]


def _without_patterns(panel: Panel, frame: Frame) -> Frame:
    if panel.patterns is None:
        return frame
    capture = panel.patterns.remove(frame.capture - _offset(panel)) + _offset(panel)
    return replace(frame, capture=capture)


def _with_veil(panel: Panel, frames: Sequence[Frame], fine: bool) -> Panel:
    cell = _finest_cell(frames) * (1 if fine else 2)
    shape = panel.core / panel.core.sum((1, 2), keepdim=True)
    sharp = [replace(frame, scene=convolve(frame.scene, shape)) for frame in _mixed(panel, frames)]
    cells = in_cells(sharp, cell, panel.surround or _ENDLESS, panel.bend)
    growth, samples = (0.22, 60_000) if fine else (0.5, 15_000)
    fit = fit_wide_kernel(cells, growth, samples, lopsided=fine)

    # What lands well within the core's reach is the core's to explain.
    kernel, reach = fit.kernel.clone(), panel.core.shape[-1] // 3 // cell
    y, x = kernel.shape[1] // 2, kernel.shape[2] // 2
    centre = kernel[:, y - reach : y + reach + 1, x - reach : x + reach + 1]
    gain = centre.sum((1, 2), keepdim=True).maximum(0.02 * kernel.sum((1, 2), keepdim=True) + 1e-6)
    centre.zero_()
    # Each resampling between cells and pixels softens the veil, so it is stored sharpened.
    for axis in (1, 2):
        peaks = 2 * kernel - kernel.roll(1, axis) - kernel.roll(-1, axis)
        kernel = kernel + softness(panel.bend) * peaks
    veil = Veil.from_kernel(kernel / gain, cell, _VEIL_TERMS)
    veil = Veil(
        veil.vertical.half().float(), veil.horizontal.half().float(), cell
    )  # a smaller file
    red, green, blue = fit.offset.clamp(-1, 1).tolist()
    return replace(panel, core=shape * gain, veil=veil, offset=(red, green, blue))


def _with_core(panel: Panel, frames: Sequence[Frame]) -> Panel:
    veil_alone = replace(panel, core=torch.ones(3, 1, 1))
    core = fit_core(_predicted(veil_alone, frames), panel.core)
    # Fine detail gives the core's shape, and the veil's fit has given its sum.
    y = torch.hann_window(core.shape[-1] + 2, False)[1:-1]
    missing = (panel.core - core).sum((1, 2), keepdim=True)
    return replace(panel, core=core + missing * torch.outer(y, y) / y.sum() ** 2)
