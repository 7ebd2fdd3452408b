"""What a picture tells of its framing: where the hot pixels are, and what the blur is like."""

import functools
import math
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from udclib import isp
from udclib.panels.detail import FREQUENCIES, radial_frequencies
from udclib.panels.panel import Panel
from udclib.pipeline.framing import Framing

PATCH_SIDE = 64
_GRID = 12  # patches each way
_HOT_PIXELS = 256
_SPACING = 8  # pixels of the frame; nearer hot pixels would vote alike, by chance too
_MAX_CORNERS = 10_000
_ENOUGH_FOR_CHANCE = 100
_PSF_SIDE = 257
_NOISE_GRID = 256
_FIT_STEPS = 8
# What a scene's log spectrum may differ by from the usual one, and the cost of each difference:
# level, slope, curvature, three terms of direction, and edges along each axis. Then the noise's
# level, and its fall towards fine detail, which resizing and compression cause.
_SCENE_COSTS = (0, 0.02, 0.3, 0.02, 0.02, 0.003, 0.001, 0.001)
_NOISE_COSTS = (0, 0.01)
_ECHO_BAND = 0.3  # cycles a pixel; finer detail is mostly noise


def match_hot_pixels(image: Tensor, framing: Framing, panel: Panel) -> tuple[float, Framing]:
    """How plainly the panel's hot pixels show in 1 x C x H x W, in standard deviations of chance.

    Also returns ``framing`` with its window moved to where they show best.
    """
    if framing.window is None or panel.patterns is None or panel.frame_size is None:
        return 0.0, framing
    places, levels = _scattered_hot_pixels(panel, _SPACING * math.ceil(framing.scale))
    window = torch.tensor(framing.window)
    choices = torch.tensor(panel.frame_size) - window + 1
    corners = torch.tensor([framing.corner])
    if choices.prod() <= _MAX_CORNERS:
        corners = torch.cartesian_prod(*map(torch.arange, choices.tolist()))

    # The places are flipped and not the frame, which would be copied.
    pixels = image[0].mT if framing.turn.swapped else image[0]
    sides = torch.tensor(pixels.shape[1:])
    at = ((places - corners[:, None] + 0.5) * sides / window).floor().long()
    for stored_axis in framing.turn.flips:
        axis = stored_axis % 2 ^ framing.turn.swapped
        at[..., axis] = sides[axis] - 1 - at[..., axis]
    step = 2 * max(round(1 / framing.scale), 1)  # in a mosaic, a neighbour of the same colour
    if sides.min() <= 2 * step:
        return 0.0, framing
    inside = ((at >= step) & (at < sides - step)).all(-1)
    y, x = (at * inside[..., None]).unbind(-1)
    excess = 4 * pixels[:, y, x]
    for down, right in ((step, 0), (-step, 0), (0, step), (0, -step)):
        excess -= pixels[:, y + down, x + right]
    votes = (excess * levels.T[:, None]).sum(0).sign() * inside
    scores = votes.sum(1) / inside.sum(1).clamp(min=1).sqrt()
    if len(corners) >= _ENOUGH_FOR_CHANCE:  # the wrong places show what chance does in this picture
        scores = (scores - scores.median().clamp(min=0)) / scores.std().clamp(min=1)
    top, left = corners[scores.argmax()].tolist()
    return scores.max().item(), replace(framing, corner=(top, left))


class BlurEvidence:
    """The spectra of a frame's busier patches, held against the panel's blur in each framing.

    :param image: 1 x 3 x H x W in ``encoding``, or a linear mosaic in the order ``cfa``.
    """

    def __init__(
        self, image: Tensor, encoding: isp.Encoding, cfa: isp.CFA | None, panel: Panel
    ) -> None:
        side, self._panel = PATCH_SIDE, panel
        rows, columns = (
            sorted({i * (length - side) // (_GRID - 1) // 2 * 2 for i in range(_GRID)})
            for length in image.shape[2:]
        )
        patches = torch.cat([image[..., y : y + side, x : x + side] for y in rows for x in columns])
        green = (isp.demosaic(patches, cfa) if cfa else patches)[:, 1]
        light = isp.decode(green[green.std((1, 2)).topk(-(-len(green) // 2)).indices], encoding)
        #: False for a flat frame, which shows no blur.
        self.has_detail = bool(green.std((1, 2)).max() > 1e-3)
        taper = torch.hann_window(side)
        self._waves = torch.fft.fft2((light - light.mean((1, 2), True)) * taper * taper[:, None])
        self._log_power = (self._waves.real**2 + self._waves.imag**2 + 1e-9).log().mean(0)
        self._frequencies, self._radius = torch.fft.fftfreq(side), radial_frequencies(side)

    def misfit(self, framing: Framing, finest: float) -> float:
        """The log of how badly a usual scene, the blur and noise explain the patches' power.

        This tells the scale, and the direction of the blur. A half turn does not change it.
        Frequencies above ``finest`` cycles a pixel are left out.
        """
        y, x = torch.meshgrid(self._frequencies, self._frequencies, indexing="ij")
        measured = torch.maximum(y.abs(), x.abs()) <= finest
        used = measured & (x >= 0) & (self._radius > 2.5 / PATCH_SIDE)
        if used.sum() < 4 * len(_SCENE_COSTS):
            return 0.0
        power = (self._response(framing).abs().square() + 1e-4) * self._scene_power(framing.scale)
        for axis in (0, 1):  # what the taper does to a spectrum
            power = (4 * power + power.roll(1, axis) + power.roll(-1, axis)) / 6
        half = _NOISE_GRID // 2
        index = (self._frequencies / framing.scale * _NOISE_GRID).round().long().clamp(-half, half)
        noise = _noise_power(self._panel)[index[:, None], index]

        y, x, radius = y[used], x[used], self._radius[used]
        one, slope, angle = torch.ones_like(radius), (radius / 0.1).log(), torch.atan2(y, x)
        directions = (2 * angle).cos(), (2 * angle).sin(), (4 * angle).cos()
        axes = ((-((f * PATCH_SIDE / 1.2) ** 2)).exp() for f in (y, x))
        return _fit(
            self._log_power[used],
            (power[used].log(), torch.stack([one, slope, slope**2, *directions, *axes])),
            (noise[used].log(), torch.stack([one, (radius / 0.4) ** 2])),
            weights=1 / radius,
        )

    def echoes(self, framing: Framing) -> float:
        """The log of how spread out edges are, once the blur's phase is undone.

        A lopsided blur that is undone the wrong way round leaves two echoes of each edge.
        """
        flatten = (-self._log_power / 2 - (self._radius / _ECHO_BAND) ** 2).exp()
        undo = (self._response(framing).sgn().conj() * flatten)[:, : PATCH_SIDE // 2 + 1]
        edges = torch.fft.irfft2(self._waves[..., : undo.shape[1]] * undo).abs() + 1e-12
        return (edges.mean((1, 2)) / edges.square().mean((1, 2)).sqrt()).log().mean().item()

    def _response(self, framing: Framing) -> Tensor:
        """The frequency response of as much of the PSF as a patch can show."""
        offsets = (torch.arange(_PSF_SIDE) - _PSF_SIDE // 2) / framing.scale
        near = (1.5 - 3 * offsets.abs() / PATCH_SIDE).clamp(0, 1)
        waves = torch.exp(-2j * math.pi * self._frequencies[:, None] * offsets) * near
        response = waves @ framing.turn.apply(_psf(self._panel)).to(torch.cfloat) @ waves.T
        return response / response[0, 0].abs()

    def _scene_power(self, scale: float) -> Tensor:
        at = (self._radius.clamp(min=1 / PATCH_SIDE) / scale).log().numpy()
        known = np.log(FREQUENCIES)
        coarser = 2.4 * (known[0] - at).clip(0)  # the usual power law
        log_power = np.interp(at, known, np.log(self._panel.detail.brightness)) + coarser
        return torch.from_numpy(log_power).float().exp()


def _fit(
    seen: Tensor, picture: tuple[Tensor, Tensor], noise: tuple[Tensor, Tensor], weights: Tensor
) -> float:
    """Fit the sum of two spectra to ``seen`` by Gauss-Newton, and return the log of the error.

    All are logs. Each of the two is its expected shape, and the terms that may be added to that.
    """
    costs, split = torch.tensor(_SCENE_COSTS + _NOISE_COSTS), len(_SCENE_COSTS)
    amounts, weights = torch.zeros_like(costs), weights / weights.sum()
    amounts[0], amounts[split] = ((seen - part[0]).quantile(0.1) for part in (picture, noise))
    for _ in range(_FIT_STEPS):
        signal = picture[0] + amounts[:split] @ picture[1]
        total = torch.logaddexp(signal, noise[0] + amounts[split:] @ noise[1])
        share, error = (signal - total).exp(), seen - total
        misfit = weights @ error**2 + costs @ amounts**2
        slopes = torch.cat([share * picture[1], (1 - share) * noise[1]])
        normal = slopes * weights @ slopes.T + (costs + 1e-3).diag()
        amounts += torch.linalg.solve(normal, slopes * weights @ error - costs * amounts).clamp(
            -2, 2
        )
    return misfit.log().item()


@functools.lru_cache(16)
def _scattered_hot_pixels(panel: Panel, cell: int) -> tuple[Tensor, Tensor]:
    """The places and levels of the strongest hot pixels, at most one in each ``cell``."""
    assert panel.patterns is not None
    places, levels = panel.patterns.hot_positions.cpu(), panel.patterns.hot_levels.cpu()
    order = levels.norm(dim=1).argsort(descending=True)
    firsts = np.unique((places[order] // cell).numpy(), axis=0, return_index=True)[1]
    chosen = order[np.sort(firsts)[:_HOT_PIXELS]]
    return places[chosen], levels[chosen]


@functools.lru_cache(4)
def _psf(panel: Panel) -> Tensor:
    """The middle of the whole PSF, for green."""
    point = torch.zeros(1, 3, _PSF_SIDE, _PSF_SIDE)
    point[..., _PSF_SIDE // 2, _PSF_SIDE // 2] = 1
    return panel.to("cpu").blur(point)[0, 1]


@functools.lru_cache(4)
def _noise_power(panel: Panel) -> Tensor:
    """The shape of green's noise after demosaicing, above a white floor from rounding."""
    power = panel.noise.unit_spectra(_NOISE_GRID)[..., 1, 1].sum(0)
    return power / power.mean() + 0.15
