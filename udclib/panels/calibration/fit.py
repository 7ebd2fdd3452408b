"""Fit a whole panel to pairs in linear light: what is broad, then the core, then the rest."""

import math
from collections.abc import Sequence
from dataclasses import replace

import torch
from torch import Tensor

from udclib.isp import Encoding
from udclib.panels.bending import softness
from udclib.panels.calibration.broad_fit import (
    CROSSTALK,
    OFFSET,
    TONE,
    USUAL_TRUST,
    Broad,
    BroadFit,
    Trust,
    split_peak,
)
from udclib.panels.calibration.core_fit import fit_core
from udclib.panels.calibration.frames import Frame
from udclib.panels.calibration.geometry_fit import with_geometry
from udclib.panels.calibration.lamp_fit import fit_to_lamps, has_flare, near_lamps
from udclib.panels.calibration.movement import find_movement
from udclib.panels.calibration.pattern_fit import fit_patterns, with_hot_pixels
from udclib.panels.calibration.spectra import fit_detail, fit_misfit, fit_noise, sample_noise
from udclib.panels.enlarging import enlarge
from udclib.panels.panel import Panel, add_levels
from udclib.panels.patterns import Patterns
from udclib.panels.veil import Veil, resample_kernel, sharpened

_CORE_RADIUS, _BENT_CORE_RADIUS, _FILTER_REACH = 120, 48, 12
_CELLS = 256  # of the veil, along the frame's longer side, at most
_VEIL_TERMS = 20
# The share of the first veil, near the centre, that the core takes over. Fine detail alone says
# little of the core's sum, so the rest is room for the last veil to put it right.
_TO_THE_CORE = 0.85
_CLEARLY_BETTER = 0.85  # of the misfit, before the references' exposure or tone is changed
# How fast the tents widen, and the samples that they are fitted to.
_ROUGH, _COARSE, _FINE = (1.0, 4000), (0.8, 16_000), (0.55, 20_000)
# A veil with most of the light stands out from the noise, and the inverse multiplies its errors.
# So its fit is finer, and leans less on the priors.
_DENSE_SHARE, _DENSE_FINE, _DENSE_TRUST = 0.65, (0.35, 40_000), Trust(alike=3, levels=1)


class RoughFit:
    """A quick fit to green thumbnails, by which encodings are compared and geometry is searched."""

    def __init__(self, frames: Sequence[Frame], encoding: Encoding) -> None:
        self.encoding, self.cell = encoding, 2 * _finest_cell(frames)
        self.shrunk = self.cell // 4
        self.thumbnails = [frame.shrunk(self.shrunk) for frame in frames]
        self.fit = BroadFit([frame.green() for frame in self.thumbnails], self.cell, self.shrunk)
        self.state = replace(self.fit.start(), fits_gains=True)
        for _ in range(4):
            self.state = self.fit.improve(self.state, *_ROUGH, False)
        self.misfit = self.fit.misfit(self.state, encoding)
        veil_share = split_peak(self.state.kernel)[1].sum() / self.state.kernel.sum()
        is_dense = veil_share > _DENSE_SHARE
        self.fine, self.trust = (_DENSE_FINE, _DENSE_TRUST) if is_dense else (_FINE, USUAL_TRUST)


def fit_optics(frames: Sequence[Frame], rough: RoughFit) -> tuple[Panel, list[Frame], bool]:
    """A panel with its PSF and shading, and the frames with their references put right.

    The third result tells whether that changed their exposures or tone, and not only their lamps.
    """
    size = frames[0].size if len({frame.size for frame in frames}) == 1 else None
    state, frames = _fit_coarsely(frames, rough, size is not None)
    # A core is the same everywhere, so far orders that curve are better left to the veil.
    radius = _BENT_CORE_RADIUS if state.bend else _CORE_RADIUS
    radius = min(radius, *(min(frame.size) // 4 for frame in frames))
    flare = has_flare(frames)
    peak, start, state = _hand_over(state, radius, 1.0 if flare else _TO_THE_CORE)
    panel = _panel(state, torch.ones(3, 1, 1), size)
    plain = [replace(frame, capture=_without_camera(panel, frame.capture)) for frame in frames]
    if flare:
        core, plain = fit_to_lamps(plain, replace(panel, core=start + peak * _spot(radius)))
        frames = [replace(f, scene=lit.scene) for f, lit in zip(frames, plain, strict=True)]
    else:
        plain = [replace(frame, scene=panel.blur(frame.scene)) for frame in plain]
        core = fit_core(plain, start, peak, state.surround)
    panel = replace(panel, core=core)
    del plain

    sharp = [Frame(f.capture, panel.through_core(panel.mix(f.scene)), f.weight) for f in frames]
    fine = BroadFit(sharp, _finest_cell(frames), blurred=True, trust=rough.trust)
    state.camera[:, CROSSTALK] = 0
    final = fine.improve(fine.start(replace(state, fits_gains=False, fits_tone=False)), *rough.fine)
    panel = replace(_panel(final, core, size), crosstalk=panel.crosstalk, encoding=rough.encoding)
    return panel, frames, state.fits_gains


def finish(
    panel: Panel, frames: Sequence[Frame], regraded: bool, gains: Sequence[float]
) -> tuple[Panel, list[Tensor], list[Tensor]]:
    """Add the fixed patterns, the noise and the detail.

    Also return each predicted capture, and each frame's pixels in which something moved.
    ``regraded`` references are too uncertain to show more patterns than shading and hot pixels.
    ``gains`` are the white balance with which the captures were developed from mosaics.
    """
    flare = [near_lamps(frame) for frame in frames]
    lit = [
        Frame(add_levels(f.capture, panel.offset, -1), panel.blur(f.scene), f.weight).without(near)
        for f, near in zip(frames, flare, strict=True)
    ]
    if (patterns := panel.patterns) is not None:
        if not regraded:
            patterns = fit_patterns(lit, patterns.flat, with_field=not has_flare(frames))
        lit = [replace(frame, scene=patterns.apply(frame.scene)) for frame in lit]
        patterns = with_hot_pixels(patterns, lit)
        rows, columns = patterns.hot_positions.long().T
        for frame in lit:
            frame.scene[0, :, rows, columns] += patterns.hot_levels.T
        panel = replace(panel, patterns=patterns)
    moved = [find_movement(frame) & ~near for frame, near in zip(lit, flare, strict=True)]
    predicted = [add_levels(frame.scene, panel.offset) for frame in lit]
    frames = [f.without(a | b) for f, a, b in zip(frames, moved, flare, strict=True)]
    frames_predicted = [replace(f, scene=p) for f, p in zip(frames, predicted, strict=True)]
    noise, detail = fit_noise(sample_noise(frames_predicted), gains), fit_detail(frames)
    # New scenes fit worse than these did.
    misfit = 2 * fit_misfit(frames_predicted, noise, detail, float(panel.core.sum()) / 3)
    misfit = min(max(misfit, panel.misfit), 1.0)
    return replace(panel, noise=noise, detail=detail, misfit=misfit), predicted, moved


def _fit_coarsely(
    frames: Sequence[Frame], rough: RoughFit, one_size: bool
) -> tuple[Broad, list[Frame]]:
    """The broad fit with a point for a core, and the frames as it corrects them."""
    plain = replace(rough.state, fits_gains=False, gains=0 * rough.state.gains)
    state, least = plain, math.inf
    for rival, rounds in ((plain, 2), (rough.state, 1), (replace(rough.state, fits_tone=True), 3)):
        for _ in range(rounds):
            rival = rough.fit.improve(rival, *_ROUGH, False)
        if (misfit := rough.fit.misfit(rival)) < _CLEARLY_BETTER * least:
            state, least = rival, misfit
    if one_size:
        # Flare needs a wide core, which cannot bend.
        state = with_geometry(rough.fit, state, may_bend=not has_flare(frames))

    fit = BroadFit(rough.thumbnails, rough.cell, rough.shrunk, trust=rough.trust)
    start = fit.start()
    tint = start.kernel.sum((1, 2), keepdim=True)
    state = replace(state, camera=state.camera.repeat(3, 1), gains=state.gains.repeat(1, 3))
    state = fit.start(replace(state, kernel=state.kernel * tint / tint[1]))
    for _ in range(4 if any(frame.lamps is not None for frame in frames) else 2):
        state = fit.improve(state, *_COARSE)

    corrected = fit.corrected(frames, state)
    if state.fits_gains:  # no one exposure is the right one, so the references keep their mean
        means = [
            sum((f.scene * f.weight).sum((0, 2, 3)) for f in part) for part in (frames, corrected)
        ]
        scale = torch.as_tensor(means[0] / (means[1] + 1e-12))[:, None, None].clamp(min=1e-3)
        # Unless they are the darker ones: a panel that added light would turn white to grey.
        scale = scale.maximum(state.kernel.sum((1, 2), keepdim=True))
        corrected = [replace(frame, scene=frame.scene * scale) for frame in corrected]
        state = replace(state, kernel=state.kernel / scale, gains=torch.zeros_like(state.gains))
    state.camera[:, TONE] = 0
    return state, corrected


def _hand_over(state: Broad, radius: int, share: float) -> tuple[Tensor, Tensor, Broad]:
    """A core's peak and wings, which take a ``share`` of the light within ``radius``; the rest."""
    y, x = (side // 2 for side in state.kernel.shape[1:])
    rows, columns = (torch.arange(-steps, steps + 1) * state.cell for steps in (y, x))
    fade = (5 * (1 - torch.hypot(rows[:, None].float(), columns.float()) / radius)).clamp(0, 1)
    moved = share * fade * state.kernel
    # The central cell holds the peak, and as much of the wings as its brightest neighbour.
    moved[:, y, x] = 0
    moved[:, y, x] = moved.amax((1, 2)).minimum(state.kernel[:, y, x] / 2)
    peak = state.kernel[:, y, x] - moved[:, y, x]
    wings = resample_kernel(moved, state.cell, 1, (radius, radius))
    wings += 1e-3 * peak[:, None, None] / wings[0].numel()  # a factor cannot raise a zero
    # The veil is measured against the core.
    veil = (state.kernel - moved) / (peak + moved.sum((1, 2)))[:, None, None]
    veil[:, y, x] = 1
    return peak[:, None, None], wings, replace(state, kernel=veil)


def _spot(radius: int) -> Tensor:
    """A peak with wide skirts, from which factors can make any blur."""
    places = torch.arange(-radius, radius + 1)
    spot = (1 + places[:, None] ** 2 + places**2) ** -2.0
    return spot / spot.sum()


def _panel(state: Broad, core: Tensor, size: tuple[int, int] | None) -> Panel:
    """The panel in which ``state`` follows ``core``."""
    gain, kernel = split_peak(state.kernel)
    # Each resampling between cells and pixels softens the veil, so it is stored sharpened.
    veil = Veil.from_kernel(sharpened(kernel / gain, softness(state.bend)), state.cell, _VEIL_TERMS)
    red, green, blue = state.camera[:, OFFSET].flatten().clamp(-1, 1).tolist()
    first, second, third = map(tuple, state.crosstalk().tolist())
    flat = size and state.shading(*(math.ceil(64 * side / max(size)) for side in size)).clamp(
        0.05, 20
    )
    return Panel(
        (core * gain).half().float(),  # a smaller file
        Veil(veil.vertical.half().float(), veil.horizontal.half().float(), veil.cell),
        offset=(red, green, blue),
        frame_size=size,
        patterns=None if flat is None else Patterns.of_shading(flat),
        surround=state.surround,
        bend=state.bend,
        crosstalk=(first, second, third),
        filter_reach=_FILTER_REACH,
        follows_noise=True,
    )


def _without_camera(panel: Panel, capture: Tensor) -> Tensor:
    light = add_levels(capture, panel.offset, -1)
    return light / enlarge(panel.patterns.flat[None], light.shape[2:]) if panel.patterns else light


def _finest_cell(frames: Sequence[Frame]) -> int:
    return 4 * math.ceil(max(max(frame.size) for frame in frames) / 4 / _CELLS)
