"""Undoing a veil that has not been measured."""

from dataclasses import dataclass
from typing import Annotated

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from udclib.isp.bayer import check_channels
from udclib.panels.enlarging import enlarge
from udclib.panels.inverse.haze_evidence import (
    GRID_SIDE,
    HazeReader,
    gaussian_blurs,
    saturation,
    thumbnail,
)
from udclib.schema import Range, parse

_WIDTHS = (0.8, 1.8, 4.0, 9.0, 20.0, 50.0)  # of the veil's terms, in cells of the grid
_TERMS = len(_WIDTHS) ** 2
_MAX_STRENGTH = 3.0  # three quarters of the light in the veil
_MAX_TINT = 0.1
_MAX_LOG_EXCESS = 5.0


@dataclass(frozen=True)
class DehazerConfig:
    """The arguments of :class:`Dehazer`."""

    width: Annotated[int, Range(2, 256)] = 32
    glare: bool = False


class Dehazer(nn.Module):
    """Estimates a panel's veil from the frame itself, and takes it out.

    Maps whole frames in linear light (B x 3 x H x W, of any size) to the same, not clipped::

        sharp = capture + strength * (capture - veil conv (capture + excess))

    A small network reads a thumbnail and gives the strength, the veil as a mixture of 36 separable
    Gaussians, and the ``excess`` light that clipping has hidden. It draws nothing itself: flat
    colours that are clear of clipping stay as they are, and white stays white.

    :param width: Channels of the network's first layer.
    :param glare: Also take out the wide haze of lamps. It is far more than their size shows, once
        a flare stage has shrunk them.
    """

    Config = DehazerConfig
    blurs: Tensor
    wide_terms: Tensor

    def __init__(self, width: int = 32, glare: bool = False) -> None:
        super().__init__()
        self.config = parse(DehazerConfig, DehazerConfig(width, glare), "Dehazer")
        self.register_buffer("blurs", gaussian_blurs(GRID_SIDE, _WIDTHS), persistent=False)
        # Glare starts as a wide glow: what is narrow has gone with the flare.
        order = torch.arange(len(_WIDTHS), dtype=torch.float32, device="cpu").clamp(max=3)
        self.register_buffer(
            "wide_terms", 1.5 * (order[:, None] + order).flatten(), persistent=False
        )
        self.reader = HazeReader(width)
        self.hidden = nn.Linear(6 * width, 3 * width)
        self.veil = nn.Linear(3 * width, _TERMS + 5 + glare * (_TERMS + 1))
        self.excess = nn.Conv2d(width, 1 + glare, 3, padding=1)
        for parameter in (*self.veil.parameters(), *self.excess.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, capture: Tensor, reading: Tensor | None = None) -> Tensor:
        """Dehaze ``capture``. A ``reading`` (see :meth:`read`) replaces the frame's own."""
        check_channels(capture, 3, "A capture to dehaze")
        light = capture.float()
        strength, haze = self.estimate(light, reading)
        return enlarge(-strength * haze, light.shape[2:]).addcmul_(light, 1 + strength)

    def read(self, capture: Tensor) -> Tensor:
        """The numbers that describe the veil, B x n. Those of one camera may be averaged."""
        return self._reading(self.reader(thumbnail(capture).clamp(0, 1))[1])

    def estimate(self, capture: Tensor, reading: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """The strength for each colour, B x 3 x 1 x 1, and the spread light on a square grid."""
        small = thumbnail(capture).clamp(0, 1)
        near, summary = self.reader(small)
        reading = self._reading(summary) if reading is None else reading
        local = self.excess(near).float()
        with torch.autocast(capture.device.type, enabled=False):
            shape, overall, tint, level = reading[:, : _TERMS + 5].split([_TERMS, 1, 3, 1], 1)
            # The offsets make an untrained network start from a round veil of middling strength.
            strength = _MAX_STRENGTH * (overall - 1.4).sigmoid() * (1 + _MAX_TINT * tint.tanh())
            strength = strength[..., None, None]
            excess = (local[:, :1] + level[..., None, None]).clamp(max=_MAX_LOG_EXCESS).exp()
            # A flare stage may have taken a lamp's glow out. To do so again would ring it.
            source = self._unclipped(small, excess - 1 if self.config.glare else excess)
            haze = self._spread(source, shape)
            if self.config.glare:
                left = (1 + strength) * F.avg_pool2d(small, 2) - strength * haze
                glare = self._glare(small, left, local[:, 1:], reading[:, _TERMS + 5 :])
                haze = haze + glare / (strength + 1e-6)
            # More than white would make lamps grey, and ring them with black.
            return strength, haze.clamp(max=1)

    def _glare(self, small: Tensor, left: Tensor, local: Tensor, reading: Tensor) -> Tensor:
        """The lamps' haze on the grid. It is at most what is ``left`` in the dark spots nearby."""
        light, near, wide = F.avg_pool2d(small, 2), self.blurs[1].float(), self.blurs[2].float()
        around = wide @ light @ wide.T
        peaks = F.max_pool2d(small.amax(1, keepdim=True), 2)
        lamps = (2 * peaks - 1).clamp(min=0) * (peaks - around.amax(1, keepdim=True)).clamp(min=0)
        level = (local + reading[:, _TERMS:, None, None]).clamp(max=_MAX_LOG_EXCESS)
        level = F.interpolate(level, (GRID_SIDE, GRID_SIDE), mode="bilinear").exp()
        colour = (around + 1e-3) / (around.mean(1, keepdim=True) + 1e-3)
        glare = self._spread(level * lamps * colour, reading[:, :_TERMS] + self.wide_terms)
        floor = near @ -F.max_pool2d(-left.clamp(min=0), 7, 1, 3) @ near.T + 1e-3
        return floor * (glare / floor).tanh()

    def _reading(self, summary: Tensor) -> Tensor:
        return self.veil(F.relu(self.hidden(summary))).float()

    def _unclipped(self, small: Tensor, excess: Tensor) -> Tensor:
        """The light on the grid, with lamps made brighter by ``excess`` in their glow's colour."""
        # Only white counts as clipped, or bright skin would get a cyan halo.
        white = F.avg_pool2d(saturation(small.amin(1, keepdim=True)), 2)
        light, blur = F.avg_pool2d(small, 2), self.blurs[2].float()
        glow = blur @ (light * (1 - white)) @ blur.T + 1e-3
        excess = F.interpolate(excess, (GRID_SIDE, GRID_SIDE), mode="bilinear")
        return (light + excess * white * glow / glow.mean(1, keepdim=True)).clamp(min=0)

    def _spread(self, light: Tensor, shape: Tensor) -> Tensor:
        """The sum of ``blurs[i] @ light @ blurs[j].T``, weighted by the softmax of ``shape``."""
        round_terms = torch.eye(len(_WIDTHS), device=shape.device).flatten()
        weights = (shape + 2 * round_terms).softmax(1).unflatten(1, (len(_WIDTHS), -1))
        blurs = self.blurs.float()
        along = (light @ blurs.flatten(0, 1).T).unflatten(3, (len(blurs), -1))
        down = (weights.mT @ blurs.flatten(1)).unflatten(2, blurs.shape[1:]).permute(0, 2, 3, 1)
        return down.flatten(2)[:, None] @ along.flatten(2, 3)
