"""Sensor noise: made on the mosaic, and correlated by demosaicing."""

import math
from dataclasses import dataclass, replace
from typing import Annotated

import torch
from torch import Tensor

from udclib import isp
from udclib.kernels.strips import row_slices
from udclib.schema import Range

Level = Annotated[float, Range(0, 1)]
#: What rounding to 8 bits adds to the variance.
ROUNDING_VARIANCE = 1 / 12 / 255**2


@dataclass(frozen=True)
class Noise:
    """A photosite at level ``s`` (full scale is 1) has the variance ``shot * s + read ** 2``.

    Attributes:
        shot: Per colour (R, G, B); one over the full-scale electron count.
        read: Per colour; the standard deviation in the dark.
        sharpening: How the camera makes RGB, which shapes the noise in RGB captures: from 0
            (bilinear demosaicing) to 1 (Malvar-He-Cutler).
        follows_green: The camera interpolates red and blue as differences from green.
    """

    shot: tuple[Level, Level, Level] = (0.0, 0.0, 0.0)
    read: tuple[Level, Level, Level] = (0.0, 0.0, 0.0)
    sharpening: Level = 1.0
    follows_green: bool = False

    def scaled(self, shot: float, read: float) -> "Noise":
        """With each level times its factor. At n times the ISO, both factors are n."""
        (a, b, c), (x, y, z) = self.shot, self.read
        return replace(
            self, shot=(a * shot, b * shot, c * shot), read=(x * read, y * read, z * read)
        )

    def variance(self, signal: Tensor) -> Tensor:
        """The variance of each colour's photosites at the levels in ``signal`` (B x 3 x H x W)."""
        planes = zip(signal.clamp(min=0).unbind(1), self.shot, self.read, strict=True)
        return torch.stack([plane * shot + read**2 for plane, shot, read in planes], dim=1)

    def on_mosaic(
        self, signal: Tensor, cfa: isp.CFA, generator: torch.Generator | None = None
    ) -> Tensor:
        """Draw the noise (B x 1 x H x W) of a mosaic that is exposed to the RGB ``signal``."""
        return self._draw(signal, cfa, math.inf, generator)

    def on_rgb(
        self, signal: Tensor, generator: torch.Generator | None = None, clip: float = math.inf
    ) -> Tensor:
        """Draw the noise (B x 3 x H x W) that is left after demosaicing.

        A photosite holds no more light than ``clip``.
        """
        return self._demosaic(self._draw(signal, "RGGB", clip, generator))

    def _draw(
        self, signal: Tensor, cfa: isp.CFA, clip: float, generator: torch.Generator | None
    ) -> Tensor:
        # Bands of even height keep the Bayer phase, and spare a CPU full-size temporaries.
        cuts = row_slices(signal.shape[2], signal[:, :1, 0].numel(), multiple=2)
        bands = [signal[:, :, rows] for rows in cuts] if signal.is_cpu else [signal]
        variances = (isp.mosaic(self.variance(band.clamp(max=clip)), cfa) for band in bands)
        spread = torch.cat([variance.sqrt() for variance in variances], 2)
        device = spread.device if generator is None else generator.device
        return torch.randn(spread.shape, generator=generator, device=device).to(spread).mul_(spread)

    def spectrum(self, level: Tensor, size: int) -> Tensor:
        """The RGB noise's cross-spectrum (size x size x 3 x 3) on a flat colour ``level`` (3)."""
        variances = self.variance(level[None, :, None, None]).flatten()
        return torch.einsum("c,cyxij->yxij", variances, self.unit_spectra(size))

    def unit_spectra(self, size: int) -> Tensor:
        """The RGB noise's cross-spectra on a size x size FFT grid, if one colour has variance 1.

        The shape is 3 (that colour) x size x size x 3 x 3.
        """
        impulses = torch.zeros(4, 1, 16, 16)
        for site in range(4):
            impulses[site, 0, 8 + site // 2, 8 + site % 2] = 1
        spread = torch.fft.fft2(self._demosaic(impulses), (size, size)).permute(0, 2, 3, 1)
        sites = (spread[..., :, None] * spread[..., None, :].conj()).real / 4
        return torch.stack([sites[0], sites[1] + sites[2], sites[3]])

    def _demosaic(self, mosaic: Tensor) -> Tensor:
        rgb = isp.demosaic(mosaic, "RGGB", "malvar" if self.sharpening else "bilinear")
        if 0 < self.sharpening < 1:
            rgb = isp.demosaic(mosaic, "RGGB", "bilinear").lerp(rgb, self.sharpening)
        if not self.follows_green:
            return rgb
        green = rgb[:, 1:2]
        return green + isp.demosaic(mosaic - green, "RGGB", "bilinear")
