"""Sensor noise: made on the mosaic, and correlated by demosaicing."""

from dataclasses import dataclass
from typing import Annotated, Literal

import torch
from torch import Tensor

from udclib import isp
from udclib.schema import Range

Level = Annotated[float, Range(0, 1)]


@dataclass(frozen=True)
class Noise:
    """A photosite at level ``s`` (full scale is 1) has the variance ``shot * s + read ** 2``.

    Attributes:
        shot: Per colour (R, G, B); one over the full-scale electron count.
        read: Per colour; the standard deviation in the dark.
        demosaic: How the camera makes RGB, which shapes the noise in RGB captures.
    """

    shot: tuple[Level, Level, Level] = (0.0, 0.0, 0.0)
    read: tuple[Level, Level, Level] = (0.0, 0.0, 0.0)
    demosaic: Literal["malvar", "bilinear"] = "malvar"

    def variance(self, signal: Tensor) -> Tensor:
        """The variance of each colour's photosites at the levels in ``signal`` (B x 3 x H x W)."""
        planes = zip(signal.clamp(min=0).unbind(1), self.shot, self.read, strict=True)
        return torch.stack([plane * shot + read**2 for plane, shot, read in planes], dim=1)

    def on_mosaic(
        self, signal: Tensor, cfa: isp.CFA, generator: torch.Generator | None = None
    ) -> Tensor:
        """Draw the noise (B x 1 x H x W) of a mosaic that is exposed to the RGB ``signal``."""
        spread = isp.mosaic(self.variance(signal), cfa).sqrt()
        device = spread.device if generator is None else generator.device
        return spread * torch.randn(spread.shape, generator=generator, device=device).to(spread)

    def on_rgb(self, signal: Tensor, generator: torch.Generator | None = None) -> Tensor:
        """Draw the noise (B x 3 x H x W) that is left after demosaicing."""
        return isp.demosaic(self.on_mosaic(signal, "RGGB", generator), "RGGB", self.demosaic)
